"""A model's inspection, as lines for a person."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from poolbuild.engine.byte_sizes import byte_size, size_change
from poolbuild.errors import first_few
from poolbuild.jobs import Json
from poolbuild.report.wording import counted, keeper_of, layers_by_cause
from poolbuild.targets import accelerator_of

_HEADINGS = ("pool", "kind", "input", "output", "kernel", "strides", "pads", "notes")
# Shown in a column of their own, or too long for a table.
_ELSEWHERE = {"name", "kind", "input_shape", "output_shape", "kernel", "strides"}
_ELSEWHERE |= {"pads_begin", "pads_end", "declared", "lowering"}


def inspection_lines(document: Json) -> Iterator[str]:
    layers, pools = document["layers"], document["pools"]
    counts = f"{counted(len(layers), 'layer')}, {counted(len(pools), 'pool')}"
    yield f"{document['model']}: {document['source']['format']}, {counts}"
    for side in ("input", "output"):
        for tensor in document[f"{side}s"]:
            yield f"{side:<7}{tensor['name']}  {_sizes(tensor['shape'])}  {tensor['dtype']}"
    ops = Counter(layer["op"] for layer in layers).most_common()
    yield f"{'layers':<7}" + ", ".join(f"{count} {op}" for op, count in ops)
    if pools:
        yield ""
        yield from _table([_HEADINGS, *map(_row, pools)])
    for forecast in document["forecasts"]:
        yield ""
        yield from _forecast_lines(forecast)
    yield ""
    for target, lacks in document["lacks"].items():
        yield f"{target}: {'lacks' if lacks else 'has all that this model needs'}"
        yield from (f"  {line}" for line in lacks)


def _forecast_lines(forecast: Json) -> Iterator[str]:
    size, locked = forecast["bytes"], forecast["locked_bytes"]
    words = [forecast["precision"], f"about {byte_size(size)}"]
    words += [] if locked is None else [f"{size_change(locked, size)} since the lock"]
    yield f"{forecast['model']}.{forecast['target']}: {', '.join(words)}"
    weights, functions = forecast["weights"], forecast["functions"]
    states = [
        f"{_tensor({'name': name, **state})} {keeper_of(state)}"
        for name, state in forecast["states"].items()
    ]
    if len(functions) > 1:
        yield from (f"  function {name}: {_ports(ports)}" for name, ports in functions.items())
    rows = {
        "ports": "" if len(functions) > 1 else _ports(forecast["ports"]),
        "states": first_few(states, 2),
        "ops": first_few([f"{count} {op}" for op, count in forecast["ops"].items()]),
        "in fp32": first_few(forecast["fp32_layers"]),
        "requires": forecast["requires"],
        "weights": first_few([f"{byte_size(n)} {kind}" for kind, n in weights["by_type"].items()]),
        "largest": first_few(
            [f"{layer} {byte_size(n)}" for layer, n in weights["largest"].items()], 2
        ),
    }
    yield from (f"  {heading:<9}{text}" for heading, text in rows.items() if text)
    if causes := layers_by_cause(forecast["off_accelerator"]):
        yield f"  forecast to leave the {accelerator_of(forecast['target'])}:"
        yield from (f"    {first_few(layers, 3)}: {cause}" for cause, layers in causes.items())


def _ports(ports: Json) -> str:
    return " -> ".join(first_few(list(map(_tensor, ports[side]))) for side in ("inputs", "outputs"))


def _tensor(tensor: Json) -> str:
    return f"{tensor['name']} {_sizes(tensor['shape'])} {tensor['dtype']}"


def _row(pool: Json) -> tuple[str, ...]:
    begin, end = _sizes(pool.get("pads_begin"), ","), _sizes(pool.get("pads_end"), ",")
    notes = [
        _note(field, value)
        for field, value in pool.items()
        if field not in _ELSEWHERE and not _is_neutral(field, value)
    ]
    sizes = (
        _sizes(pool.get(field)) for field in ("input_shape", "output_shape", "kernel", "strides")
    )
    pads = begin if begin == end else f"{begin} / {end}"
    return (pool["name"], str(pool.get("kind")), *sizes, pads, "; ".join(notes))


def _note(field: str, value: object) -> str:
    if value is True:
        return field
    return f"{field} {_sizes(value, ',') if isinstance(value, list) else value}"


def _is_neutral(field: str, value: object) -> bool:
    if isinstance(value, list):
        return all(item == (1 if field == "dilations" else 0) for item in value)
    return value is None or value is False


def _sizes(sizes: list[object] | None, separator: str = "x") -> str:
    if sizes is None:
        return "?"
    return separator.join("?" if size is None else str(size) for size in sizes) or "-"


def _table(rows: list[tuple[str, ...]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
