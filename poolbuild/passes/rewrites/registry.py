"""The table of rewrites. They are tried in order; None means that one doesn't apply."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from poolbuild import limits
from poolbuild.errors import UnsupportedError
from poolbuild.ir.graph import Node
from poolbuild.ir.ops import Op
from poolbuild.passes.capabilities import Capabilities

AnyOp = TypeVar("AnyOp", bound=Op)
Rewrite: TypeAlias = Callable[[Node, AnyOp, Capabilities], Node | None]

_REWRITES: list[tuple[type[Op], Rewrite[Any]]] = []


def rewrites(op: type[AnyOp], *, first: bool = False) -> Callable[[Rewrite[AnyOp]], Rewrite[AnyOp]]:
    def register(function: Rewrite[AnyOp]) -> Rewrite[AnyOp]:
        _REWRITES.insert(0 if first else len(_REWRITES), (op, function))
        return function

    return register


def rewrite(node: Node, target: Capabilities) -> Node | None:
    attempts = (
        function(node, node.op, target) for op, function in _REWRITES if isinstance(node.op, op)
    )
    return next(filter(None, attempts), None)


def unrolled(steps: int) -> range:
    if steps > limits.UNROLLED_STEPS:
        raise UnsupportedError(
            f"it would take {steps:,} ops, beyond the limit of {limits.UNROLLED_STEPS:,}",
            "use a smaller layer, or choose another target",
        )
    return range(steps)
