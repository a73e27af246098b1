"""The commands that both front ends offer: call the API, show the result, give an exit status."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from poolbuild import api
from poolbuild.errors import PoolbuildError, UsageError, describe_os_error, internal_error
from poolbuild.jobs import Json
from poolbuild.project.size_values import input_shape_flags, size_flags
from poolbuild.report.console import Console
from poolbuild.results import BuildResult

DONE, FAILED, BAD_USAGE, INTERRUPTED = 0, 1, 2, 130


def run(
    command: Callable[..., int],
    *,
    json: bool = False,
    explain: bool = False,
    junit: str | None = None,
    **arguments: Any,
) -> int:
    """Whatever goes wrong ends in a message and a status, never in a traceback."""
    console = Console(
        json=json, explain=explain, dry_run=arguments.get("dry_run", False), junit=junit
    )
    try:
        return command(console, **arguments)
    except KeyboardInterrupt:
        console.note("interrupted")
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has left, as `head` does. This keeps Python from complaining on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except PoolbuildError as error:
        problem = error
    except OSError as error:
        problem = PoolbuildError(*describe_os_error(error))
    except Exception as error:
        problem = internal_error(error)
    console.abort(problem)
    return BAD_USAGE if isinstance(problem, UsageError) else FAILED


def build(console: Console, **arguments: Any) -> int:
    return _finish(
        console, api.build_models(**arguments, explain=console.explain, observer=console)
    )


def verify(console: Console, **arguments: Any) -> int:
    return _finish(console, api.verify_models(**arguments, observer=console))


def check(console: Console, *, update: bool, **arguments: Any) -> int:
    result = api.check_models(**arguments, update=update, observer=console)
    status = _finish(console, result)
    if result.ok and not result.dry_run:
        console.say(
            "poolbuild.lock is up to date" if update else "the build matches poolbuild.lock"
        )
    return status


def watch(console: Console, **arguments: Any) -> int:
    console.is_watching = True
    with closing(api.watch_models(**arguments, observer=console)) as builds:
        console.finish(next(builds))
        console.note("watching for changes; Ctrl-C stops")
        for result in builds:
            console.finish(result, summary=False)
    return DONE


def report(console: Console, **arguments: Any) -> int:
    result = api.report_models(**arguments, observer=console)
    status = _finish(console, result)
    console.say(f"{'would write' if result.dry_run else 'wrote'} {result.report}")
    return status


def clean(console: Console, *, cache: bool, **arguments: Any) -> int:
    result = api.clean_models(**arguments, cache=cache, observer=console)
    console.finish(result, summary=False)
    if cache:
        console.say("would empty the cache" if result.dry_run else "emptied the cache")
    elif not result.removed:
        console.say("nothing to remove")
    return DONE


def inspect(console: Console, *, path: str, root: str | None = None, **flags: Any) -> int:
    console.inspection(api.inspect_model(path, root=root, settings=_settings(**flags)))
    return DONE


def convert(
    console: Console, *, source: str, output: str, depfile: str | None, force: bool, **flags: Any
) -> int:
    settings = _settings(**flags)
    result = api.convert_model(source, output, settings=settings, depfile=depfile, force=force)
    console.finish(BuildResult((result,)), summary=False)
    return FAILED if result.error else DONE


def init(console: Console) -> int:
    for line in api.init_project() or ["this project is set up already"]:
        console.say(line)
    return DONE


def _finish(console: Console, result: BuildResult) -> int:
    console.finish(result)
    return DONE if result.ok else FAILED


def _settings(
    input_shapes: Sequence[str] = (),
    sizes: Sequence[str] = (),
    assignments: Sequence[str] = (),
    weights: str | None = None,
    **named: Any,
) -> Json:
    """A model's table of settings, from flags."""
    table = {key: value for key, value in named.items() if value}
    if input_shapes:
        table["input-shapes"] = input_shape_flags(input_shapes)
    if sizes:
        table["sizes"] = size_flags(sizes)
    if weights:
        table["weights"] = os.path.abspath(weights)
    for assignment in assignments:
        import tomllib

        key, _, value = assignment.partition("=")
        try:
            table |= tomllib.loads(assignment)
        except ValueError:
            # The shell has usually taken the quotes off a plain string.
            table[key.strip()] = value.strip()
    return table
