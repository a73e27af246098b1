"""One model's part of the report: a line that opens to its detail."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator, Sequence

from poolbuild.engine.byte_sizes import byte_size
from poolbuild.engine.outputs.findings import Findings
from poolbuild.jobs import Json
from poolbuild.report.page.artifacts import (
    artifact_card,
    since_the_lock,
    variant_table,
    whole_artifacts,
)
from poolbuild.report.page.markup import Content, Markup, table, tag
from poolbuild.report.page.pool_table import pool_table, shape_text
from poolbuild.report.wording import counted

_ARTIFACT_HEADINGS = ("Artifact", "Precision", "Size", "Since the lock", "Verification")


def status_of(model: Findings) -> str:
    """Built, fresh and restored are one here, so that the page doesn't depend on the cache."""
    if model.result.status == "skipped":
        return "skipped"
    has_mismatch = any(not verdict.passed for verdict in model.verdicts.values())
    return "failed" if model.result.status == "failed" or has_mismatch else "built"


def artifacts_of(model: Findings) -> list[Json]:
    return model.manifest["artifacts"] if model.manifest else []


def model_section(model: Findings, variants: Sequence[Findings], *, is_open: bool) -> Markup:
    status = status_of(model)
    return tag(
        "details.model",
        tag("summary", _summary(model, status)),
        tag("div.detail", _detail(model, variants)),
        open="" if is_open else None,
        data_status=status,
        data_name=model.result.model,
    )


def _summary(model: Findings, status: str) -> Iterator[Content]:
    result, artifacts = model.result, artifacts_of(model)
    yield tag("b.name", result.model)
    yield tag("span", tag(f"span.badge.{status}", status))
    if result.error or status == "skipped":
        yield tag("span.cause", (result.error or result.reason).partition("\n")[0])
        return
    sizes: dict[str, int] = {}
    for artifact in artifacts:
        label = artifact["target"] + (" pools" if "pool" in artifact else "")
        sizes[label] = sizes.get(label, 0) + artifact["bytes"]
    yield tag(
        "span.sizes",
        (
            tag("span", tag("span.quiet", label), " ", byte_size(size))
            for label, size in sizes.items()
        ),
    )
    passed = sum(verdict.passed for verdict in model.verdicts.values())
    if passed < len(model.verdicts):
        yield tag("span.bad", f"{len(model.verdicts) - passed} of {len(artifacts)} wrong")
    elif passed:
        yield tag("span.good", f"{passed} of {len(artifacts)} verified")
    else:
        yield tag("span.quiet", "not verified")
    yield tag("span.quiet", counted(len(model.manifest["pools"]), "pool") if model.manifest else "")
    yield tag("span.warned", counted(len(result.warnings), "warning") if result.warnings else "")


def _detail(model: Findings, variants: Sequence[Findings]) -> Iterator[Content]:
    result, manifest = model.result, model.manifest
    if result.error:
        yield tag("pre.error", result.error)
    yield (tag("pre.warning", warning) for warning in result.warnings)
    if manifest is None:
        yield None if result.error else tag("p.quiet", f"{result.source}: {result.reason}")
        return
    if result.error and not result.artifacts:
        yield tag("p.warned", "What follows is from its last good build.")
    yield tag(
        "dl.facts", ((tag("dt", key), tag("dd", value)) for key, value in _facts(model, manifest))
    )
    rows = (_artifact_row(model, artifact) for artifact in manifest["artifacts"])
    yield table("table.artifacts", _ARTIFACT_HEADINGS, rows)
    yield variant_table([model, *variants]) if variants else None
    yield tag("div.cards", map(artifact_card, whole_artifacts(model)))
    yield pool_table(manifest["pools"]) if manifest["pools"] else tag("p.quiet", "It has no pools.")


def _facts(model: Findings, manifest: Json) -> Iterator[tuple[str, str]]:
    files = ", ".join(file["path"] for file in manifest["source"]["files"])
    layers = counted(len(manifest["layers"]), "layer")
    yield (
        "source",
        f"{files} ({manifest['source']['format']}, {layers}, {byte_size(model.source_bytes)})",
    )
    if export := manifest["source"].get("export"):
        yield "export", shlex.join(export["run"])
    # An artifact's card has its ports, which are what an app sees.
    for side in () if whole_artifacts(model) else ("input", "output"):
        for tensor in manifest[f"{side}s"]:
            yield side, f"{tensor['name']}: {shape_text(tensor['shape'])}, {tensor['dtype']}"
    if manifest["settings"]:
        settings = (
            f"{key} = {json.dumps(value, ensure_ascii=False)}"
            for key, value in manifest["settings"].items()
        )
        yield "settings", "; ".join(settings)


def _artifact_row(model: Findings, artifact: Json) -> Iterator[Content]:
    yield tag("span.name", artifact["path"])
    yield artifact["precision"]
    yield byte_size(artifact["bytes"])
    yield since_the_lock(model, artifact)
    verdict = model.verdicts.get(artifact["path"])
    if verdict is None:
        yield tag("span.quiet", "not verified")
    else:
        word = tag("b.good", "passed") if verdict.passed else tag("b.bad", "failed")
        yield word, f" {verdict}"
