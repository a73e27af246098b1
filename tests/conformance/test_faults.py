"""Each record of a fault names a conformance case, and that case needs its cures."""

import sys

import pytest

from poolbuild.compiler import contexts
from poolbuild.passes.lower.faults import Within
from tests.conformance.cases import case
from tests.support.compiling import RUNNABLE_TARGETS, Artifact

RECORDS = [
    pytest.param(target, fault, id=f"{target}-{number}")
    for target in RUNNABLE_TARGETS
    for number, fault in enumerate(contexts.writer_for(target).faults)
]


def functions_run(build):
    called, before = set(), sys.getprofile()
    sys.setprofile(lambda frame, event, _: called.add(frame.f_code))
    try:
        return build(), called
    finally:
        sys.setprofile(before)


def is_needed(target, fault, folder, monkeypatch):
    trial = case(fault.case)(folder)

    def build():
        return Artifact(trial.path, target, folder, **trial.options, precision=fault.precision).made

    build()  # Apple's loader is slow to import, and slower still when it is watched.
    made, called = functions_run(build)
    within = [cure for cure in fault.cures if isinstance(cure, Within)]
    if within:
        return any(cure.function.__code__ in called for cure in within)
    writer = contexts.writer_for(target)
    without = writer._replace(faults=[other for other in writer.faults if other is not fault])
    monkeypatch.setattr(contexts, "writer_for", lambda target: without)
    return build().files != made.files


@pytest.mark.parametrize(("target", "fault"), RECORDS)
def test_its_case_needs_the_cures(target, fault, tmp_path, monkeypatch):
    assert is_needed(target, fault, tmp_path, monkeypatch), fault.symptom
