"""No link or setting of a project puts a file from elsewhere on the machine into an artifact."""

import json
import os
import sys
from contextlib import closing

import pytest

from poolbuild import ModelError, UsageError, convert_model, inspect_model, watch_models
from tests.release.record import pets
from tests.support.workspace import files_under, onnx_net

pytestmark = pytest.mark.usefixtures("warm_workers")

GRAPH, DATA = onnx_net(external="data/net.bin")
REFUSAL = "no file of the project"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
    return path


@pytest.fixture
def project(project):
    project.configure('targets = ["onnx"]\n')
    return project


@pytest.fixture
def graph(project):
    return project.write("models/net.onnx", GRAPH)


@pytest.fixture
def data(project):
    """Where the graph says that its data is."""
    return project.root / "models/data/net.bin"


@pytest.fixture
def private(tmp_path):
    # Its folder's name begins with the project's.
    return write(tmp_path / "project-private/net.bin", DATA)


def is_refused(project):
    [model] = project.build().models
    assert model.ok == (DATA in project.outputs().get("net.onnx", b""))
    return not model.ok and REFUSAL in model.error


@pytest.mark.parametrize("way", ["file", "folder", "chain", "folder in the project"])
def test_data_that_leads_out_is_refused_and_goes_nowhere(
    project, graph, data, private, tmp_path, monkeypatch, way
):
    if way == "file":
        link(data, private)
    elif way == "folder":
        link(data.parent, private.parent)
    elif way == "chain":
        link(data, link(project.root / "store/net.bin", private))
    else:
        link(data, link(project.root / "store", private.parent) / "net.bin")
    monkeypatch.setenv("POOLBUILD_REMOTE_CACHE", str(tmp_path / "shared"))
    [model] = project.build().models
    assert not model.ok and model.error.startswith("models/data/net.bin: ")
    assert str(private) in model.error and "POOLBUILD_TRUSTED_FOLDERS" in model.error
    assert project.executor.jobs == []
    assert [files_under(x) for x in (project.output, project.cache, tmp_path / "shared")] == [
        {}
    ] * 3


def test_a_link_is_refused_even_if_its_bytes_were_built_before(project, graph, data, private):
    write(data, DATA)
    assert project.build().ok
    data.unlink()
    link(data, private)
    assert not project.build().ok


def test_gits_own_files_are_not_the_projects(project, graph, data):
    link(data, project.write(".git/config", DATA))
    assert is_refused(project)


@pytest.mark.parametrize("store", [".git/annex/objects", ".dvc/cache", "blobs"])
def test_a_link_does_not_make_a_folder_a_store(project, graph, data, tmp_path, store):
    write(tmp_path / "private/ab/cd", DATA)
    link(data, link(project.root / store, tmp_path / "private") / "ab/cd")
    assert is_refused(project)


def test_a_store_that_serves_another_folder_is_out_of_reach(project, graph, data, tmp_path):
    link(data, write(tmp_path / "photos/.git/annex/objects/Xx/Yy/KEY/KEY", DATA))
    assert is_refused(project)


def test_a_project_that_is_the_home_folder(project, graph, data, monkeypatch):
    monkeypatch.setenv("HOME", str(project.root))
    link(data, project.write(".keys/mine", DATA))
    assert is_refused(project)
    data.unlink()
    link(data, project.write("weights/net.bin", DATA))
    assert project.build().ok
    assert REFUSAL in convert_model(graph, project.root / "net.mnn").error


