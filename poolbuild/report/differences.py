"""What `diff` prints, as text or as Markdown."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import groupby

from poolbuild.report.wording import counted, printable
from poolbuild.results import BuildResult, Difference

# GitHub takes a comment of 65,536 characters.
_MOST_BYTES = 60_000
_LONGEST_NAME = 400
# In Markdown, of one kind in a row.
_MOST_OF_A_KIND = 10
# The kinds that say what became of a model, and head its other differences.
_VERBS = ("added", "removed")


def text_lines(result: BuildResult) -> Iterator[str]:
    for model, own in _by_model(result).items():
        mark = own[0].mark if own[0].kind in _VERBS else ""
        yield f"{_verb(own):<8} {_one_line(model)}{mark}"
        for each in own:
            if each.kind not in _VERBS:
                subject = _one_line(each.target or each.kind)
                yield f"  {subject:<10} {each.worded(_one_line)}{each.mark}"
    yield _summary(result, _one_line)


def markdown_lines(result: BuildResult) -> Iterator[str]:
    """Failures and what breaks an app come first, in case the rest has to be cut."""
    yield f"**poolbuild:** {_summary(result, _code)}"
    by_model = sorted(_by_model(result).items(), key=lambda x: not any(y.breaks_app for y in x[1]))
    lines = [
        *(
            line
            for each in result.models
            if each.error
            for line in _failure(each.model, each.error)
        ),
        *(line for model, own in by_model for line in _section(model, own)),
    ]
    room = _MOST_BYTES
    for line in lines:
        if (room := room - len(line.encode()) - 1) < 0:
            yield from ("", "The rest is too long for a comment. `poolbuild diff` prints it all.")
            return
        yield line


def _by_model(result: BuildResult) -> dict[str, list[Difference]]:
    return {model: list(own) for model, own in groupby(result.differences, lambda x: x.model)}


def _verb(own: list[Difference]) -> str:
    return own[0].kind if own[0].kind in _VERBS else "changed"


def _summary(result: BuildResult, quote: Callable[[str], str]) -> str:
    by_model, revision = _by_model(result), quote(result.revision or "")
    failed = sum(not each.ok for each in result.models)
    if not (by_model or failed):
        return f"no model differs from the lock at {revision}"
    verbs = [_verb(own) for own in by_model.values()]
    counts = {verb: verbs.count(verb) for verb in sorted(verbs)} | {"failed": failed}
    parts = [f"{counted(count, 'model')} {verb}" for verb, count in counts.items() if count]
    breaking = sum(any(each.breaks_app for each in own) for own in by_model.values())
    warning = f"; {breaking} would break an app" if breaking else ""
    return f"{', '.join(parts)} since {revision}{warning}"


def _failure(model: str, error: str) -> list[str]:
    lines = (f"- {_code(line.strip())}" for line in error.split("\n") if line.strip())
    return ["", f"#### {_code(model)} failed", "", *lines]


def _section(model: str, own: list[Difference]) -> Iterator[str]:
    yield from ("", f"#### {_code(model)} {_verb(own)}", "")
    for target, changes in groupby(own, lambda each: each.target):
        indent = "  " if target else ""
        if target:
            yield f"- {_code(target)}"
        for _, alike in groupby(changes, lambda each: (each.kind, each.breaks_app)):
            listed = list(alike)
            for each in listed[:_MOST_OF_A_KIND]:
                mark = "**Breaks an app:** " if each.breaks_app else ""
                yield f"{indent}- {mark}{each.worded(_code)}"
            if rest := listed[_MOST_OF_A_KIND:]:
                yield f"{indent}- and {len(rest)} more like these"


def _one_line(text: str) -> str:
    return printable(text.replace("\n", "\\n"))


def _code(text: str) -> str:
    """Only in a code span does GitHub make no link, mention or picture of a name."""
    text = _one_line(text if len(text) <= _LONGEST_NAME else f"{text[:_LONGEST_NAME]}...")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " if not text or text.strip("` ") != text else ""
    return f"{fence}{pad}{text}{pad}{fence}"
