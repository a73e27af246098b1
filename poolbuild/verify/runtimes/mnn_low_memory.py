"""MNN in its mode for low memory, where it keeps weights narrow and quantises their inputs."""

from __future__ import annotations

from functools import partial
from types import MappingProxyType

from poolbuild.verify.runtimes import mnn

_LOW = 2


def name() -> str:
    return f"{mnn.name()} with low memory"


run, trace = (partial(each, memory=_LOW) for each in (mnn.run, mnn.trace))


class _Stream(mnn.MnnStream):
    settings = MappingProxyType({"memory": _LOW})


call = _Stream.call
