"""The commands that both front ends offer: call the API, show the result, give an exit status."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from poolbuild import api
from poolbuild.engine.execute.makeflags import make_mode
from poolbuild.errors import PoolbuildError, UsageError, describe_os_error, internal_error
from poolbuild.jobs import Json
from poolbuild.project.file_names import to_text
from poolbuild.project.setting_tables import merged
from poolbuild.project.size_values import input_shape_flags, size_flags
from poolbuild.report.console import Console
from poolbuild.results import BuildResult

DONE, FAILED, BAD_USAGE, INTERRUPTED = 0, 1, 2, 130


def run(
    name: str,
    *,
    json: bool = False,
    explain: bool = False,
    junit: str | None = None,
    **arguments: Any,
) -> int:
    """Whatever goes wrong ends in a message and a status, never in a traceback."""
    open_closed_streams()
    if name != "inspect" and make_mode() is not None:
        arguments["dry_run"], junit = True, None
    console = Console(
        json=json, explain=explain, dry_run=arguments.get("dry_run", False), junit=junit
    )
    try:
        console.check_report_path()
        with _rare_collections():
            return _COMMANDS[name](console, **arguments)
    except BrokenPipeError:
        # The reader has left, as `head` does.
        return FAILED
    except PoolbuildError as error:
        problem = error
    except OSError as error:
        problem = PoolbuildError(*describe_os_error(error))
    except (Exception, KeyboardInterrupt) as error:
        # Python 3.11 wraps an interrupt that comes while a class is being defined.
        if isinstance(error, KeyboardInterrupt) or isinstance(error.__cause__, KeyboardInterrupt):
            console.show_warnings()
            console.note("interrupted")
            return INTERRUPTED
        problem = internal_error(error)
    with suppress(OSError):
        console.abort(problem)
    return BAD_USAGE if isinstance(problem, UsageError) else FAILED


@contextmanager
def _rare_collections() -> Iterator[None]:
    """A command keeps nearly all that it allocates, so looking for garbage only costs time."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def open_closed_streams() -> None:
    """Else the next file to be opened would take a stream's number, and get what is printed."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def build(console: Console, **arguments: Any) -> int:
    return _finish(
        console, api.build_models(**arguments, explain=console.explain, observer=console)
    )


def verify(console: Console, **arguments: Any) -> int:
    return _finish(console, api.verify_models(**arguments, observer=console))


def check(console: Console, *, update: bool, **arguments: Any) -> int:
    result = api.check_models(**arguments, update=update, observer=console)
    status = _finish(console, result)
    if result.wrote_lock:
        console.say("wrote poolbuild.lock")
    elif result.ok and not result.dry_run:
        console.say(
            "poolbuild.lock is up to date" if update else "the build matches poolbuild.lock"
        )
    return status


def diff(console: Console, *, ref: str | None, markdown: bool, **arguments: Any) -> int:
    console.keeps_output_clear = not arguments.get("dry_run")
    result = api.diff_models("HEAD" if ref is None else ref, **arguments, observer=console)
    if result.dry_run:
        return _finish(console, result)
    console.finish(result, summary=False)
    console.differences(result, as_markdown=markdown)
    return DONE if result.ok else FAILED


def watch(console: Console, *, poll: bool, dry_run: bool = False, **arguments: Any) -> int:
    if dry_run:
        return build(console, **arguments, dry_run=True)
    console.is_watching = True
    with closing(api.watch_models(**arguments, poll=poll, observer=console)) as builds:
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
    console: Console,
    *,
    source: str,
    output: str,
    depfile: str | None,
    force: bool,
    dry_run: bool = False,
    **flags: Any,
) -> int:
    settings = _settings(**flags)
    if dry_run:
        return _would(console, f"convert {to_text(source)} to {to_text(output)}")
    result = api.convert_model(
        source, output, settings=settings, depfile=depfile, force=force, observer=console
    )
    console.finish(BuildResult((result,)), summary=False)
    return FAILED if result.error else DONE


def init(console: Console, *, dry_run: bool = False) -> int:
    if dry_run:
        return _would(console, "set up the project")
    for line in api.init_project() or ["this project is set up already"]:
        console.say(line)
    return DONE


_COMMANDS: dict[str, Callable[..., int]] = {
    command.__name__: command
    for command in (build, verify, check, diff, watch, report, clean, inspect, convert, init)
}


def _finish(console: Console, result: BuildResult) -> int:
    console.finish(result)
    has_work = result.removed or any(m.status in ("built", "restored") for m in result.models)
    return FAILED if not result.ok or (has_work and make_mode() == "question") else DONE


def _would(console: Console, action: str) -> int:
    console.say(f"would {action}")
    return FAILED if make_mode() == "question" else DONE


def _settings(
    input_shapes: Sequence[str] = (),
    sizes: Sequence[str] = (),
    assignments: Sequence[str] = (),
    outputs: Sequence[str] = (),
    precision: str | None = None,
    weights: str | None = None,
) -> Json:
    """A model's table of settings, from flags."""
    table: Json = {"precision": precision} if precision else {}
    if outputs:
        table["outputs"] = list(map(to_text, outputs))
    if input_shapes:
        table["input-shapes"] = input_shape_flags(list(map(to_text, input_shapes)))
    if sizes:
        table["sizes"] = size_flags(list(map(to_text, sizes)))
    if weights:
        table["weights"] = to_text(os.path.abspath(weights))
    for assignment in map(to_text, assignments):
        import tomllib

        key, _, value = assignment.partition("=")
        try:
            line = tomllib.loads(assignment)
        except ValueError:
            # The shell has usually taken the quotes off a plain string.
            line = {key.strip(): value.strip()}
            if (parts := key.strip().split("."))[0] == "for" and len(parts) == 3:
                line = {"for": {parts[1]: {parts[2]: value.strip()}}}
        table = merged([table, line])
    return table
