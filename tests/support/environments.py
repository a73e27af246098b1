"""Environments under .work/, for the tools whose dependencies clash with poolbuild's."""

import subprocess
import sys
from pathlib import Path

WORK = Path(__file__).parents[2] / ".work"


def peer_environment(name: str, requirements: str, python: str = sys.executable) -> Path:
    """The folder of programs of an environment that holds just that peer."""
    folder = WORK / name
    if not (folder / ".installed").exists():
        subprocess.run([python, "-m", "venv", folder], check=True)
        subprocess.run(
            [folder / "bin/python", "-m", "pip", "install", "--quiet", *requirements.split()],
            check=True,
        )
        (folder / ".installed").touch()
    return folder / "bin"
