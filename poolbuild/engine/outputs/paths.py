"""Where a model's outputs lie within the output folder."""

from __future__ import annotations

import re
from collections.abc import Iterable

from poolbuild.project.root import BOOKKEEPING

TREE_LOCK = f"{BOOKKEEPING}/lock"
# In the project root.
LOCK_FILE = "poolbuild.lock"
MANIFEST_SUFFIX = ".manifest.json"
REPORT = "report.html"
# Owns the report in the ledger. No model's stem starts with a dot.
REPORT_OWNER = ".report"
REPORT_OPENING = (
    '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
    '<meta name="generator" content="poolbuild">\n'
)
# Starts the name under which the ledger has the assets that all the models of an export share.
EXPORTS_OWNER = ".export/"
_POOLS = "pools/"
# Far below any file system's limit, even where each character takes four bytes.
_LONGEST_STEM = 56


def product_name(target: str, *, pools_only: bool) -> str:
    return _POOLS + target if pools_only else target


def target_of(product: str) -> str:
    return product.removeprefix(_POOLS)


def whole_output(model_stem: str, target: str) -> str:
    return f"{model_stem}.{target}"


def pool_outputs(model_stem: str, layer_names: Iterable[str], target: str) -> list[str]:
    """Layer names may hold anything. Each gets a plain file name, distinct even ignoring case."""
    outputs, taken, repeats = [], set(), dict[str, int]()
    for name in layer_names:
        stem = plain = re.sub(r"[^\w.-]+", "_", name)[-_LONGEST_STEM:].strip("._-") or "pool"
        while stem.casefold() in taken:
            repeats[plain] = repeats.get(plain, 1) + 1
            stem = f"{plain}-{repeats[plain]}"
        taken.add(stem.casefold())
        outputs.append(f"{model_stem}.pools/{stem}.{target}")
    return outputs
