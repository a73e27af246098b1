"""A worker process: the only place where the engine meets the compiler.

Sources are mapped, so one that is cut short mid-build kills the process that reads it. Here that
costs one model.
"""

from __future__ import annotations

import gc
import os
import pickle
import signal
import threading
from contextlib import suppress
from functools import partial
from importlib import import_module
from queue import SimpleQueue
from typing import Any, BinaryIO, NoReturn

from poolbuild.engine.execute.quick_numpy import import_numpy
from poolbuild.errors import ModelError, internal_error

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


def send(pipe: BinaryIO, message: object) -> None:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    pipe.write(len(data).to_bytes(8, "little") + data)
    pipe.flush()


def receive(pipe: BinaryIO) -> bytes | None:
    """One pickled message, or None if the other side is gone."""
    size = int.from_bytes(pipe.read(8), "little")
    data = pipe.read(size)
    return data if size and len(data) == size else None


def serve(kind: str, jobs_descriptor: int, replies_descriptor: int) -> NoReturn:
    try:
        _isolate(kind)
        _keep_freed_memory()
        jobs: SimpleQueue[bytes] = SimpleQueue()
        threading.Thread(target=_listen, args=(jobs_descriptor, jobs), daemon=True).start()
        module, function = _ENTRY_POINTS[kind]
        # A job that needs it will meet the same failure, and report it.
        with suppress(Exception):
            import_numpy()
            import_module(module)
        # A graph is many small objects that live as long as the job: collecting often is waste.
        gc.freeze()
        gc.set_threshold(100_000)
        gc.enable()
        with open(replies_descriptor, "wb") as replies:
            # A batch sends `Progress` messages before its reply.
            report = (partial(send, replies),) if kind == "CompileBatch" else ()
            while True:
                send(replies, _run(module, function, pickle.loads(jobs.get()), *report))
                gc.collect()
    finally:
        os._exit(1)


def _isolate(kind: str) -> None:
    gc.disable()
    # Ctrl-C reaches the whole process group, and it is for the parent to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # If the parent ignores it, a runtime's crash would read as a clean exit.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if kind != "VerifyJob":
        # Threads cost start-up time, and their number could change the order of a sum.
        os.environ.update(dict.fromkeys(_BLAS_THREADS, "1"))
    # Runtimes print as they please, and standard output may be a JSON document.
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    if not os.environ.get("POOLBUILD_DEBUG"):
        os.dup2(nowhere, 2)
    os.dup2(2, 1)


def _keep_freed_memory() -> None:
    """glibc keeps freed blocks for reuse up to the size of the largest that it has seen freed.

    Otherwise each block of converted weights gets new pages, which adds 7% to a build.
    """
    bytes(1 << 23)


def _listen(descriptor: int, jobs: SimpleQueue[bytes]) -> NoReturn:
    """The pipe closes however the parent ends, and then so does this process, even mid-job."""
    with open(descriptor, "rb") as pipe:
        while (job := receive(pipe)) is not None:
            jobs.put(job)
    os._exit(0)


def _run(module: str, function: str, *arguments: Any) -> object:
    try:
        return getattr(import_module(module), function)(*arguments)
    except (ModelError, OSError) as error:
        return error
    except MemoryError:
        return ModelError("out of memory", "free some memory, or build with fewer --jobs")
    except Exception as error:
        return internal_error(error)
