"""The whole page."""

from __future__ import annotations

from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from hashlib import sha256
from importlib.resources import files

from poolbuild import __version__
from poolbuild.engine.byte_sizes import byte_size
from poolbuild.engine.outputs.findings import Findings
from poolbuild.engine.outputs.paths import REPORT_OPENING
from poolbuild.report.page.markup import Content, Markup, tag
from poolbuild.report.page.model_section import artifacts_of, model_section, status_of
from poolbuild.report.wording import counted

# With more models than this, each starts as one line.
_MOST_OPEN = 8
_STATUSES = ("failed", "built", "skipped")
_LEGEND = {
    "input": "input",
    "unread": "input that no window reads",
    "padding": "padding",
    "overhang": "overhang, from rounding up",
    "edge": "first and last window",
    "window": "other windows",
}
_CORE_ML_NOTE = (
    "Each verification names the runtimes that ran. Off macOS, a Core ML file is run by "
    "poolbuild's own evaluator, not by Apple's runtime."
)


def render_page(models: Sequence[Findings]) -> str:
    style, script = (
        files(__package__).joinpath(name).read_text("utf-8") for name in ("style.css", "filter.js")
    )
    script_digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{script_digest}'"
    head = Markup(
        f'{REPORT_OPENING}<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f"<title>Models</title>\n<style>\n{style}</style>\n"
    )
    are_few = sum(status_of(model) != "skipped" for model in models) <= _MOST_OPEN
    variants: dict[str | None, list[Findings]] = {}
    for model in models:
        variants.setdefault(model.variant_of, []).append(model)
    sections = []
    for model in sorted(models, key=lambda model: _STATUSES.index(status_of(model))):
        own = variants.get(model.result.model, ())
        is_open = are_few and status_of(model) != "skipped"
        sections += [model_section(model, own, is_open=is_open), Markup("\n")]
    has_pools = any(model.manifest and model.manifest["pools"] for model in models)
    body = tag(
        "body",
        tag("header", tag("h1", "Models"), tag("div.totals", _totals(models))),
        tag("nav", _controls(), tag("div.legend", _legend()) if has_pools else None),
        tag(
            "main",
            sections,
            tag("p.quiet", "No model matches.", id="none", hidden="" if models else None),
        ),
        tag("footer.quiet", f"{_CORE_ML_NOTE} Written by poolbuild {__version__}."),
        tag("script", Markup(script)),
    )
    return f"{head}{body}\n</html>\n"


def _totals(models: Sequence[Findings]) -> Iterator[Content]:
    statuses = Counter(map(status_of, models))
    for status in _STATUSES:
        if statuses[status]:
            yield tag(f"span.badge.{status}", f"{statuses[status]} {status}")
    artifacts = [artifact for model in models for artifact in artifacts_of(model)]
    size = byte_size(sum(artifact["bytes"] for artifact in artifacts))
    passed = sum(verdict.passed for model in models for verdict in model.verdicts.values())
    pools = sum(len(model.manifest["pools"]) for model in models if model.manifest)
    yield tag("span", f"{counted(len(artifacts), 'artifact')}, {size}")
    yield tag("span", f"{passed} verified")
    yield tag("span", counted(pools, "pool"))


def _controls() -> Markup:
    """Hidden until the script runs, as CI systems often serve reports with scripts blocked."""
    search = Markup(
        '<input id="search" type="search" placeholder="Filter by name" aria-label="Filter by name">'
    )
    options = [tag("option", "any status", value=""), *(tag("option", each) for each in _STATUSES)]
    return tag(
        "div",
        search,
        tag("select", options, id="status", aria_label="Filter by status"),
        tag("button", "Open all", id="open"),
        tag("button", "Close all", id="close"),
        id="controls",
        hidden="",
    )


def _legend() -> Iterator[Content]:
    for kind, meaning in _LEGEND.items():
        yield tag("span", tag(f"i.{kind}"), meaning)
