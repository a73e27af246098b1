"""The Invoke front end: `from poolbuild.tasks import build_models, watch_models, ...`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import Task

from poolbuild.help import COMMANDS, FLAGS

__all__ = [
    "build_models",
    "check_models",
    "clean_models",
    "inspect_model",
    "report_models",
    "verify_models",
    "watch_models",
]

# Invoke passes a list. It takes a flag's type from any default but None.
_Repeated = list[str] | None
_REPEATABLE = ("model", "target", "input_shape", "size", "output_tensor", "set")


def _task(body: Callable[..., None]) -> Task[Callable[..., None]]:
    names = body.__code__.co_varnames[1 : body.__code__.co_argcount]
    body.__doc__ = COMMANDS[body.__name__.partition("_")[0]]
    return Task(
        body,
        help={name: FLAGS[name.replace("_", "-")] for name in names},
        iterable=[name for name in names if name in _REPEATABLE],
        # Invoke would hand out short flags by position, and a new flag would change the others.
        auto_shortflags=False,
    )


def _run(command: str, **arguments: Any) -> None:
    # Invoke turns bytecode off, which would have every run compile poolbuild and numpy again.
    sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)
    from poolbuild import commands

    if status := commands.run(getattr(commands, command), **arguments):
        raise Exit(code=status)


def _selection(model: _Repeated, target: _Repeated, jobs: str | int) -> dict[str, Any]:
    return {"models": model or (), "targets": target or (), "jobs": _job_count(jobs)}


def _job_count(jobs: str | int) -> int | None:
    """Parsed here, as Invoke answers a bad number with a traceback."""
    try:
        return None if jobs == "" else int(jobs)
    except ValueError:
        raise Exit(f"error: --jobs takes a number, not {jobs!r}", code=2) from None


@_task
def build_models(
    c: Context,
    model: _Repeated = None,
    target: _Repeated = None,
    jobs: str | int = "",
    force: bool = False,
    dry_run: bool = False,
    explain: bool = False,
    pools_only: bool = False,
    verify: bool = False,
    shard: str = "",
    scheduler: str = "",
    junit: str = "",
    json: bool = False,
) -> None:
    _run(
        "build",
        **_selection(model, target, jobs),
        force=force,
        dry_run=dry_run or c.config.run.dry,
        explain=explain,
        pools_only=pools_only,
        verify=verify,
        shard=shard or None,
        scheduler=scheduler or None,
        junit=junit,
        json=json,
    )


@_task
def watch_models(
    c: Context,
    model: _Repeated = None,
    target: _Repeated = None,
    jobs: str | int = "",
    pools_only: bool = False,
    verify: bool = False,
    poll: bool = False,
    json: bool = False,
) -> None:
    shared = {**_selection(model, target, jobs), "pools_only": pools_only, "json": json}
    if c.config.run.dry:
        _run("build", **shared, dry_run=True)
    else:
        _run("watch", **shared, verify=verify, poll=poll)


@_task
def verify_models(
    c: Context,
    model: _Repeated = None,
    target: _Repeated = None,
    jobs: str | int = "",
    force: bool = False,
    pools_only: bool = False,
    inputs: str = "",
    shard: str = "",
    scheduler: str = "",
    junit: str = "",
    json: bool = False,
) -> None:
    _run(
        "verify",
        **_selection(model, target, jobs),
        force=force,
        dry_run=c.config.run.dry,
        pools_only=pools_only,
        inputs=inputs or None,
        shard=shard or None,
        scheduler=scheduler or None,
        junit=junit,
        json=json,
    )


@_task
def check_models(
    c: Context,
    update: bool = False,
    rebuild: bool = False,
    jobs: str | int = "",
    junit: str = "",
    json: bool = False,
) -> None:
    _run(
        "check",
        update=update,
        rebuild=rebuild,
        jobs=_job_count(jobs),
        dry_run=c.config.run.dry,
        junit=junit,
        json=json,
    )


@_task
def inspect_model(
    c: Context,
    path: str,
    input_shape: _Repeated = None,
    output_tensor: _Repeated = None,
    precision: str = "",
    weights: str = "",
    set: _Repeated = None,
    json: bool = False,
    size: _Repeated = None,
) -> None:
    _run(
        "inspect",
        path=path,
        input_shapes=input_shape or (),
        sizes=size or (),
        outputs=output_tensor,
        precision=precision,
        weights=weights,
        assignments=set or (),
        json=json,
    )


@_task
def report_models(
    c: Context,
    model: _Repeated = None,
    target: _Repeated = None,
    jobs: str | int = "",
    pools_only: bool = False,
    verify: bool = False,
    json: bool = False,
) -> None:
    _run(
        "report",
        **_selection(model, target, jobs),
        dry_run=c.config.run.dry,
        pools_only=pools_only,
        verify=verify,
        json=json,
    )


@_task
def clean_models(
    c: Context, cache: bool = False, dry_run: bool = False, json: bool = False
) -> None:
    _run("clean", cache=cache, dry_run=dry_run or c.config.run.dry, json=json)
