import re

import pytest

from poolbuild.ir import ops
from poolbuild.project.settings import SETTINGS
from scripts import manual_tables, op_table
from tests.support.workspace import REPOSITORY as ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Bases, leaves, and ops that only passes make.
NOT_FROM_SOURCES = (
    *("Op", "Elementwise", "Input", "Constant", "Sizes", "Arange", "Tuple", "Pick"),
    *("ChannelsLast", "Clipped", "LayerNorm", "MaxWithIndices", "SizeOf"),
    *("Carried", "Control", "BreakTies", "SuppressInOrder"),
    # These end up as the weights or the rounding of other steps.
    *("AsFloats", "Dequantize", "Quantize", "Quantized"),
)


def test_the_tables_from_the_code_are_current():
    stale = [page for page, text in manual_tables.pages() if (ROOT / page).read_text() != text]
    assert not stale, "run `make tables`"


def test_the_table_of_ops_has_every_op():
    expected = {n for n in ops.__all__ if n not in NOT_FROM_SOURCES and not n.startswith("Dynamic")}
    assert {type(node.op).__name__ for node in op_table.samples().values()} == expected


def test_every_setting_is_documented():
    page = (ROOT / "docs/settings.md").read_text()
    assert [key for key in SETTINGS if f"`{key}`" not in page] == []


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / file if file else page
        assert linked.exists(), file
        assert not anchor or anchor in anchors(linked), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
