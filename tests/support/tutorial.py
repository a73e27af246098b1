"""Follows docs/tutorial.md to the letter, from its second step."""

import os
import re
import subprocess

from tests.support.workspace import REPOSITORY


def follow_tutorial(folder, *first_on_path):
    """Gives what each block of commands printed. The project is `folder`/notes-app."""
    _, steps = (REPOSITORY / "docs/tutorial.md").read_text().split("## 2.")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("MAKE", "PYTHONPATH"))}
    environment["PATH"] = os.pathsep.join([*map(str, first_on_path), os.environ["PATH"]])
    project, settings, shown = folder / "notes-app", "", []
    (clone := folder / "clone").mkdir()
    for language, text in re.findall(r"```(sh|toml)\n(.*?)```", steps, re.DOTALL):
        if language == "toml":
            (project / "poolbuild.toml").write_text(settings := settings + text)
            continue
        done = subprocess.run(
            ["sh", "-ec", text],
            cwd=project if shown else clone,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        shown.append(done.stdout)
    _, built, explained, verified, _ = shown
    assert "built    minilm (mlpackage, tflite" in built
    assert re.search(r'\(tflite; .*: setting for.tflite.precision: unset -> "int8-dy', explained)
    assert len(re.findall(r"(?m)^verified build/minilm\.", verified)) == 2
    assert (project / "build/report.html").exists() and (project / "poolbuild.lock").exists()
