"""How two entries of a lock differ, in the words of both `check` and `diff`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from poolbuild.engine.byte_sizes import byte_size, size_change
from poolbuild.engine.differences import export_changes, file_changes, pool_changes, setting_changes
from poolbuild.engine.lock.interfaces import interface_changes, type_in_words
from poolbuild.errors import first_few
from poolbuild.jobs import Json
from poolbuild.results import Difference
from poolbuild.targets import TARGETS, accelerator_of

_MOST_NAMES = 8


def differences(model: str, old: Json | None, new: Json | None) -> list[Difference]:
    """Those of the model as a whole come first. None stands for a model that isn't there."""
    found = list(_model_changes(old, new))
    for target in sorted({*(old or {}).get("artifacts", ()), *new["artifacts"]} if new else ()):
        changes = _artifact_changes(target, _artifact(old, target), _artifact(new, target))
        found += (each._replace(target=target) for each in changes)
    return [each._replace(model=model) for each in found]


def _model_changes(old: Json | None, new: Json | None) -> Iterator[Difference]:
    if new is None:
        yield Difference("removed", "it is in the lock, but is no longer a model", breaks_app=True)
        return
    if old is None:
        yield Difference("added", "it is not in the lock")
        yield from _asset_changes([], new.get("assets", []))
        return
    yield from _lines("source", export_changes(old.get("export"), new.get("export")))
    yield from _lines("source", file_changes(old["sources"], new["sources"]))
    yield from _lines("setting", setting_changes(old["settings"], new["settings"]))
    if old["settings"].get("name") != new["settings"].get("name"):
        yield Difference("name", "its files have another name", breaks_app=True)
    yield from _asset_changes(old.get("assets", []), new.get("assets", []))
    yield from _lines("pool", pool_changes(old["pools"], new["pools"]))


def _lines(kind: str, lines: Iterable[str]) -> Iterator[Difference]:
    return (Difference(kind, "{}", (line,)) for line in lines)


def _asset_changes(old: Sequence[Json], new: Sequence[Json]) -> Iterator[Difference]:
    before, after = ({asset["path"]: asset for asset in assets} for assets in (old, new))
    for path in sorted({*before, *after}):
        was, now = before.get(path), after.get(path)
        if now is None:
            yield Difference("asset", "asset {} is gone", (path,), True, was)
        elif was is None:
            wording = "asset {} is new, " + byte_size(now["bytes"])
            yield Difference("asset", wording, (path,), after=now)
        elif was["sha256"] != now["sha256"]:
            wording = "asset {} changed: " + _sizes(was["bytes"], now["bytes"])
            yield Difference("asset", wording, (path,), False, was, now)


def _artifact(entry: Json | None, target: str) -> Json | None:
    """Older locks have no contents, and the oldest no sizes."""
    if entry is None or target not in entry["artifacts"]:
        return None
    return {
        "sha256": entry["artifacts"][target],
        "bytes": entry.get("bytes", {}).get(target),
        "contents": entry.get("contents", {}).get(target),
    }


def _artifact_changes(target: str, old: Json | None, new: Json | None) -> Iterator[Difference]:
    before, after = (x and {"sha256": x["sha256"], "bytes": x["bytes"]} for x in (old, new))
    if new is None:
        yield Difference("size", "no longer built", (), True, before)
    elif old is None:
        yield Difference("size", f"new, {byte_size(new['bytes'])}", after=after)
        yield from _introduction(target, new["contents"])
    elif old["sha256"] != new["sha256"]:
        was, now = old["contents"], new["contents"]
        is_known = was is not None and now is not None
        if is_known:
            is_ordered = target not in TARGETS or TARGETS[target].has_ordered_ports
            yield from interface_changes(was, now, is_ordered=is_ordered)
        yield Difference("size", _sizes(old["bytes"], new["bytes"]), (), False, before, after)
        if is_known:
            yield from _content_changes(target, was, now)


def _sizes(before: int | None, after: int | None) -> str:
    if before is None or after is None:
        return "other bytes" if after is None else f"other bytes, {byte_size(after)}"
    if before == after:
        return f"other bytes, still {byte_size(after)}"
    return f"size {byte_size(before)} -> {byte_size(after)}, {size_change(before, after)}"


def _introduction(target: str, contents: Json) -> Iterator[Difference]:
    """What there is to know of an artifact that has no predecessor."""
    for side in ("input", "output"):
        if ports := contents["ports"][f"{side}s"]:
            slots, names = _listed([f"{port['name']}: {type_in_words(port)}" for port in ports])
            yield Difference("port", f"{side}s {slots}", names, after=ports)
    yield Difference("requires", "requires {}", (contents["requires"],), after=contents["requires"])
    yield from _accelerator_changes(target, [], contents["off_accelerator"])


def _content_changes(target: str, old: Json, new: Json) -> Iterator[Difference]:
    for field in ("requires", "precision"):
        if (was := old.get(field)) != (now := new.get(field)):
            yield Difference(field, field + " {} -> {}", (str(was), str(now)), False, was, now)
    yield from _accelerator_changes(target, *(x.get("off_accelerator", []) for x in (old, new)))
    before, after = old.get("ops", {}), new.get("ops", {})
    steps = {op: after.get(op, 0) - before.get(op, 0) for op in sorted({*before, *after})}
    if changed := sorted(filter(steps.get, steps), key=lambda op: -abs(steps[op])):
        slots, names = _listed([f"{op} {steps[op]:+}" for op in changed])
        yield Difference("ops", f"ops {slots}", names, False, before, after)


def _accelerator_changes(
    target: str, old: Sequence[Json], new: Sequence[Json]
) -> Iterator[Difference]:
    before, after = ({each["layer"]: each["cause"] for each in side} for side in (old, new))
    left: dict[str, list[str]] = {}
    for layer, cause in after.items():
        if layer not in before:
            left.setdefault(cause, []).append(layer)
    for cause, layers in left.items():
        slots, names = _listed(layers)
        verb = "leaves" if len(layers) == 1 else "leave"
        wording = f"{slots} {verb} the {accelerator_of(target)}: " + "{}"
        yield Difference("accelerator", wording, (*names, cause), after=layers)
    if back := [layer for layer in before if layer not in after]:
        slots, names = _listed(back)
        wording = f"no longer off the {accelerator_of(target)}: {slots}"
        yield Difference("accelerator", wording, names, before=back)


def _listed(names: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    """A wording with a {} for each of the first few, and the names that fill those."""
    return first_few(["{}"] * len(names), _MOST_NAMES), tuple(names[:_MOST_NAMES])
