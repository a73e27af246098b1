"""A tokenizer's files are sources of the targets that bundle them, and of no other."""

import pytest

from poolbuild.engine.project_build import built_tree
from poolbuild.engine.request import Request
from poolbuild.engine.session import Session
from poolbuild.project.root import load_project
from tests.support.bundles import saved_tokenizer
from tests.support.decoders import saved

BUNDLES = {"litertlm", "mnn-llm"}


def settings(targets=("litertlm", "mnn-llm", "tflite"), folder="models/chat"):
    decoder = f'{{ context = 8, prefill = [2], tokenizer = "{folder}/tokenizer.json" }}'
    return f"targets = {list(targets)}\ndecoder = {decoder}\n"


@pytest.fixture
def chat(project):
    saved_tokenizer(project.root / "models", config={"eos_token_id": 1})
    saved(project.root / "models")
    project.configure(settings())
    assert project.build().ok
    return project


def converted(project):
    assert project.build().ok
    return {request.target for request in project.executor.requests}


def sources(project):
    return [file["path"] for file in project.manifest("net")["source"]["files"]]


def test_a_file_that_comes_changes_or_goes_rebuilds_only_the_bundles(chat):
    assert converted(chat) == set()
    template = chat.write("models/chat/chat_template.jinja", "one")
    assert converted(chat) == BUNDLES and "models/chat/chat_template.jinja" in sources(chat)
    chat.write("models/chat/config.json", '{"eos_token_id": 2}')
    assert converted(chat) == BUNDLES
    template.unlink()
    assert converted(chat) == BUNDLES and chat.outputs() == chat.clean_build()
    (chat.root / "models/chat").rename(chat.root / "models/moved")
    chat.configure(settings(folder="models/moved"))
    assert converted(chat) == set()
    chat.configure(settings(["tflite"], "models/moved"))
    assert converted(chat) == set() and sources(chat) == ["models/net.onnx"]


def test_only_a_bundle_needs_the_tokenizer(project):
    (project.root / "models").mkdir(parents=True, exist_ok=True)
    saved(project.root / "models")
    project.configure(settings(["tflite"]))
    assert project.build().ok
    project.configure(settings())
    (model,) = project.build().models
    assert str(model.error).startswith("models/chat/tokenizer.json: No such file")


@pytest.mark.parametrize("name", ["tokenizer.json", "chat_template.jinja"])
def test_a_link_out_of_the_project_is_refused(name, chat, tmp_path):
    (outside := tmp_path / "private.json").write_text("{}")
    (link := chat.root / "models/chat" / name).unlink(missing_ok=True)
    link.symlink_to(outside)
    model = next(x for x in chat.build().models if x.model == "net")
    assert f"its tokenizer would be read from {outside}" in str(model.error)


def test_watching_waits_for_a_file_that_is_not_there_yet(chat):
    with (
        Session(1, executor=chat.executor) as session,
        built_tree(load_project(str(chat.root)), Request(), session),
    ):
        assert f"{chat.root}/models/chat/generation_config.json" in session.sources_seen


def test_convert_lists_them_in_its_depfile_and_inspect_takes_the_project(chat):
    decoder = 'decoder={ context = 8, prefill = [2], tokenizer = "models/chat/tokenizer.json" }'
    flags = "--set", decoder, "--depfile", "net.d"
    done = chat.poolbuild("convert", "models/net.onnx", "-o", "net.mnn-llm", *flags)
    assert done.returncode == 0, done.stderr
    needs = (chat.root / "net.d").read_text().split()
    assert {"models/chat/tokenizer.json", "models/chat/config.json", "models/chat"} <= set(needs)
    built, alone = (x / "net.mnn-llm/llm.mnn" for x in (chat.output, chat.root))
    assert built.read_bytes() == alone.read_bytes()
    assert chat.json("inspect", "models/net.onnx")["forecasts"]
