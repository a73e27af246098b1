"""The passes that every target benefits from."""

from poolbuild.ir.graph import Graph
from poolbuild.passes.affine import fold_affine
from poolbuild.passes.identities import drop_identities
from poolbuild.passes.layout import cancel_transposes


def simplify(graph: Graph) -> Graph:
    return fold_affine(cancel_transposes(drop_identities(graph)))
