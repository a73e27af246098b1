"""Prints the requirements of the tests, each held at its lower bound in pyproject.toml."""

import re
import tomllib
from pathlib import Path

# coreai-core needs a later numpy than poolbuild does.
LEFT_OUT = ("coreai", "lint", "test-report")

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = (x for name, x in project["optional-dependencies"].items() if name not in LEFT_OUT)
    for group in (project["dependencies"], *extras):
        for requirement in group:
            if not requirement.startswith("poolbuild["):
                print(re.sub(r"^([\w.-]+)>=", r"\1==", requirement))
