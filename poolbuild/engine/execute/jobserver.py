"""A client of GNU make's jobserver: one job is free, and each further one needs a token."""

from __future__ import annotations

import os
import select
import stat
from contextlib import suppress

from poolbuild.engine.execute.makeflags import make_flags


class Jobserver:
    """The tokens that this build holds from make."""

    def __init__(self, reader: int | None, writer: int | None) -> None:
        """Takes over the descriptors. Without any, there is never a token."""
        self._reader, self._writer = reader, writer
        self._tokens: list[bytes] = []

    def hold(self, count: int) -> bool:
        """Take or return tokens so as to hold this many. Says whether there were enough."""
        if self._reader is None or self._writer is None:
            return count <= 0
        while len(self._tokens) > max(count, 0):
            os.write(self._writer, self._tokens.pop())
        with suppress(BlockingIOError):
            while len(self._tokens) < count and select.select([self._reader], [], [], 0)[0]:
                if not (token := os.read(self._reader, 1)):
                    break
                self._tokens.append(token)
        return len(self._tokens) >= count

    def close(self) -> None:
        self.hold(0)
        for descriptor in {self._reader, self._writer}:
            if descriptor is not None:
                os.close(descriptor)


def join_jobserver() -> Jobserver | None:
    """Call it before opening any pipe, which could take the number of one that make has closed."""
    flags = make_flags()
    prefixes = ("--jobserver-auth=", "--jobserver-fds=")
    offers = [flag.partition("=")[2] for flag in flags if flag.startswith(prefixes)]
    if not offers:
        return Jobserver(None, None) if "-j1" in flags else None
    offer = offers[-1]
    with suppress(OSError, ValueError, OverflowError):
        if offer.startswith("fifo:"):
            path = offer.removeprefix("fifo:")
            if stat.S_ISFIFO(os.stat(path).st_mode):
                descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
                return Jobserver(descriptor, descriptor)
        else:
            reader, writer = map(int, offer.split(","))
            if all(_is_inherited_pipe(descriptor) for descriptor in (reader, writer)):
                return Jobserver(_reopen(reader), os.dup(writer))
    # make offers its pipe to every recipe, but closes it for those without a `+`.
    return Jobserver(None, None)


def _is_inherited_pipe(descriptor: int) -> bool:
    return stat.S_ISFIFO(os.fstat(descriptor).st_mode) and os.get_inheritable(descriptor)


def _reopen(reader: int) -> int:
    """A reader that never blocks, without changing that flag for make's other children."""
    try:
        return os.open(f"/proc/self/fd/{reader}", os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return os.dup(reader)
