"""What an export wrote is cached only if it is a whole model."""

import shutil
from unittest import mock

import pytest

from poolbuild.engine.exports import exporter
from tests.engine.exporting import SCRIPT, all_are, fill, runs
from tests.support.workspace import files_under, onnx_net

MODEL, DATA = onnx_net(external="net.data")
PAGE = b"<!DOCTYPE html>\n<html><body>Too many requests</body></html>" + b" " * len(DATA)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
# As a download goes wrong: for a reason that is none of its needs.
FLAKY = (
    SCRIPT
    + """
if os.path.isdir("mishap"):
    shutil.copytree("mishap", os.path.dirname(sys.argv[1]), dirs_exist_ok=True)
"""
)


@pytest.fixture
def project(project):
    fill(project).write("export.py", FLAKY)
    return project


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        pytest.param("model.onnx", MODEL[:100], "cut short", id="truncated"),
        pytest.param("model.onnx", MODEL[:-6], "it has no opset", id="truncated between fields"),
        pytest.param("model.onnx", MODEL[:100].ljust(len(MODEL), b"\0"), "cut short", id="zeros"),
        pytest.param("model.onnx", PAGE, "an HTML page", id="page"),
        pytest.param("model.onnx", b'{"error": "gated"}', "not an ONNX model", id="json"),
        pytest.param("model.onnx", POINTER, "a Git LFS pointer", id="pointer"),
        pytest.param("net.data", DATA[:-1], "only 575 of the 576 bytes", id="truncated data"),
        pytest.param("net.data", PAGE, "an HTML page as the external data", id="page as data"),
    ],
)
def test_damage_is_not_cached(project, tmp_path, monkeypatch, file, content, words):
    monkeypatch.setenv("POOLBUILD_REMOTE_CACHE", str(tmp_path / "shared"))
    project.write(f"mishap/{file}", content)
    first = project.build()
    cached = [*files_under(project.cache).values(), *files_under(tmp_path / "shared").values()]
    shutil.rmtree(project.root / "mishap")
    assert all_are(project.build(), "built") and runs(project) == 2
    assert all_are(first, "failed") and content not in cached
    error = first.models[0].error
    assert "the export 'vision/net' wrote " in error and words in error


@pytest.mark.parametrize("keeps_the_output", [True, False])
def test_damage_that_an_earlier_release_cached_is_mended(project, keeps_the_output):
    project.write("mishap/model.onnx", MODEL[:100])
    with mock.patch.object(exporter, "damage_in", return_value=None, create=True):
        assert all_are(project.build(), "failed")
    shutil.rmtree(project.root / "mishap")
    if not keeps_the_output:
        shutil.rmtree(project.output)
    result = project.build()
    assert all_are(result, "built") and result.models[0].warnings == ()
    shutil.rmtree(project.output)
    assert all_are(project.build(), "restored") and runs(project) == 2
