"""A worker process: the only place where the engine meets the compiler.

Sources are mapped, so one that is cut short mid-build kills the process that reads it. Here that
costs one model.
"""

from __future__ import annotations

import gc
import os
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

from poolbuild.child_process import Parent
from poolbuild.errors import ModelError, internal_error
from poolbuild.jobs import ReadAhead

_ENTRY_POINTS = {
    "CompileBatch": ("poolbuild.compiler.compile", "compile_batch"),
    "InspectJob": ("poolbuild.compiler.inspection", "inspect_source"),
    "VerifyJob": ("poolbuild.verify.verdicts", "verify_artifacts"),
}
_BLAS_THREADS = (
    "OPENBLAS_NUM_THREADS",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


def serve(kind: str, parent: Parent) -> NoReturn:
    gc.disable()
    # Threads cost start-up time, and their number could change the order of a sum.
    os.environ.update(dict.fromkeys(_BLAS_THREADS, "1"))
    _silence()
    _keep_freed_memory()
    module, function = _ENTRY_POINTS[kind]
    # A job that needs it will meet the same failure, and report it.
    with suppress(Exception):
        import_module(module)
    # A graph is many small objects that live as long as the job: collecting often is waste.
    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()
    # These send messages on their progress before their reply.
    report = (parent.reply,) if kind != "InspectJob" else ()
    while True:
        if isinstance(job := parent.next_message(), ReadAhead):
            # The batch meets any failure again.
            _run("poolbuild.compiler.parsed_source", "read_ahead", job)
        else:
            parent.reply(_run(module, function, job, *report))
            gc.collect()


def _silence() -> None:
    """Libraries print as they please, and standard output may be a JSON document."""
    if not os.environ.get("POOLBUILD_DEBUG"):
        os.dup2(os.open(os.devnull, os.O_RDWR), 2)
    os.dup2(2, 1)


def _keep_freed_memory() -> None:
    """glibc keeps freed blocks for reuse up to the size of the largest that it has seen freed.

    Otherwise each block of converted weights gets new pages, which adds 7% to a build.
    """
    bytes(1 << 23)


def _run(module: str, function: str, *arguments: Any) -> object:
    try:
        return getattr(import_module(module), function)(*arguments)
    except (ModelError, OSError) as error:
        return error
    except MemoryError:
        return ModelError("out of memory", "free some memory, or build with fewer --jobs")
    except Exception as error:
        return internal_error(error)
