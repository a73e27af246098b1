"""The standalone front end. It never imports Invoke."""

from __future__ import annotations

import argparse
import gc
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from poolbuild import __version__, commands
from poolbuild.errors import UsageError, describe_os_error
from poolbuild.help import COMMANDS, FLAGS
from poolbuild.report.console import Console
from poolbuild.report.text import printable

_SWITCH = {"action": "store_true"}
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "models": {"nargs": "*", "metavar": "MODEL"},
    "path": {"metavar": "PATH"},
    "source": {"metavar": "SRC"},
    "--model": {"action": "append", "default": [], "metavar": "NAME"},
    "--target": {"action": "append", "default": [], "metavar": "T", "dest": "targets"},
    "--jobs": {"type": int, "metavar": "N"},
    "--shard": {"metavar": "I/N"},
    "--scheduler": {"metavar": "ADDRESS"},
    "--inputs": {"metavar": "FILE"},
    "--junit": {"metavar": "FILE"},
    "--output": {"required": True, "metavar": "DST"},
    "--depfile": {"metavar": "FILE"},
    "--input-shape": {
        "action": "append",
        "default": [],
        "metavar": "NAME=SIZES",
        "dest": "input_shapes",
    },
    "--size": {"action": "append", "default": [], "metavar": "NAME=VALUE", "dest": "sizes"},
    "--output-tensor": {"action": "append", "metavar": "NAME", "dest": "outputs"},
    "--precision": {"metavar": "P"},
    "--weights": {"metavar": "FILE"},
    "--set": {"action": "append", "default": [], "metavar": "KEY=VALUE", "dest": "assignments"},
}
_SHORT = {"--jobs": "-j", "--output": "-o", "--dry-run": "-n"}
_SELECTION = "models --model --target --jobs --pools-only"
_SPREAD = "--shard --scheduler"
_MODEL_SETTINGS = "--input-shape --size --output-tensor --precision --weights --set"
_COMMAND_ARGUMENTS = {
    "build": f"{_SELECTION} {_SPREAD} --force --dry-run --explain --verify --junit --json",
    "watch": f"{_SELECTION} --verify --poll --json",
    "verify": f"{_SELECTION} {_SPREAD} --force --inputs --junit --json",
    "check": "--update --rebuild --jobs --junit --json",
    "inspect": f"path {_MODEL_SETTINGS} --json",
    "report": f"{_SELECTION} --verify --json",
    "clean": "--cache --dry-run --json",
    "convert": f"source --output {_MODEL_SETTINGS} --depfile --force --json",
    "init": "",
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # Without a width, argparse imports shutil to find one, on every run.
        super().__init__(
            **options,
            allow_abbrev=False,
            formatter_class=lambda prog: argparse.HelpFormatter(
                prog, max_help_position=30, width=100
            ),
        )

    def error(self, message: str) -> NoReturn:
        self.exit(commands.BAD_USAGE, f"error: {printable(message)}\n  see `{self.prog} --help`\n")


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    # Making a parser takes a millisecond, so only the one that is needed is made.
    parser = _parser(words[:1] if words and words[0] in COMMANDS else COMMANDS)
    parsed, rest = parser.parse_known_args(words)
    arguments = vars(parsed)
    # argparse takes one run of positionals only, and models may stand on both sides of a flag.
    if rest and ("models" not in arguments or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if "models" in arguments:
        arguments["models"] += [*rest, *arguments.pop("model")]
    if (command := arguments.pop("command")) is None:
        parser.print_help()
        return commands.BAD_USAGE
    if directory := arguments.pop("directory"):
        try:
            os.chdir(directory)
        except OSError as error:
            Console(json=arguments.get("json", False)).abort(UsageError(*describe_os_error(error)))
            return commands.BAD_USAGE
    status = commands.run(getattr(commands, command), **arguments)
    # Spares the process a collection on its way out, which is a tenth of a no-op build.
    gc.freeze()
    return status


def _parser(offered: Iterable[str]) -> _Parser:
    parser = _Parser(
        prog="poolbuild", description="Build a project's models for on-device runtimes."
    )
    parser.add_argument("--version", action="version", version=f"poolbuild {__version__}")
    parser.add_argument("-C", dest="directory", metavar="DIR", help="Run as if started in DIR.")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", prog="poolbuild")
    for command in offered:
        subparser = subparsers.add_parser(
            command, help=COMMANDS[command], description=COMMANDS[command]
        )
        for name in _COMMAND_ARGUMENTS[command].split():
            spellings = [_SHORT[name], name] if name in _SHORT else [name]
            options = _ARGUMENTS.get(name, _SWITCH)
            subparser.add_argument(*spellings, **options, help=FLAGS[name.lstrip("-")])
    return parser
