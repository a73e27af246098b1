"""The table of a model's pools."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator

from poolbuild.jobs import Json
from poolbuild.report.page.diagrams import picture
from poolbuild.report.page.markup import Content, Markup, table, tag

_HEADINGS = ("Pool", "Windows", "Resolved", "Source declared", "Targets got")
_ELSEWHERE = {"name", "kind", "input_shape", "output_shape", "declared", "lowering"}
_NEUTRAL = {"dilations": 1, "pads_begin": 0, "pads_end": 0, "overhang": 0}


def pool_table(pools: list[Json]) -> Markup:
    return table("table.pools", _HEADINGS, map(_row, pools))


def shape_text(shape: list[object] | None) -> str:
    return "?" if shape is None else " \N{MULTIPLICATION SIGN} ".join(map(str, shape)) or "scalar"


def _row(pool: Json) -> Iterator[Content]:
    yield (
        tag("b.name", pool["name"]),
        tag("div", "global " if pool.get("global") else "", pool["kind"].replace("_", " ")),
        tag("div.quiet", "in ", shape_text(pool["input_shape"])),
        tag("div.quiet", "out ", shape_text(pool["output_shape"])),
    )
    yield picture(pool), tag("div.quiet", _remark(pool))
    yield _fields({key: _text(value) for key, value in pool.items() if _is_telling(key, value)})
    yield _fields({key: _text(value) for key, value in pool["declared"].items()})
    yield _fields({target: _ops(ops) for target, ops in pool["lowering"].items()})


def _remark(pool: Json) -> str:
    if pool["kind"].startswith("roi"):
        return "An example region: the real ones come at run time."
    if pool["kind"] == "unpool":
        return "Drawn over the output: each value goes to the cell that its index names."
    is_flexible = any(isinstance(size, str) for size in pool["input_shape"][2:])
    return "Drawn at the largest size." if is_flexible else ""


def _is_telling(key: str, value: object) -> bool:
    if key in _ELSEWHERE or key == "global" or value is None:
        return False
    return not isinstance(value, list) or any(item != _NEUTRAL.get(key) for item in value)


def _fields(fields: dict[str, str]) -> Markup:
    if not fields:
        return tag("span.quiet", "nothing")
    return tag("dl", ((tag("dt", key), tag("dd", value)) for key, value in fields.items()))


def _text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _ops(ops: list[str]) -> str:
    counts = Counter(ops).items()
    return ", ".join(op if count == 1 else f"{op} ({count})" for op, count in counts) or "no op"
