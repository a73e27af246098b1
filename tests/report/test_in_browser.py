"""The report in headless Chromium (make test-services)."""

import os
import shutil
from contextlib import contextmanager

import onnx
import pytest

from tests.report.gallery import HOSTILE, add_gallery
from tests.support.workspace import REPOSITORY, Workspace

pytestmark = pytest.mark.services

ENCODER = "models/onnx/encoder.onnx"
FITS_THE_WINDOW = "document.documentElement.scrollWidth <= window.innerWidth"
# In cells from the start of the strip: where each of the path's segments starts and ends.
SEGMENTS = """paths => paths
    .flatMap(path => [...path.getAttribute("d").matchAll(/M(\\d+) \\d+h(\\d+)/g)]
    .map(([, x, width]) => [Math.round(x / 11), Math.round((+x + +width) / 11)]))"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "install Chromium, or give its path in CHROMIUM"
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND"
        yield playwright.chromium.launch(executable_path=program, args=[offline])


def report_of(factory, fill, *flags, status=0):
    folder = factory.mktemp("report")
    project = Workspace(folder / "project")
    fill(project)
    project.poolbuild(
        "report", *flags, status=status, env={"POOLBUILD_CACHE_DIR": f"{folder}/cache"}
    )
    # Alone in a folder, it has nothing to lean on.
    return (project.output / "report.html").rename(folder / "report.html")


@contextmanager
def opened(browser, report, width=1280, **options):
    """Fails if the page asks for another file, opens a dialog or logs an error."""
    page, events = browser.new_page(viewport={"width": width, "height": 900}, **options), []
    page.on("request", lambda request: events.append(request.url))
    for event in ("dialog", "pageerror", "console"):
        page.on(event, lambda what: events.append(what))
    page.goto(report.as_uri())
    yield page
    page.close()
    assert events == [report.as_uri()]


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    return report_of(tmp_path_factory, add_gallery, "--verify", status=1)


@pytest.fixture
def page(browser, gallery):
    with opened(browser, gallery) as page:
        yield page


def pool(page, model, name):
    rows = page.locator(f"[data-name={model}] .pools tbody tr")
    row = rows.filter(has=page.locator(f"b.name:text-is('{name}')"))
    row.scroll_into_view_if_needed()
    return row


def segments(strip, kind):
    return strip.locator(f"path.{kind}").evaluate_all(SEGMENTS)


def test_failures_come_first_with_their_errors(page):
    first = page.locator(".model").first
    assert first.locator(".badge").inner_text() == "failed"
    assert "models/broken.onnx" in first.locator(".error").inner_text()
    assert "solver's settings" in page.locator("[data-name=solver] summary").inner_text()


def test_sizes_and_verdicts_name_what_ran(page):
    core_ml, onnx = page.locator("[data-name=planes] .artifacts tbody tr").all_text_contents()
    assert "fp16" in core_ml and "kB" in core_ml and "passed" in core_ml
    assert ("evaluator" in core_ml) == (os.uname().sysname != "Darwin")
    assert "passed onnxruntime" in onnx


def test_names_stay_text(page):
    assert page.locator("#injected, img").count() == 0 and page.locator("script").count() == 1
    assert HOSTILE in page.locator(".pools b.name").all_text_contents()
    assert '"><b id=injected>' in page.locator("summary .name").all_text_contents()


def test_a_short_axis_shows_every_cell_and_window(page):
    row = pool(page, "line", "line")
    assert segments(row, "padding") == [[0, 1]] and segments(row, "overhang") == [[11, 12]]
    assert segments(row, "input") == [[cell, cell + 1] for cell in range(1, 11)]
    assert segments(row, "window") == [[0, 3], [3, 6], [6, 9], [9, 12]]
    _, _, resolved, declared, lowered = row.locator("td").all_text_contents()
    assert "overhang1" in resolved and "ceil_mode1" in declared
    assert "avg_pool" in lowered and "AveragePool" in lowered


def test_a_long_axis_keeps_both_of_its_ends(page):
    strip = pool(page, "planes", "rounds_up").locator(".strip")
    assert strip.text_content() == "H, W: 112 → 56" and strip.locator(".elided").count() == 1
    assert segments(strip, "edge") == [[0, 3], [17, 20]] and segments(strip, "overhang") == [
        [19, 20]
    ]
    assert segments(pool(page, "planes", "global"), "window") == [[0, 20]]
    assert segments(pool(page, "planes", "crowded"), "edge") == [[0, 10], [10, 20]]


def test_dilation_volumes_flexible_sizes_and_other_kinds(page):
    down = pool(page, "planes", "dilated").locator(".strip").first
    assert segments(down, "edge")[:3] == [[0, 1], [2, 3], [4, 5]]
    strips = pool(page, "volume", "volume").locator(".strip")
    assert strips.all_text_contents() == ["D: 8 → 4", "H, W: 40 → 19"]
    assert segments(strips.first, "unread") == [[1, 2], [3, 4], [5, 6], [7, 8]]
    assert "32..512 → 16..256" in pool(page, "flexible", "rounds_up").locator("svg").text_content()
    assert segments(pool(page, "others", "up"), "window") == [[0, 2], [2, 4], [4, 6], [6, 8]]
    assert pool(page, "others", "regions").locator(".bins").count() == 1


def test_nothing_is_drawn_outside_its_picture(page):
    overflows = """svg => {
        const drawn = svg.getBBox(), room = svg.viewBox.baseVal;
        return !drawn.width || drawn.x + drawn.width > room.x + room.width
            || drawn.y + drawn.height > room.y + room.height;
    }"""
    pictures = page.locator("svg").all()
    assert len(pictures) == 13 and not any(each.evaluate(overflows) for each in pictures)


@pytest.mark.parametrize("options", [{"width": 390}, {"java_script_enabled": False}])
def test_it_reads_on_a_phone_and_without_scripts(browser, gallery, options):
    with opened(browser, gallery, **options) as page:
        assert page.evaluate(FITS_THE_WINDOW)
        assert pool(page, "line", "line").is_visible()
        assert page.locator("#search").is_visible() == ("width" in options)


def test_two_hundred_models_are_a_line_each_and_can_be_filtered(browser, tmp_path_factory):
    def fill(project):
        for index in range(200):
            project.add_caffe(f"group{index % 10}/net{index:03}", 2, 3, 4, 5, size=16 + index)
        project.write("models/group9/zz.onnx", "")

    report = report_of(tmp_path_factory, fill, status=1)
    assert report.stat().st_size < 4_000_000
    with opened(browser, report) as page:
        heights = page.locator(".model").evaluate_all("all => all.map(each => each.offsetHeight)")
        assert len(heights) == 201 and max(heights) < 45 and page.evaluate(FITS_THE_WINDOW)
        shown = page.locator("summary .name:visible")
        assert shown.first.inner_text() == "group9/zz"
        page.fill("#search", "GROUP7 net19")
        assert shown.all_inner_texts() == ["group7/net197"]
        page.click("#open")
        assert page.locator(".model[open] svg").count() == 4
        page.select_option("#status", "failed")
        assert page.locator("#none").is_visible()


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    settings = (
        'targets = ["mlpackage", "tflite"]\nkeep-fp32 = "{}"\n'
        'rename = {{ embedding = "{}" }}\nvariants.small.precision = "{}"'
    )

    def fill(project):
        source = project.write("models/encoder.onnx", (REPOSITORY / ENCODER).read_bytes())
        layer = next(x.name for x in onnx.load(source).graph.node if x.op_type == "MatMul")
        project.configure(settings.format(layer, HOSTILE, "fp32"))
        cache = {"POOLBUILD_CACHE_DIR": f"{project.root}.cache"}
        project.poolbuild("check", "--update", env=cache)
        project.configure(settings.format(layer, HOSTILE, "fp16"))
        found.update(project=project, layer=layer)

    found = {}
    report = report_of(tmp_path_factory, fill)
    return report, found["project"], found["layer"]


def test_a_card_has_an_artifacts_ports_ops_fp32_layers_and_bytes(browser, transformer):
    report, project, layer = transformer
    entry = project.manifest("encoder-small")["artifacts"][1]
    with opened(browser, report) as page:
        card = page.locator('[data-name="encoder-small"] .card[data-target="tflite"]')
        ports = card.locator(".ports").inner_text()
        assert "input_ids" in ports and "int64" in ports and HOSTILE in ports
        assert layer in card.locator(".fp32").inner_text()
        chips = card.locator(".ops .chip")
        assert not chips.last.is_visible()
        card.locator(".ops summary").click()
        assert chips.all_inner_texts() == [f"{count} {op}" for op, count in entry["ops"].items()]
        whole, part = (
            card.locator(x).bounding_box()["width"] for x in (".bar", ".bar [data-type=fp16]")
        )
        share = entry["weights"]["by_type"]["fp16"] / entry["bytes"]
        assert part / whole == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize("width", [380, 1280])
def test_variants_stand_side_by_side_with_their_change_since_the_lock(browser, transformer, width):
    with opened(browser, transformer[0], width) as page:
        table = page.locator('[data-name="encoder"] table.variants')
        assert table.locator("th").all_inner_texts() == ["Variants", "encoder", "encoder-small"]
        target, whole, small = table.locator("tbody tr").last.locator("td").all_inner_texts()
        assert target == "tflite" and " fp32, " in whole and " fp16, " in small
        changes = page.locator("table.artifacts td:nth-child(4)").all_text_contents()
        assert changes[:2] == ["no change"] * 2
        assert all(change.startswith("-") and change.endswith("%)") for change in changes[2:])
        assert page.evaluate(FITS_THE_WINDOW)
