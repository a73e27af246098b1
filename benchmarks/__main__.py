"""Runs the benchmarks, and writes their tables into docs/performance.md."""

import argparse
import subprocess
import sys

from tests.support.manual import with_table
from tests.support.workspace import REPOSITORY

PAGE = "docs/performance.md"
# By its name on the page, the module that prints each table.
SECTIONS = {
    "machine": "machine",
    "peers": "convert",
    "small": "small",
    "large": "large",
    "growth": "scaling",
    "ranges": "ranges",
    "sharing": "sharing",
    "tflite-sources": "tflite_sources",
    "no-op": "noop",
    "diff": "diff",
    "watch": "watch",
    "verify": "verify",
    "run-time": "run_time",
    "speech": "speech_synthesis",
    "decoder": "decoder",
    "growing-cache": "growing_cache",
    "quantized": "quantized",
    "quantized-sizes": "quantized_sizes",
    "budgets": "budgets",
    "four-bits": "four_bits",
}


def measure(name):
    """In a process of its own, so that no section's memory or threads weigh on the next."""
    command = [sys.executable, "-m", f"benchmarks.{SECTIONS[name]}"]
    done = subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True)
    # Runtimes print their own notes among the rows.
    table = "\n".join(line for line in done.stdout.splitlines() if line[:1] in ("|", ""))
    print(f"{name}\n{table}\n", flush=True)
    if not done.returncode:
        (REPOSITORY / PAGE).write_text(with_table(PAGE, name, table))
    return not done.returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    names = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    if failed := [name for name in names if not measure(name)]:
        sys.exit(f"these failed, and keep their earlier tables: {', '.join(failed)}")


if __name__ == "__main__":
    main()
