"""Parses the standalone front end's arguments, and runs the command. It never imports Invoke."""

from __future__ import annotations

import argparse
import gc
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from poolbuild import __version__, commands
from poolbuild.errors import UsageError, describe_os_error
from poolbuild.flags import COMMANDS, Flag, flags_of
from poolbuild.report.console import Console
from poolbuild.report.wording import printable

_OPTIONS: dict[str, dict[str, Any]] = {
    "optional": {},
    "number": {"type": int},
    "repeatable": {"action": "append", "default": []},
    "required": {"required": True},
}


class _Parser(argparse.ArgumentParser):
    """An argparse parser that reports bad usage as every other error is reported."""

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


def run_command_line(argv: Sequence[str] | None) -> int:
    commands.open_closed_streams()
    words = sys.argv[1:] if argv is None else argv
    # Making a parser takes a millisecond, so only the one that is needed is made.
    parser = _parser(words[:1] if words and words[0] in COMMANDS else COMMANDS)
    parsed, rest = parser.parse_known_args(words)
    arguments = vars(parsed)
    # argparse takes one run of positionals only, and models may stand on both sides of a flag.
    if rest and ("models" not in arguments or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if "models" in arguments:
        arguments["models"] = [*arguments.pop("bare_models"), *rest, *arguments["models"]]
    if (command := arguments.pop("command")) is None:
        parser.print_help()
        return commands.BAD_USAGE
    if directory := arguments.pop("directory"):
        try:
            os.chdir(directory)
        except OSError as error:
            Console(json=arguments.get("json", False)).abort(UsageError(*describe_os_error(error)))
            return commands.BAD_USAGE
    status = commands.run(command, **arguments)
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
        words = COMMANDS[command].help
        subparser = subparsers.add_parser(command, help=words, description=words)
        for name, flag in flags_of(command).items():
            _add_flag(subparser, name, flag)
    return parser


def _add_flag(parser: argparse.ArgumentParser, name: str, flag: Flag) -> None:
    if flag.kind == "positional":
        parser.add_argument(name, metavar=flag.value, help=flag.help)
        return
    if name == "model":
        words = "Names, globs or paths. Default: every model."
        parser.add_argument("bare_models", nargs="*", metavar="MODEL", help=words)
    if name == "ref":
        parser.add_argument(
            name, nargs="?", default=argparse.SUPPRESS, metavar=flag.value, help=flag.help
        )
    options: dict[str, Any] = {"action": "store_true"}
    if flag.value:
        options = {"metavar": flag.value, **_OPTIONS[flag.kind]}
    spellings = filter(None, (flag.short, f"--{name}"))
    parser.add_argument(*spellings, dest=flag.argument, help=flag.help, **options)
