"""Running a part of the pipeline on one graph."""

from poolbuild.compiler.invariants import AS_READ
from poolbuild.compiler.pipeline import SIMPLIFYING
from poolbuild.ir.program import Program
from poolbuild.passes.base import run_passes


def simplify(graph):
    return run_passes(Program.of(graph), SIMPLIFYING, None, "source", AS_READ).first
