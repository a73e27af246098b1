"""Timing whole processes, and finding their peak memory. Linux only."""

from __future__ import annotations

import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import poolbuild
from tests.support.environments import WORK

_FLOOR = """
import hashlib, sys
digest = hashlib.sha256()
with open("copy", "wb") as copy:
    for path in sys.argv[1:]:
        with open(path, "rb") as source:
            while block := source.read(1 << 18):
                digest.update(block)
                copy.write(block)
"""


class Command(NamedTuple):
    arguments: list[str | Path]
    folder: Path
    # Run before each start, off the clock: it makes the start a cold one.
    reset: Callable[[], None]
    # What must exist afterwards. Some converters report success whatever happens.
    product: Path
    environment: tuple[tuple[str, str], ...] = ()


def _start(command: Command) -> subprocess.Popen[bytes]:
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", **dict(command.environment)}
    with open(command.folder / "log", "wb") as log:
        return subprocess.Popen(
            command.arguments, cwd=command.folder, env=environment, stdout=log, stderr=log
        )


def _check(command: Command, status: int) -> None:
    if status or not command.product.exists():
        sys.exit(f"{command.arguments} failed:\n{(command.folder / 'log').read_text()[-2000:]}")


def seconds(command: Command) -> float:
    command.reset()
    # Or one tool would pay for writing back what the one before it left.
    os.sync()
    started = time.perf_counter()
    status = _start(command).wait()
    elapsed = time.perf_counter() - started
    _check(command, status)
    return elapsed


def race(*sides: Sequence[Command], rounds: int = 5) -> list[list[float]]:
    """Each side's seconds in each round, after one round that warms the page cache."""
    times = [[sum(map(seconds, side)) for side in sides] for _ in range(rounds + 1)]
    return [list(own) for own in zip(*times[1:], strict=True)]


def ratio(slow: Sequence[float], fast: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(slow, fast, strict=True))


def shown(times: Sequence[float]) -> str:
    return f"{statistics.median(times):.2f} s"


@contextmanager
def new_folders() -> Iterator[Callable[[], Path]]:
    """A function that makes an empty one. They are on a disk, as the temporary ones may not be."""
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        yield lambda: Path(tempfile.mkdtemp(dir=scratch))


def _family(pid: int) -> Iterator[int]:
    yield pid
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            for child in (thread / "children").read_text().split():
                yield from _family(int(child))


def peak_megabytes(command: Command, field: str = "VmHWM") -> float:
    """The sum of each process's own peak. VmHWM includes mapped files, and RssAnon doesn't."""
    command.reset()
    process, peaks = _start(command), {}
    while process.poll() is None:
        for pid in _family(process.pid):
            with suppress(OSError, IndexError):
                status = Path(f"/proc/{pid}/status").read_text()
                peaks[pid] = max(peaks.get(pid, 0), int(status.split(f"{field}:")[1].split()[0]))
        time.sleep(0.002)
    _check(command, process.returncode)
    return sum(peaks.values()) * 1024 / 1e6


def remove(*paths: Path) -> None:
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def files_of(source: Path) -> list[Path]:
    """The model, and its external data."""
    return sorted(source.parent.glob(f"{source.name}*"))


def floor(folder: Path, source: Path) -> Command:
    """The least that a converter could do: read the model's files, hash them and copy them."""
    arguments: list[str | Path] = [sys.executable, "-c", _FLOOR, *files_of(source)]
    return Command(arguments, folder, lambda: remove(folder / "copy"), folder / "copy")


def link_model(source: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file in files_of(source):
        (folder / file.name).symlink_to(file.resolve())


def cold_build(folder: Path, sources: Iterable[Path], *flags: str, settings: str = "") -> Command:
    """`poolbuild build` in a new project that links to the sources, with an empty cache."""
    # An installed package has its bytecode, and a checkout may not.
    compileall.compile_dir(Path(poolbuild.__file__).parent, quiet=1)
    for source in sources:
        link_model(source, folder / "models")
    (folder / "poolbuild.toml").write_text(settings)
    return Command(
        [Path(sys.executable).parent / "poolbuild", "build", *flags],
        folder,
        lambda: remove(folder / "build", folder / "cache"),
        folder / "build",
        (("POOLBUILD_CACHE_DIR", str(folder / "cache")),),
    )


def in_checkout(checkout: Path, command: Command) -> Command:
    """The same poolbuild command, with that checkout's code."""
    compileall.compile_dir(checkout / "poolbuild", quiet=1)
    return command._replace(environment=(*command.environment, ("PYTHONPATH", str(checkout))))
