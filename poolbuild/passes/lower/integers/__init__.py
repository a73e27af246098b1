"""Computing a source's integers exactly in the integers that a target has, or refusing.

whole_floats.py  integers that were floats stay floats while they are only sorted and moved
needs.py         which int64 tensors need more than 32 bits
widths.py        rewrites those: as longs (`longs.py`), or as short pieces (`limbs.py`)
in_floats.py     for a target with no integers, the proof that floats hold them exactly
narrow.py        wraps 8-bit and 16-bit integers around by hand
"""

from poolbuild.ir.graph import Graph
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.lower.refusals import Refusals


def fit_integers(graph: Graph, target: Capabilities) -> Graph:
    """Afterwards an "int64" needs only 32 bits, unless the target keeps the source's types."""
    if not any(x.kind == "int" for x in (*(port.node for port in graph.inputs), *graph.nodes)):
        return graph
    from poolbuild.passes.lower.integers.narrow import widen_integers

    if target.integers != "source":
        from poolbuild.passes.lower.integers.widths import with_enough_bits

        graph = with_enough_bits(graph, target)
    elif any(port.dtype == "int32" != port.node.dtype for port in graph.outputs):
        from poolbuild.passes.lower.integers.widths import check_outputs

        check_outputs(graph, target, refusals := Refusals(target))
        refusals.raise_any(graph)
    return widen_integers(graph, target)
