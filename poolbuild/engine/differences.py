"""Says in words how two versions of a model's settings, files or pools differ."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator

from poolbuild.jobs import Json


def file_changes(old: Json, new: Json) -> Iterator[str]:
    """Both hold digests by path."""
    for path in {**new, **old}:
        if path not in old:
            yield f"{path} is new"
        elif path not in new:
            yield f"{path} is no longer used"
        elif old[path] != new[path]:
            yield f"{path} changed"


def export_changes(old: Json | None, new: Json | None) -> Iterator[str]:
    """Both hold an export's `run` and `needs`, or are None for a source that isn't exported."""
    if old and new:
        yield from file_changes(old["needs"], new["needs"])
        if old["run"] != new["run"]:
            yield f"its export's command changed: {brief(old['run'])} -> {brief(new['run'])}"
    elif old or new:
        yield "its source is now exported" if new else "its source is no longer exported"


def setting_changes(old: Json, new: Json) -> Iterator[str]:
    for key in sorted({*old, *new}):
        if old.get(key) != new.get(key):
            before, after = (brief(side[key]) if key in side else "unset" for side in (old, new))
            yield f"setting {key}: {before} -> {after}"


def pool_changes(old: Iterable[Json], new: Iterable[Json]) -> Iterator[str]:
    """Such as "pool3: pads_end [0,0] -> [1,1]"."""
    before, after = _by_name(old), _by_name(new)
    for name in {**after, **before}:
        if name not in before:
            yield f"{name}: added"
        elif name not in after:
            yield f"{name}: removed"
        else:
            was, now = before[name], after[name]
            fields = [field for field in {**now, **was} if was.get(field) != now.get(field)]
            # What the source wrote is of interest only where it all comes to the same pool.
            if fields := [field for field in fields if field != "declared"] or fields:
                steps = (f"{f} {brief(was.get(f))} -> {brief(now.get(f))}" for f in fields)
                yield f"{name}: {', '.join(steps)}"


def without_lowering(pool: Json) -> Json:
    """That comes and goes with the targets, and says nothing of the source."""
    return {field: value for field, value in pool.items() if field != "lowering"}


def _by_name(pools: Iterable[Json]) -> dict[str, Json]:
    """Caffe lets layers share a name."""
    named, counts = {}, dict[str, int]()
    for pool in pools:
        name = pool["name"]
        counts[name] = counts.get(name, 0) + 1
        # Through JSON, so that a tuple equals the list that a manifest has for it.
        fields = json.loads(brief(without_lowering(pool)))
        named[name if counts[name] == 1 else f"{name} ({counts[name]})"] = fields
    return named


def brief(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
