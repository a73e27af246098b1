"""LiteRT-LM and MNN's LLM engine, as an app calls them. Each runs in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

# LiteRT-LM's library has not been checked for a logger, so it gets no network.
OFFLINE = ("unshare", "-n" if os.geteuid() == 0 else "-rn")


def ask(path, *questions):
    """Each question is a method of the classes below, and its arguments. Gives their answers."""
    command = [sys.executable, __file__, str(path)]
    if path.suffix == ".litertlm":
        command = [*OFFLINE, *command]
    done = subprocess.run(
        command, input=json.dumps(questions), capture_output=True, text=True, errors="replace"
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


class LitertLm:
    def __init__(self, path):
        import litert_lm

        self._engine = litert_lm.Engine(str(path))

    def ids(self, text):
        return self._engine.tokenize(text)

    def text(self, ids):
        return self._engine.detokenize(ids)

    def continuation(self, prompt, most):
        """None if the engine declines the prompt."""
        options = {"apply_prompt_template": False, "max_output_tokens": most}
        with self._engine.create_session(**options) as session:
            try:
                session.run_prefill([prompt])
            except RuntimeError:
                return None
            return session.run_decode().texts[0]

    def reply(self, message):
        with self._engine.create_conversation() as conversation:
            return "".join(part["text"] for part in conversation.send_message(message)["content"])

    def second_turn(self, first, second):
        """The first reply, and the text that follows it."""
        with self._engine.create_conversation() as conversation:
            reply = conversation.send_message(first)["content"][0]["text"]
            return reply, conversation.render_message_to_string(second)

    def rendered(self, message):
        with self._engine.create_conversation() as conversation:
            return conversation.render_message_to_string(message)


class MnnLlm:
    def __init__(self, path):
        from MNN import llm

        self._engine = llm.create(str(path / "config.json"))
        self._engine.load()

    def ids(self, text):
        return self._engine.tokenizer_encode(text)

    def text(self, ids):
        return "".join(map(self._engine.tokenizer_decode, ids))

    def continuation(self, prompt, most):
        self._engine.generate_init()
        self._engine.generate(self.ids(prompt), most)
        return self._engine.get_context()["generate_str"]

    def reply(self, message):
        return self._engine.response(message).removesuffix("\n")

    def rendered(self, message):
        return self._engine.apply_chat_template(message)


if __name__ == "__main__":
    # The modules beside this file may have the names of libraries.
    del sys.path[0]
    path = Path(sys.argv[1])
    engine = (LitertLm if path.suffix == ".litertlm" else MnnLlm)(path)
    answers = [getattr(engine, method)(*rest) for method, *rest in json.load(sys.stdin)]
    print(f"\n{json.dumps(answers)}", flush=True)
    # What the engines have yet to print would come after the answers.
    os._exit(0)
