"""The report as an output. test_in_browser.py looks at it."""

import shutil

from hypothesis import given
from hypothesis import strategies as st

from poolbuild import clean_models, report_models
from poolbuild.report.page.pool_axes import Axis
from tests.support.workspace import INVOKE, statuses


def page(project, **options):
    report_models(root=project.root, **options)
    return (project.output / "report.html").read_text()


def test_it_is_written_even_if_a_model_fails(project):
    project.add_onnx("net")
    project.write("models/bad.onnx", "")
    assert "wrote build/report.html" in project.poolbuild("report", status=1).stdout
    text = (project.output / "report.html").read_text()
    assert 'data-status="failed" data-name="bad"' in text and "build/net.mlpackage" in text
    assert str(project.root) not in text


def test_the_task_honours_a_dry_run(project):
    project.add_onnx("net")
    project.poolbuild("init")
    assert "would write" in project.run(*INVOKE, "--dry", "report-models").stdout
    assert not project.output.exists()
    assert '"report": "build/report.html"' in project.run(*INVOKE, "report-models", "--json").stdout


def test_its_bytes_do_not_depend_on_the_cache(project):
    project.add_onnx("net")
    built, fresh = page(project, verify=True), page(project)
    assert clean_models(root=project.root).removed == ("net", "report.html")
    assert built == fresh == page(project, verify=True)


def test_it_is_owned_like_any_output(project):
    project.add_onnx("net")
    project.write("build/report.html", "mine")
    [warning] = report_models(root=project.root).warnings
    assert (project.root / warning.rpartition(" ")[2]).read_text() == "mine"
    result = project.build()
    assert (statuses(result), result.removed) == ({"net": "fresh"}, ())
    assert "report.html" in project.outputs()
    shutil.rmtree(project.output / ".poolbuild")
    clean_models(root=project.root)
    assert project.outputs() == {}


def test_a_verdict_holds_only_for_the_bytes_that_were_verified(project):
    project.configure('targets = ["onnx"]')
    project.add_onnx("net")
    assert "not verified" in page(project)
    assert "1 of 1 verified" in page(project, verify=True)
    project.write("build/net.onnx", "spoilt")
    assert "not verified" in page(project)
    project.build(verify=True, repair=False)
    assert "1 of 1 wrong" in page(project)
    project.build()
    assert "not verified" in page(project)


def test_a_failed_model_says_that_its_detail_is_old(project):
    project.add_onnx("net")
    project.build()
    project.write("models/net.onnx", "")
    assert "from its last good build" in page(project)


@given(st.integers(1, 30), *[st.integers(1, 5)] * 4, st.integers(0, 3), st.integers(0, 3))
def test_a_cell_is_unread_if_no_window_has_a_tap_on_it(
    size, windows, kernel, stride, dilation, begin, end
):
    axis = Axis("", size, windows, kernel, stride, dilation, begin, end)
    taps = {w * stride + k * dilation for w in range(windows) for k in range(kernel)}
    cells = ["input" if begin + cell in taps else "unread" for cell in range(size)]
    expected = ["padding"] * begin + cells + ["padding"] * end
    expected += ["overhang"] * (max(taps) + 1 - len(expected))
    assert [axis.cell_kind(position) for position in range(axis.length)] == expected
