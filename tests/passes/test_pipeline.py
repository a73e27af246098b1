"""The list of passes is in an order that works, and has a place for every target's own."""

import pytest

from poolbuild.compiler import invariants
from poolbuild.compiler.contexts import writer_for
from poolbuild.compiler.pipeline import FOR_AN_ARTIFACT, FOR_THE_SOURCE
from poolbuild.ir import compose
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.nodes import placeholder
from poolbuild.ir.program import Program
from poolbuild.passes.base import Pass, in_force, run_passes
from poolbuild.passes.lower.faults import steps_of
from poolbuild.passes.lower.rewrites import REWRITES, rewrite_named
from poolbuild.targets import TARGETS
from tests.conformance.cases import CASES
from tests.support.compiling import RUNNABLE_TARGETS, Artifact

PASSES = [*FOR_THE_SOURCE, *FOR_AN_ARTIFACT]


def test_each_pass_comes_where_what_it_requires_holds():
    assert invariants.NATIVE in in_force(PASSES, invariants.AS_READ)


def test_a_pass_that_comes_too_early_is_named():
    last = next(step for step in PASSES if step.name == "fusing activations")
    with pytest.raises(AssertionError, match="fusing activations requires that the target has"):
        in_force([last, *PASSES], invariants.AS_READ)


@pytest.mark.parametrize("target", TARGETS)
def test_each_of_a_targets_own_passes_has_a_place(target):
    writer = writer_for(target)
    assert {*writer.passes, *steps_of(writer.faults)} <= {step.name for step in PASSES}


def test_each_listed_rewrite_exists():
    assert all(callable(rewrite_named(name)) for names in REWRITES.values() for name in names)


def test_the_checks_name_the_pass_that_breaks_an_invariant(monkeypatch):
    def with_a_stray_step(program, _):
        return Program.of(Graph([Port("x", x)], [Port("y", compose.unary("relu", x))]))

    x, careless = placeholder((2,)), Pass("being careless", "", with_a_stray_step)
    program = Program.of(Graph([Port("x", x)], [Port("y", x)]))
    monkeypatch.setenv("POOLBUILD_DEBUG", "checks")
    with pytest.raises(AssertionError, match=r"after being careless, .* belongs to a layer"):
        run_passes(program, [careless], None, "source", invariants.AS_READ)


@pytest.mark.parametrize("target", RUNNABLE_TARGETS)
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8-dynamic"])
@pytest.mark.parametrize("name", ["examples/onnx/encoder", "models/qdq-convolution", "ops/pads"])
def test_the_passes_ensure_what_they_say(name, precision, target, tmp_path, monkeypatch):
    path = CASES[name](tmp_path).path
    plain = Artifact(path, target, tmp_path, precision=precision)
    monkeypatch.setenv("POOLBUILD_DEBUG", "checks")
    assert Artifact(path, target, tmp_path, precision=precision).made == plain.made
