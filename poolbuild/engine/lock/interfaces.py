"""How what an app calls differs between two artifacts: their ports, functions and states."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from poolbuild.engine.differences import brief
from poolbuild.jobs import Json
from poolbuild.results import Difference


def interface_changes(old: Json, new: Json, *, is_ordered: bool) -> Iterator[Difference]:
    """Both are an artifact's contents. `is_ordered` is whether a port's position matters."""
    before, after = old.get("functions") or {}, new.get("functions") or {}
    if max(len(before), len(after)) <= 1:
        yield from _port_changes(old.get("ports", {}), new.get("ports", {}), is_ordered)
        if before and after and before.keys() != after.keys():
            names = (*before, *after)
            yield Difference("function", "function {} is renamed to {}", names, True, *names)
    else:
        yield from _function_changes(before, after, is_ordered)
    yield from _state_changes(old.get("states") or {}, new.get("states") or {})


def type_in_words(port: Json) -> str:
    """As "1x3x32..512 float32", and then whatever else is recorded of it."""
    rest = (f"{k} {brief(v)}" for k, v in port.items() if k not in ("name", "shape", "dtype"))
    shape = "x".join(map(str, port["shape"])) or "scalar"
    return ", ".join([f"{shape} {port['dtype']}", *rest])


def _function_changes(old: Json, new: Json, is_ordered: bool) -> Iterator[Difference]:
    for name in {**old, **new}:
        if name not in new:
            yield Difference("function", "function {} is gone", (name,), True, before=name)
        elif name not in old:
            yield Difference("function", "function {} is new", (name,), after=name)
        else:
            for each in _port_changes(old[name], new[name], is_ordered):
                yield each._replace(wording="in {}, " + each.wording, names=(name, *each.names))


def _state_changes(old: Json, new: Json) -> Iterator[Difference]:
    """An app makes each state and passes it in, so even a new one breaks it."""
    for name in {**old, **new}:
        was, now = old.get(name), new.get(name)
        types = tuple(_state_in_words(state) for state in (was, now) if state is not None)
        if was is None or now is None:
            wording = "state {} is gone, and was {}" if was else "state {} is new: {}"
            yield Difference("state", wording, (name, *types), True, was, now)
        elif types[0] != types[1]:
            yield Difference("state", "state {}: {} -> {}", (name, *types), True, was, now)


def _state_in_words(state: Json) -> str:
    return type_in_words({k: v for k, v in state.items() if v is not None and k != "reason"})


def _port_changes(old: Json, new: Json, is_ordered: bool) -> Iterator[Difference]:
    for side in ("input", "output"):
        yield from _side_changes(side, old.get(f"{side}s", []), new.get(f"{side}s", []), is_ordered)


def _side_changes(
    side: str, old: Sequence[Json], new: Sequence[Json], is_ordered: bool
) -> Iterator[Difference]:
    before, after = ({port["name"]: port for port in ports} for ports in (old, new))
    renamed = _renames(before, after)
    for name, was in before.items():
        now = after.get(renamed.get(name, name))
        if now is None:
            yield Difference("port", side + " {} is gone", (name,), True, was)
            continue
        if name in renamed:
            names = (name, now["name"])
            yield Difference("port", side + " {} is renamed to {}", names, True, was, now)
        if (types := (type_in_words(was), type_in_words(now)))[0] != types[1]:
            breaks_app, wording = not _still_fits(side, was, now), side + " {}: {} -> {}"
            yield Difference("port", wording, (now["name"], *types), breaks_app, was, now)
    for name, now in after.items():
        if name not in before and name not in renamed.values():
            names = (name, type_in_words(now))
            yield Difference("port", side + " {} is new: {}", names, side == "input", None, now)
    places = {name: place for place, name in enumerate(after)}
    for place, name in enumerate(before) if is_ordered else ():
        if (new_place := places.get(name, place)) != place:
            wording = side + " {} " + f"moves from index {place} to {new_place}"
            yield Difference("port", wording, (name,), True, before[name], after[name])


def _renames(before: Json, after: Json) -> dict[str, str]:
    """A new port is taken for a lost one if it has exactly its place, or else its type."""
    lost, new = [x for x in before if x not in after], [x for x in after if x not in before]
    in_place = dict(zip(before, after, strict=True)) if len(before) == len(after) else {}
    renamed = {}
    for name in lost:
        alike = (x for x in new if type_in_words(after[x]) == type_in_words(before[name]))
        match = in_place[name] if in_place.get(name) in new else next(alike, None)
        if match is not None:
            renamed[name] = match
            new.remove(match)
    return renamed


def _still_fits(side: str, old: Json, new: Json) -> bool:
    """Whether only ranges changed: an input's by growing, or an output's, which an app reads."""
    blank = {"name": None, "shape": None}
    if old | blank != new | blank or len(old["shape"]) != len(new["shape"]):
        return False
    for was, now in zip(old["shape"], new["shape"], strict=True):
        before, after = _bounds(was), _bounds(now)
        if was != now and not (before and after):
            return False
        if before and after and side == "input" and (after[0] > before[0] or after[1] < before[1]):
            return False
    return True


def _bounds(size: int | str) -> tuple[int, int] | None:
    written = re.fullmatch(r"(\d+)\.\.(\d+)", str(size))
    return (int(written[1]), int(written[2])) if written else None
