"""The Invoke front end: `from poolbuild.tasks import build_models, watch_models, ...`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from invoke.exceptions import Exit
from invoke.tasks import Task

from poolbuild.flags import COMMANDS, Flag, flags_of

__all__ = [
    "build_models",
    "check_models",
    "clean_models",
    "diff_models",
    "inspect_model",
    "report_models",
    "verify_models",
    "watch_models",
]

# Invoke takes a flag's type from its default, and passes a list for a repeatable one.
_DEFAULTS = {"positional": Parameter.empty, "repeatable": None}


def _task(name: str) -> Task[Callable[..., None]]:
    """The task for the command that its name begins with."""
    command = name.partition("_")[0]
    flags = {key.replace("-", "_"): flag for key, flag in flags_of(command).items()}
    signature = _signature(flags)

    def body(*positional: Any, **named: Any) -> None:
        given = signature.bind(*positional, **named)
        given.apply_defaults()
        arguments = {
            flag.argument: _value(key, flag, given.arguments[key]) for key, flag in flags.items()
        }
        if given.arguments["c"].config.run.dry and command != "inspect":
            arguments["dry_run"] = True
        _run(command, arguments)

    body.__name__ = body.__qualname__ = name
    body.__doc__ = COMMANDS[command].help
    body.__signature__ = signature  # type: ignore[attr-defined]
    return Task(
        body,
        help={key: flag.help for key, flag in flags.items()},
        iterable=[key for key, flag in flags.items() if flag.kind == "repeatable"],
        # Invoke would hand out short flags by position, and a new flag would change the others.
        auto_shortflags=False,
    )


def _signature(flags: dict[str, Flag]) -> Signature:
    defaults: dict[str, object] = {"c": Parameter.empty}
    for key, flag in flags.items():
        defaults[key] = _DEFAULTS.get(flag.kind, "" if flag.value else False)
    kind = Parameter.POSITIONAL_OR_KEYWORD
    return Signature([Parameter(key, kind, default=value) for key, value in defaults.items()])


def _value(key: str, flag: Flag, given: Any) -> Any:
    """As the command line would pass it."""
    if flag.kind == "repeatable":
        return given or ()
    if given in ("", None) and flag.kind != "positional":
        return None
    # Parsed here, as Invoke answers a bad number with a traceback.
    try:
        return int(given) if flag.kind == "number" else given
    except ValueError:
        raise Exit(f"error: --{key} takes a number, not {given!r}", code=2) from None


def _run(command: str, arguments: dict[str, Any]) -> None:
    # Invoke turns bytecode off, which would have every run compile poolbuild and numpy again.
    sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)
    from poolbuild import commands

    if status := commands.run(command, **arguments):
        raise Exit(code=status)


build_models = _task("build_models")
check_models = _task("check_models")
clean_models = _task("clean_models")
diff_models = _task("diff_models")
inspect_model = _task("inspect_model")
report_models = _task("report_models")
verify_models = _task("verify_models")
watch_models = _task("watch_models")
