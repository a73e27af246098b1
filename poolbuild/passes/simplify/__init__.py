"""The passes that every target benefits from."""

from poolbuild.ir.graph import Graph
from poolbuild.passes.layout.transposes import cancel_transposes
from poolbuild.passes.pipeline import Passes, run_passes
from poolbuild.passes.simplify.affine import fold_affine
from poolbuild.passes.simplify.common import merge_common
from poolbuild.passes.simplify.identities import drop_identities
from poolbuild.passes.simplify.tables import share_tables

# Folding comes last. It needs a layer to be next to its scale, and to have no other user.
_PASSES: Passes = {
    "dropping identities": drop_identities,
    "merging common steps": merge_common,
    "sharing tables": share_tables,
    "cancelling transposes": cancel_transposes,
    "folding scales and shifts": fold_affine,
}


def simplify(graph: Graph) -> Graph:
    return run_passes(graph, _PASSES, "simplify")
