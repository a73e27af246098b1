"""The lock, JUnit XML and GitHub annotations."""

import json
from xml.etree import ElementTree

import pytest

from poolbuild import UsageError, check_models
from tests.support.workspace import caffe_net, files_under, statuses

pytestmark = pytest.mark.usefixtures("warm_workers")


@pytest.fixture
def lock(project):
    project.add_caffe("a", 3)
    project.add_onnx("b")
    assert "there is no poolbuild.lock" in check_models(root=project.root).error
    assert check_models(root=project.root, update=True).ok
    return project.root / "poolbuild.lock"


def test_the_lock_ignores_what_flags_added_and_line_endings(project, lock):
    written = lock.read_bytes()
    project.build(targets=("mlmodel",))
    project.build(pools_only=True)
    check_models(root=project.root, update=True)
    assert lock.read_bytes() == written
    lock.write_bytes(written.replace(b"\n", b"\r\n"))
    result = check_models(root=project.root, rebuild=True)
    assert result.ok and statuses(result) == {"a": "built", "b": "built"}


def test_differences_are_readable(project, lock):
    project.write("models/a.prototxt", caffe_net(3).replace("stride: 2", "stride: 2 pad: 1"))
    project.configure('[models.a]\nprecision = "fp32"')
    (project.root / "models/b.onnx").rename(project.root / "models/c.onnx")
    written = lock.read_bytes()
    shown = project.poolbuild("check", status=1).stderr
    for words in (
        "models/a.prototxt changed",
        'setting precision: unset -> "fp32"',
        "pads_end [0,0] -> [1,1]",
        "mlpackage: sha256 ",
        "b differs from poolbuild.lock\n  it is in the lock, but is no longer a model",
        "c differs from poolbuild.lock\n  it is not in the lock",
        "check --update",
    ):
        assert words in shown
    assert lock.read_bytes() == written


def test_other_bytes_from_the_same_source_fail(project, lock):
    document = json.loads(lock.read_text())
    document["models"]["b"]["artifacts"]["mlpackage"] = "0" * 64
    lock.write_text(json.dumps(document))
    result = check_models(root=project.root)
    assert statuses(result) == {"a": "fresh", "b": "failed"}
    assert "poolbuild's output changed, and not your sources" in result.models[1].error


@pytest.mark.parametrize("settings", ['precision = "fp32"', 'targets = ["mnn"]', ""])
def test_the_users_own_change_is_not_laid_on_poolbuild(project, lock, settings):
    project.configure(settings)
    project.add_onnx("b", 0 if settings else 1)
    error = check_models(root=project.root).models[1].error
    assert "b differs" in error and "poolbuild's output" not in error


def test_a_failed_build_leaves_the_lock(project, lock):
    written = lock.read_bytes()
    project.write("models/b.onnx", "")
    assert "was not updated" in check_models(root=project.root, update=True).error
    assert lock.read_bytes() == written


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<<<<<<< HEAD", "merge conflict"),
        ('{"version": 1, "models": {"a": {}}}', "damaged"),
        ('{"version": 2}', "upgrade"),
    ],
)
def test_an_unreadable_lock(project, text, message):
    project.write("poolbuild.lock", text)
    with pytest.raises(UsageError, match=message):
        check_models(root=project.root)


def test_junit_and_annotations(project):
    project.add_caffe("good\x01")
    project.write("models/a,b.prototxt", caffe_net().replace("stride", "strid"))
    project.write("models/labels.json", "[]")
    env = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(project.root.parent)}
    shown = project.poolbuild("build", "--junit", "reports/j.xml", status=1, env=env).stdout
    [annotation] = [line for line in shown.splitlines() if line.startswith("::error")]
    assert annotation.startswith("::error file=project/models/a%2Cb.prototxt,line=4,title=a%2Cb::")
    assert "%0A" in annotation
    [suite] = ElementTree.parse(project.root / "reports/j.xml").getroot()
    assert [suite.get(total) for total in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert "strid" in suite.find("testcase[@name='a,b']/failure").text
    assert len(project.json("build", status=1, env=env)["models"]) == 3


@pytest.mark.parametrize("command", ["build", "verify", "check"])
@pytest.mark.parametrize("path", ["models/b.onnx", "poolbuild.lock", "link.xml", "models"])
def test_junit_replaces_nothing_but_a_report(project, lock, command, path):
    (project.root / "link.xml").symlink_to("models/b.onnx")
    before = files_under(project.root)
    assert "--junit" in project.poolbuild(command, "--junit", path, status=2).stderr
    assert files_under(project.root) == before


def test_junit_replaces_its_last_report(project):
    for count, name in enumerate("ab", 1):
        project.add_caffe(name)
        project.poolbuild("build", "--junit", "results")
        assert ElementTree.parse(project.root / "results").getroot().get("tests") == str(count)
