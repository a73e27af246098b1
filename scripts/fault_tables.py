"""Writes docs/faults.md from the records of each target: python -m scripts.fault_tables"""

from pathlib import Path

from poolbuild.compiler.contexts import writer_for
from poolbuild.targets import GENERAL_TARGETS

PAGE = Path(__file__).parents[1] / "docs" / "faults.md"
_INTRODUCTION = """\
# Faults that the files avoid

Each row is a fault of a runtime, and the equivalent form that poolbuild writes instead. You need
these tables only to understand an unexpected op in a file. A fault at certain values is avoided
only where [such a value can come](numbers.md#guards). `python -m scripts.fault_tables` writes this
page.
"""


def page():
    lines = [_INTRODUCTION]
    for target in GENERAL_TARGETS:
        by_runtime = {}
        for fault in writer_for(target).faults:
            by_runtime.setdefault(fault.runtime, []).append(fault)
        lines += [f"## {target}", "", "| Runtime | Fault | The file has |", "|---|---|---|"]
        for runtime, faults in by_runtime.items():
            for number, fault in enumerate(faults):
                lines.append(f"| {'' if number else runtime} | {fault.symptom} | {fault.instead} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
