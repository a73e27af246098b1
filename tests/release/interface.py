"""Lists poolbuild's public interface, by looking at it as a user's script would.

To pin a release, run this file with that release installed, in a built copy of its project:
`python interface.py > interface.json`.
"""

import inspect
import json
import re
import subprocess
import sys

import poolbuild
from poolbuild import tasks

_JSON_COMMANDS = {
    "verify": ["verify", "--target", "mlpackage"],
    "check": ["check", "--update"],
    "report": ["report"],
    "inspect": ["inspect", "models/pets.onnx"],
    "convert": ["convert", "models/pets.onnx", "-o", "pets.tflite"],
    "pools": ["build", "--pools-only"],
    "clean": ["clean", "--dry-run"],
}
# The keys of these are a model's own names, or depend on the op.
_NOT_FIELDS = {"params", "declared"}


def _parameters(function):
    return [
        [
            each.name,
            each.kind.name,
            "required" if each.default is each.empty else repr(each.default),
        ]
        for each in inspect.signature(function).parameters.values()
    ]


def python_api():
    """The parameters of each function and class, and of each public method."""
    found = {}
    for name in poolbuild.__all__:
        thing = getattr(poolbuild, name)
        found[name] = _parameters(thing)
        for member, value in inspect.getmembers(thing) if isinstance(thing, type) else ():
            if not member.startswith("_") and isinstance(value, property):
                found[f"{name}.{member}"] = []
            elif not member.startswith("_") and inspect.isfunction(value):
                found[f"{name}.{member}"] = _parameters(value)
    return found | {
        f"tasks.{name}": _parameters(getattr(tasks, name).body) for name in tasks.__all__
    }


def task_flags():
    return {
        name: sorted(
            f"{each.name} {each.kind.__name__}" + " positional" * each.positional
            for each in getattr(tasks, name).get_arguments()
        )
        for name in tasks.__all__
    }


def _run(*arguments, folder=None):
    command = [sys.executable, "-m", "poolbuild", *arguments]
    return subprocess.check_output(command, cwd=folder, text=True)


def command_flags():
    """As each command's usage shows them, such as "[-j N]", and every spelling of each."""
    found = {}
    for command in ["", *re.findall(r"^    (\w+) ", _run("--help"), re.MULTILINE)]:
        usage, _, rest = _run(*command.split(), "--help").partition("\n\n")
        spellings = re.findall(r"(?:^  |, )(--?[A-Za-z][\w-]*)", rest, re.MULTILINE)
        found[command] = sorted({*re.findall(r"\[[^]]*\]|\b[A-Z]{3,}\b", usage), *spellings})
    return found


def field_paths(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            if key not in _NOT_FIELDS:
                yield from field_paths(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from field_paths(item, f"{path}[]")


def json_fields(folder=None):
    return {
        name: sorted(set(field_paths(json.loads(_run(*arguments, "--json", folder=folder)))))
        for name, arguments in _JSON_COMMANDS.items()
    }


if __name__ == "__main__":
    parts = (python_api, task_flags, command_flags, json_fields)
    sections = (
        f'"{part.__name__}": {{\n'
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in part().items())
        for part in parts
    )
    print("{" + "\n},\n".join(sections) + "\n}}")
