"""The manual's examples, for tests to run, and its tables that programs write."""

import re
import textwrap

from tests.support.workspace import REPOSITORY


def examples(page, language):
    text = (REPOSITORY / page).read_text()
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE)
    return list(map(textwrap.dedent, found))


def example(page, language, holding):
    (found,) = (text for text in examples(page, language) if holding in text)
    return found


def with_table(page, name, table):
    """The page's text, with `table` between the comments that mark its place."""
    start, end = f"<!-- generated: {name} -->\n", "<!-- end -->"
    before, rest = (REPOSITORY / page).read_text().split(start)
    return f"{before}{start}\n{table.strip()}\n\n{rest[rest.index(end) :]}"


def row(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def heading(*cells):
    return f"{row(*cells)}\n{'|---' * len(cells)}|"
