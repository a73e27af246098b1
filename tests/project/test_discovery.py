from pathlib import Path

import pytest

from poolbuild.errors import UsageError
from poolbuild.project.discovery import Broken, Skipped, discover, select, unused_tables
from poolbuild.project.model import Model
from poolbuild.project.root import load_project
from poolbuild.readers.survey import identify
from tests.support.workspace import caffe_net

TRAINING_NET = """
layer { name: "data" type: "Data" top: "data" top: "label" include { phase: TRAIN }
        transform_param { crop_size: 8 } data_param { source: "db" batch_size: 4 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "data" bottom: "label" top: "loss" }
"""
MMDNN_JSON = '{"node": [{"name": "data", "op": "DataInput"}]}'
MMDNN_PB = b"\x0a\x1a\x0a\x04data\x12\x09DataInput\x22\x07\x0a\x05shape"
TENSORFLOW_PB = b"\x0a\x1c\x0a\x04data\x12\x0bPlaceholder\x2a\x07\x0a\x05shape"


def found(project):
    everything = discover(load_project(str(project.root)), lambda path: identify(Path(path)))
    return {each.name: each for each in everything}


def touch(project, *paths):
    for path in paths:
        project.write(path, caffe_net() if path.endswith(".prototxt") else "")


def test_names_mirror_paths(project):
    touch(project, "models/a b/сеть.v1.ONNX", "models/x.prototxt", "models/notes.txt")
    touch(
        project,
        "models/._x.onnx",
        "models/.git/y.onnx",
        "models/env/pyvenv.cfg",
        "models/env/z.onnx",
    )
    assert {name: model.format for name, model in found(project).items()} == {
        "a b/сеть.v1": "onnx",
        "x": "caffe",
    }


@pytest.mark.parametrize(
    ("beside", "setting", "chosen"),
    [
        (["net.caffemodel", "other.caffemodel"], "", "models/net.caffemodel"),
        (["only.CAFFEMODEL"], "", "models/only.CAFFEMODEL"),
        (["net.caffemodel"], "weights = 'w\\9000.caffemodel'", "w/9000.caffemodel"),
        (["a.caffemodel", "b.caffemodel"], "", None),
    ],
)
def test_caffe_weights(project, beside, setting, chosen):
    touch(project, "models/net.prototxt", *(f"models/{name}" for name in beside))
    project.configure(f"[models.net]\n{setting}")
    model = found(project)["net"]
    assert getattr(model.files.get("weights"), "label", None) == chosen
    assert model.weight_candidates == (() if chosen else tuple(f"models/{n}" for n in beside))


def test_a_folder_as_people_keep_it(project):
    touch(project, "models/deploy.prototxt", "models/ir.npy")
    project.write("models/solver.prototxt", 'net: "train_val.prototxt"\nbase_lr: 0.01\n')
    project.write("models/train_val.prototxt", TRAINING_NET)
    project.write("models/alone/train_val.prototxt", TRAINING_NET)
    project.write("models/deploy.json", '{"labels": ["cat"]}')
    project.write("models/frozen.pb", TENSORFLOW_PB)
    project.write("models/ir.json", MMDNN_JSON)
    project.write("models/ir.pb", MMDNN_PB)
    everything = found(project)
    assert {name: type(each) for name, each in everything.items()} == {
        "alone/train_val": Model,
        "deploy": Model,
        "frozen": Skipped,
        "ir": Model,
        "models/deploy.json": Skipped,
        "solver": Skipped,
        "train_val": Skipped,
    }
    assert all(each.reason for each in everything.values() if isinstance(each, Skipped))
    assert [file.label for file in everything["ir"].files.values()] == [
        "models/ir.pb",
        "models/ir.npy",
    ]


def test_two_sources_with_one_name_are_both_named(project):
    project.configure('sources = ["models", "more"]')
    touch(project, "models/net.onnx", "more/net.prototxt")
    clash = found(project)["net"]
    assert isinstance(clash, Broken)
    assert "models/net.onnx and more/net.prototxt" in str(clash.error)


def test_a_model_may_not_lie_among_the_pools_of_another(project):
    touch(project, "models/net.onnx", "models/net.pools/pool1.onnx")
    assert isinstance(found(project)["net.pools/pool1"], Broken)


def test_links_are_followed_and_loops_end(project):
    touch(project, "store/a.onnx", "models/sub/b.onnx", "build/made.onnx")
    for link, target in [
        ("models/linked", "../store"),
        ("models/file.onnx", "../store/a.onnx"),
        ("models/sub/loop", ".."),
        ("models/up", ".."),
        ("models/out", "../build"),
        ("models/self", "self"),
        ("store/back", "../models"),
    ]:
        (project.root / link).symlink_to(target)
    assert list(found(project)) == ["file", "linked/a", "sub/b"]


@pytest.mark.parametrize(
    "pattern",
    ["scratch/**", "scratch", "scratch/", "models/scratch/*", "**/old.onnx", "scratch/x/old"],
)
def test_exclude(project, pattern):
    touch(project, "models/scratch/x/old.onnx", "models/scratchy.onnx")
    project.configure(f'exclude = ["{pattern}"]')
    assert list(found(project)) == ["scratchy"]


def test_the_output_is_never_a_source(project):
    project.configure('sources = ["."]')
    touch(project, "net.onnx", "build/net.onnx")
    assert list(found(project)) == ["net"]


def test_selection_by_name_glob_or_path(project):
    touch(project, "models/vision/a.onnx", "models/vision/b.onnx", "models/c.onnx")
    everything = list(found(project).values())
    chosen = select(everything, ["vision/*", "models/vision/a.onnx"])
    assert [each.name for each in chosen] == ["vision/a", "vision/b"]
    with pytest.raises(UsageError, match="did you mean 'vision/a'"):
        select(everything, ["visoin/a"])


def test_a_table_that_matches_nothing_is_pointed_out(project):
    touch(project, "models/resnet.onnx")
    project.configure('[models.resnte]\n[models."res*"]')
    [warning] = unused_tables(load_project(str(project.root)), list(found(project).values()))
    assert warning == "poolbuild.toml: [models.\"resnte\"] matches no model; did you mean 'resnet'?"


@pytest.mark.parametrize(
    ("graph", "weights", "text"),
    [("prototxt", "caffemodel", caffe_net()), ("json", "npy", MMDNN_JSON)],
    ids=["caffe", "mmdnn"],
)
@pytest.mark.parametrize("settings", ["", 'exclude = ["cats"]'])
def test_no_graph_takes_the_weights_of_another(project, graph, weights, text, settings):
    project.configure(settings)
    project.write(f"models/cats.{weights}", "")
    for name in ("cats", "dogs"):
        project.write(f"models/{name}.{graph}", text)
    everything = found(project)
    assert "weights" not in everything["dogs"].files
    assert settings or everything["cats"].files["weights"].label == f"models/cats.{weights}"


def test_a_training_net_leaves_its_weights_to_the_deploy_net(project):
    touch(project, "models/deploy.prototxt", "models/net.caffemodel")
    project.write("models/net.prototxt", TRAINING_NET)
    assert found(project)["deploy"].files["weights"].label == "models/net.caffemodel"
