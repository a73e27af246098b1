"""Builds HTML in which every plain string is text, whatever a model calls its layers."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape
from typing import TypeAlias

from poolbuild.report.wording import printable

Content: TypeAlias = "str | Iterable[Content] | None"


class Markup(str):
    """Safe to insert as it is."""


def tag(name: str, *content: Content, **attributes: object) -> Markup:
    """`name` may end in classes, as "td.number". An attribute that is None is left out."""
    name, *classes = name.split(".")
    named = {"class": " ".join(classes) or None, **attributes}
    written = "".join(
        f' {key.replace("_", "-")}="{_escaped(str(value))}"'
        for key, value in named.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>{join(content)}</{name}>")


def join(content: Content) -> Markup:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return Markup(_escaped(content))
    return Markup("".join(map(join, content or ())))


def table(name: str, headings: Iterable[str], rows: Iterable[Iterable[Content]]) -> Markup:
    head = tag("thead", tag("tr", (tag("th", heading) for heading in headings)))
    body = tag("tbody", (tag("tr", (tag("td", cell) for cell in row)) for row in rows))
    return tag("div.scrolls", tag(name, head, body))


def _escaped(text: str) -> str:
    return escape(printable(text))