def test_a_graph_in_the_home_folder_reads_nothing_hidden(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(tmp_path / ".keys/mine", DATA)
    graph = write(tmp_path / "net.onnx", onnx_net(external=".keys/mine")[0])
    assert REFUSAL in convert_model(graph, tmp_path / "net.mnn").error


@pytest.mark.parametrize(
    ("stored_graph", "stored_data"),
    [
        (None, "project/weights/net.bin"),
        ("disk/net.onnx", "disk/deep/net.bin"),
        ("hub/models--a--b/blobs/0a", "hub/models--a--b/blobs/1b"),
        ("hub/models--a--b/blobs/0a", "hub/blobs/1b/1b2c"),
        ("hub/blobs/0a/0a1b", "hub/blobs/1b/1b2c"),
        (None, "project/.git/annex/objects/Xx/Yy/KEY/KEY"),
        (None, ".git/annex/objects/Xx/Yy/KEY/KEY"),
        (None, ".git/modules/project/annex/objects/Xx/Yy/KEY/KEY"),
        ("other/.git/annex/objects/Aa/Bb/ONE/ONE", "other/.git/annex/objects/Xx/Yy/KEY/KEY"),
        (None, ".dvc/cache/files/md5/1b/2c"),
        (None, ".dvc/cache/1b/2c"),
        ("shared/files/md5/0a/1b", "shared/files/md5/1b/2c"),
    ],
)
def test_the_usual_stores_need_no_setting(
    project, graph, data, tmp_path, stored_graph, stored_data
):
    if stored_graph:
        graph.unlink()
        link(graph, write(tmp_path / stored_graph, GRAPH))
    link(data, write(tmp_path / stored_data, DATA))
    assert project.build().ok and DATA in project.outputs()["net.onnx"]
    assert convert_model(graph, tmp_path / "net.mnn").ok


def test_a_linked_source_folder_keeps_its_data(project, tmp_path):
    write(tmp_path / "disk/net.onnx", GRAPH)
    write(tmp_path / "disk/data/net.bin", DATA)
    link(project.root / "models/disk", tmp_path / "disk")
    assert project.build().ok and DATA in project.outputs()["disk/net.onnx"]


def test_only_the_environment_widens_the_reach(project, graph, data, private, monkeypatch):
    link(data, private)
    project.configure(f'targets = ["onnx"]\nsources = ["models", "{private.parent}"]\n')
    assert is_refused(project)
    monkeypatch.setenv("POOLBUILD_TRUSTED_FOLDERS", "../project-private")
    with pytest.raises(UsageError, match="not an absolute path"):
        project.build()
    monkeypatch.setenv("POOLBUILD_TRUSTED_FOLDERS", f"/nowhere:{private.parent}")
    assert project.build().ok and DATA in project.outputs()["net.onnx"]


def test_a_single_file_gets_no_reach_from_the_current_folder(tmp_path, private, monkeypatch):
    graph = write(tmp_path / "download/net.onnx", GRAPH)
    link(tmp_path / "download/data/net.bin", private)
    monkeypatch.chdir(tmp_path)
    result = convert_model("download/net.onnx", "net.mnn", depfile="net.d")
    assert not result.ok and REFUSAL in result.error
    assert not (tmp_path / "net.mnn").exists()
    with pytest.raises(ModelError, match=REFUSAL):
        inspect_model(graph)


def test_a_watcher_sees_the_link_replaced(project, graph, data, private):
    link(data, private)
    with closing(watch_models(root=project.root)) as builds:
        assert not next(builds).ok
        os.replace(project.write("copy", DATA), data)
        assert next(builds).ok


@pytest.mark.parametrize("links_graph_too", [False, True])
def test_an_export_that_writes_a_link(project, private, links_graph_too):
    stored = write(private.with_name("net.onnx"), GRAPH)
    project.write(
        "export.py",
        f"import os, shutil, sys\n{'os.symlink' if links_graph_too else 'shutil.copy'}"
        f"({str(stored)!r}, sys.argv[1])\n"
        f"os.symlink({str(private.parent)!r}, os.path.dirname(sys.argv[1]) + '/data')\n",
    )
    run = json.dumps([sys.executable, "export.py", "{output}"])
    project.configure(f'targets = ["onnx"]\n[exports.net]\nrun = {run}\n')
    assert is_refused(project) != links_graph_too
    assert (DATA in files_under(project.cache).values()) == links_graph_too


@pytest.mark.parametrize("labels", ["labels.txt", "../private.txt"])
@pytest.mark.parametrize("table", ["", "[for.tflite]\n"])
def test_labels_from_elsewhere_are_refused(project, tmp_path, labels, table):
    project.write("models/pets.onnx", pets())
    link(project.root / "labels.txt", write(tmp_path / "private.txt", b"login\npassword\n"))
    project.configure(f'targets = ["tflite"]\n{table}labels = "{labels}"\n')
    result = project.build()
    assert not result.ok and REFUSAL in result.models[0].error and project.outputs() == {}
    (tmp_path / ".git").mkdir()
    assert project.build().ok and b"password" in project.outputs()["pets.tflite"]


def test_convert_takes_the_labels_that_are_typed_but_not_a_link_from_there(tmp_path):
    graph = write(tmp_path / "download/pets.onnx", pets())
    typed = write(tmp_path / "mine/labels.txt", b"cat\ndog\n")
    linked = link(tmp_path / "download/labels.txt", typed)
    assert convert_model(graph, tmp_path / "a.tflite", settings={"labels": str(typed)}).ok
    assert not convert_model(graph, tmp_path / "b.tflite", settings={"labels": str(linked)}).ok
