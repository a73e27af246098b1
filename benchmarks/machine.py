"""Describes the machine that the figures are from."""

import os
import platform
import re
from pathlib import Path

from tests.support.manual import heading, row

# Hashing, floats and 8-bit products depend most on these.
EXTENSIONS = ("sha_ni", "avx2", "avx512f", "avx512_vnni", "sha2", "asimddp", "i8mm")


def main():
    about = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", about)
    print(heading("Processor", "Cores", "Extensions", "Python"))
    print(
        row(
            name[1] if name else platform.machine(),
            len(os.sched_getaffinity(0)),
            ", ".join(x for x in EXTENSIONS if x in about.split()),
            platform.python_version(),
        )
    )


if __name__ == "__main__":
    main()
