"""Run ONNX's official cases for one op, and record those that pass.

    python -m scripts.pin_cases OP

It writes tests/data/official_cases.txt, unless a case is wrong or no longer passes.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from poolbuild.targets import TARGETS
from tests.support.compiling import RUNNABLE_TARGETS
from tests.support.official_cases import PINNED, is_pooling, official_cases, outcomes, pinned


def passing(cases, target):
    """The names of the cases that pass. It prints why each of the others doesn't."""
    with tempfile.TemporaryDirectory() as folder:
        wrong, refused = outcomes(cases, Path(folder), target)
    names = {case.name for case in cases} - {*wrong, *refused}
    print(f"{target}: {len(names)} of {len(cases)} pass")
    for name, error in (wrong | refused).items():
        print(f"  {name} is {'wrong' if name in wrong else 'refused'}: {error}")
    if faults := {*wrong, *(pinned(target) & set(refused))}:
        sys.exit(f"nothing was recorded, as these must pass: {', '.join(sorted(faults))}")
    return names


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("op", help="its name in ONNX, such as CumSum")
    op = parser.parse_args().op
    cases = [case for case in official_cases() if case.op == op and not is_pooling(case)]
    if not cases:
        sys.exit(f"{op} has no official case to record, or poolbuild doesn't read it")
    names = passing(cases, "reference")
    # Where a target's runtime has no wheel, what is recorded for that target stays as it is.
    passes = {x: passing(cases, x) if x in RUNNABLE_TARGETS else pinned(x) for x in TARGETS}
    lines = {line.split()[0]: line for line in PINNED.read_text().splitlines()}
    for name in names:
        lines[name] = " ".join([name, *(x for x in TARGETS if name not in passes[x])])
    PINNED.write_text("".join(f"{line}\n" for line in sorted(lines.values())))
    print(f"recorded {len(names)} of {len(cases)} cases in {PINNED.name}")


if __name__ == "__main__":
    main()
