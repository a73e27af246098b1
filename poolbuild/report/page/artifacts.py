"""The report's parts about whole artifacts: a card for each, and a model's variants compared."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from poolbuild.engine.byte_sizes import byte_size, size_change
from poolbuild.engine.outputs.findings import Findings
from poolbuild.jobs import Json
from poolbuild.report.page.markup import Content, Markup, table, tag
from poolbuild.report.page.pool_table import shape_text
from poolbuild.report.wording import counted, keeper_of, layers_by_cause
from poolbuild.targets import accelerator_of

# Longer lists are cut here, and open on a click.
_MOST_SHOWN = 6
_REST = "other"


def whole_artifacts(model: Findings) -> list[Json]:
    """Leaves out those of single pools, and those of a manifest from before they were described."""
    artifacts = model.manifest["artifacts"] if model.manifest else []
    return [artifact for artifact in artifacts if "pool" not in artifact and "ops" in artifact]


def since_the_lock(model: Findings, artifact: Json) -> Markup:
    locked = None if "pool" in artifact else model.locked_bytes.get(artifact["target"])
    if locked is None:
        return tag("span.quiet", "not locked")
    style = "span.warned" if artifact["bytes"] > locked else "span"
    return tag(style, size_change(locked, artifact["bytes"]))


def variant_table(family: Sequence[Findings]) -> Markup:
    """A column for the model and for each of its variants, and a row for each target."""
    columns = [{each["target"]: each for each in whole_artifacts(model)} for model in family]
    targets = dict.fromkeys(target for column in columns for target in column)
    rows = (
        [
            target,
            *(_variant_cell(x, own.get(target)) for x, own in zip(family, columns, strict=True)),
        ]
        for target in targets
    )
    return table("table.variants", ["Variants", *(model.result.model for model in family)], rows)


def _variant_cell(model: Findings, artifact: Json | None) -> Iterator[Content]:
    if artifact is None:
        yield tag("span.quiet", "not built")
        return
    yield tag("b", byte_size(artifact["bytes"]))
    yield f" {artifact['precision']}, {counted(sum(artifact['ops'].values()), 'op')}"
    verdict = model.verdicts.get(artifact["path"])
    if verdict and not verdict.passed:
        yield ", ", tag("span.bad", "wrong")
    elif verdict and verdict.cosine is not None:
        yield ", ", tag("span.good", f"cosine {verdict.cosine:.4f}")


def artifact_card(artifact: Json) -> Markup:
    title = tag("h3", artifact["target"], tag("span.quiet", f" {artifact['precision']}"))
    ops = [(tag("b", str(count)), f" {op}") for op, count in artifact["ops"].items()]
    parts = {
        "Ports": tag("div.ports", _ports(artifact["ports"])),
        counted(sum(artifact["ops"].values()), "op").capitalize(): tag("div.ops", _chips(ops)),
        "In fp32": tag("div.fp32", _fp32_layers(artifact)),
        "Bytes": tag("div.bytes", _bytes(artifact["bytes"], artifact["weights"])),
    }
    # A manifest from an earlier release has none of these.
    if len(functions := artifact.get("functions", {})) > 1:
        each = [tag("div", tag("b.name", name), _ports(x)) for name, x in functions.items()]
        parts["Ports"] = tag("div.ports", _folded(each))
    if precisions := artifact.get("layer_precisions"):
        parts["Layers with weights"] = tag("div.precisions", _by_precision(precisions))
    if error := artifact.get("error"):
        words = f"{error['measured']:g}, simulated, of a budget of {error['budget']:g}"
        parts["Error on the samples"] = tag("div.budget", words)
    if states := artifact.get("states"):
        parts["States"] = tag("div.states", _folded([_state(*each) for each in states.items()]))
    if "requires" in artifact:
        parts["Requires"] = tag("div.requires", artifact["requires"])
    if causes := layers_by_cause(artifact.get("off_accelerator", [])):
        lines = (
            tag("div", _chips(layers), tag("span.quiet", cause)) for cause, layers in causes.items()
        )
        parts[f"Off the {accelerator_of(artifact['target'])} (forecast)"] = tag("div.off", lines)
    sections = ((tag("dt", heading), tag("dd", part)) for heading, part in parts.items())
    return tag("section.card", title, tag("dl", sections), data_target=artifact["target"])


def _ports(ports: Json) -> Iterator[Content]:
    for side, word in (("inputs", "in"), ("outputs", "out")):
        yield _folded([_port(word, port) for port in ports[side]])


def _port(side: str, port: Json) -> Markup:
    words = [shape_text(port["shape"]), port["dtype"], *filter(None, [port.get("color")])]
    return tag(
        "div", tag("span.quiet", side), " ", tag("b.name", port["name"]), " ", ", ".join(words)
    )


def _state(name: str, state: Json) -> Markup:
    words = ", ".join([shape_text(state["shape"]), state["dtype"], keeper_of(state)])
    reason = [" ", tag("span.quiet", state["reason"])] if "reason" in state else []
    return tag("div", tag("b.name", name), " ", words, reason)


def _fp32_layers(artifact: Json) -> Content:
    if artifact["precision"] == "fp32":
        return tag("span.quiet", "every layer")
    return _chips(artifact["fp32_layers"]) if artifact["fp32_layers"] else tag("span.quiet", "none")


def _by_precision(precisions: Mapping[str, str]) -> Iterator[Content]:
    for precision in sorted(set(precisions.values())):
        layers = [layer for layer, own in precisions.items() if own == precision]
        yield tag("div", tag("b", precision), _chips(layers))


def _bytes(total: int, weights: Json) -> Iterator[Content]:
    """A bar of the weights by type, and then the layers that take most."""
    shares: Mapping[str, int] = weights["by_type"]
    shares = {**shares, _REST: max(total - sum(shares.values()), 0)}
    segments = (tag("i", data_type=kind, style=f"flex: {size}") for kind, size in shares.items())
    yield tag("div.bar", segments)
    keys = (
        tag("span", tag("i", data_type=kind), f"{kind} {byte_size(size)}")
        for kind, size in shares.items()
    )
    yield tag("div.legend", keys)
    yield _folded(
        [
            tag("div.share", tag("span.name", layer), tag("span", f"{min(size / total, 1):.0%}"))
            for layer, size in weights["largest"].items()
        ],
        most=3,
    )


def _chips(items: Sequence[Content]) -> Content:
    return _folded([tag("span.chip.name", item) for item in items])


def _folded(items: Sequence[Content], most: int = _MOST_SHOWN) -> Content:
    if len(items) <= most + 1:
        return items
    more = tag("summary.quiet", f"{len(items) - most} more")
    return items[:most], tag("details.more", more, items[most:])
