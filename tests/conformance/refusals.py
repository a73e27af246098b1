"""The cases that back ends refuse, pinned by name so that none turns into a refusal unseen.

    python -m tests.conformance.refusals [GLOB]

runs the cases whose names match, says why any is refused or wrong, and rewrites their lines.
"""

import functools
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from tests.conformance.back_ends import BACK_ENDS, RUNNABLE
from tests.conformance.cases import CASES, SERIES, series
from tests.conformance.judging import outcome_of

FILE = Path(__file__).with_name("refusals.txt")


@functools.cache
def pinned():
    """A line is a case, and then the back ends that refuse it, or `all`.

    Every official case has a line, since a release of onnx can add some that have none yet.
    """
    lines = map(str.split, FILE.read_text().splitlines())
    return {name: set(BACK_ENDS if ends == ["all"] else ends) for name, *ends in lines}


def _refusing(name, write):
    # Where a runtime has no wheel, what is pinned for it stays as it is.
    found = pinned().get(name, set()) - set(RUNNABLE)
    causes = {}
    with tempfile.TemporaryDirectory() as scratch:
        trial = write(Path(scratch))
        for back_end in RUNNABLE:
            outcome = outcome_of(trial, BACK_ENDS[back_end], Path(scratch))
            if outcome.wrong:
                print(f"WRONG {name} in {back_end}: {outcome.wrong}")
            elif outcome.refused:
                found.add(back_end)
                if back_end not in pinned().get(name, ()):
                    causes.setdefault(outcome.refused, []).append(back_end)
    for cause, ends in causes.items():
        print(f"{name} is now refused in {', '.join(ends)}: {cause}")
    return found


def main(glob="*"):
    cases = CASES.copy()
    for name in SERIES:
        cases |= series(name) if fnmatch(name, glob.partition("/")[0]) else {}
    lines = pinned() | {x: _refusing(x, write) for x, write in cases.items() if fnmatch(x, glob)}
    text = ""
    for name, ends in sorted(lines.items()):
        listed = ["all"] if ends == set(BACK_ENDS) else [x for x in BACK_ENDS if x in ends]
        text += f"{' '.join([name, *listed])}\n" if ends or name.startswith("official/") else ""
    FILE.write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
