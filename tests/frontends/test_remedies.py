"""Doing just what an error says gets a model built."""

import random
import re
import shlex
import tomllib

import onnx
import pytest

from tests.support.caffe_nets import input_layer, layer
from tests.support.onnx_nets import Net

X = input_layer("x", 1, 2, 8, 8)


def error_of(project):
    [model] = project.build().models
    return model.error


def suggested_cut(project):
    found = re.search(r"outputs = \[.*\]", error_of(project))
    return found and tomllib.loads(found[0])["outputs"]


def built_outputs(project, cut):
    project.configure(f"models.net.outputs = {cut}")
    assert error_of(project) is None
    return [port["name"] for port in project.manifest("net")["outputs"]]


def save(project, model):
    model.opset_import.add(domain="acme", version=1)
    onnx.save(model, project.root / "models/net.onnx")


def test_a_cut_has_no_constant_no_state_and_no_skip_connection(project):
    net = Net()
    early = net.Relu(net.input((1, 4)))
    state = net.Transpose(net.input((1, 4), name="state"))
    scale = net.Cast(net.Shape(early), to=onnx.TensorProto.FLOAT)
    features = net.Sigmoid(early, outputs=["features"])
    y = net.Cell(features, state, scale, domain="acme")
    save(project, net.model(net.Cell(net.Add(y, early), net.Tanh(early), domain="acme")))
    assert suggested_cut(project) == ["features"]
    assert built_outputs(project, ["features"]) == ["features"]


def test_a_cut_has_every_head(project):
    net = Net()
    x = net.input((1, 4))
    heads = [net.Cell(net.Relu(x, outputs=["a"]), domain="acme"), net.Tanh(x, outputs=["c"])]
    # Here only the weights go through the unknown op.
    heads.append(net.Mul(net.Sigmoid(x, outputs=["b"]), net.Cell(net.noise(4), domain="acme")))
    save(project, net.model(*heads))
    assert suggested_cut(project) == ["a", "b", "c"]


def test_no_cut_is_offered_that_would_only_rearrange_an_input(project):
    net = Net()
    save(project, net.model(net.Cell(net.Transpose(net.input((1, 4))), domain="acme")))
    assert suggested_cut(project) is None


def test_a_cut_never_lies_inside_a_function(project):
    net, body = Net(), Net()
    y = net.Block(net.Relu(net.input((1, 4)), outputs=["features"]), domain="acme")
    body.Cell(body.Tanh("in"), domain="acme", outputs=["out"])
    model = net.model(y)
    model.functions.add(domain="acme", name="Block", input=["in"], output=["out"], node=body.nodes)
    save(project, model)
    assert built_outputs(project, suggested_cut(project)) == ["features"]


def test_every_cut_of_a_random_caffe_net_builds(project):
    chance, cuts = random.Random(0), 0
    for _ in range(40):
        text, names = X + layer("Sigmoid", "x", "t0"), ["t0"]
        for index in range(1, 7):
            kind = chance.choice(["Custom", "TanH", "ReLU", "Eltwise"]) if index != 5 else "Custom"
            bottoms = chance.choices(names[-3:], k=1 + (kind == "Eltwise"))
            is_in_place = kind != "Eltwise" and chance.random() < 0.4
            names.append(bottoms[0] if is_in_place else f"t{index}")
            text += layer(kind, " ".join(bottoms), names[-1], name=f"layer{index}")
        project.configure("")
        project.write("models/net.prototxt", text)
        if cut := suggested_cut(project):
            assert built_outputs(project, cut) == cut
            cuts += 1
    assert cuts > 20


@pytest.fixture
def troubled(project):
    """It has open sizes, and then an unknown op."""
    net = Net()
    x = net.input((1, 2, 4, 4), declared=[1, 2, None, None])
    save(project, net.model(net.Cell(net.Relu(x, outputs=["-it's a $name"]), domain="acme")))
    return project


def test_settings_can_be_pasted_one_after_another(troubled):
    settings = ""
    for _ in range(2):
        settings += re.split(r"add to .*:\n", error_of(troubled))[1] + "\n"
        troubled.configure(settings)
    assert error_of(troubled) is None


def test_convert_is_given_flags_that_a_shell_can_take(troubled):
    command = ["convert", "models/net.onnx", "-o", "net.mnn"]
    for _ in range(2):
        remedy = troubled.poolbuild(*command, status=1).stderr.splitlines()[-1]
        command += shlex.split(remedy[remedy.index(" --") :])
    troubled.poolbuild(*command)


def test_convert_is_given_the_flag_for_weights(project):
    project.write("models/net.prototxt", X + layer("PReLU", "x", "y"))
    for name in ("a b", "c"):
        project.write(f"models/{name}.caffemodel", "")
    shown = project.poolbuild("convert", "models/net.prototxt", "-o", "net.mnn", status=1).stderr
    assert shown.endswith("pass --weights 'models/a b.caffemodel'\n")


@pytest.mark.parametrize("setting", ["outputs", "keep-fp32"])
def test_a_name_that_fits_nothing_gets_examples_that_do(project, setting):
    project.write("models/net.prototxt", X + layer("TanH", "x", "y"))
    project.configure(f'{setting} = ["qqq"]')
    example = re.search(r"such as ('\w+')", error_of(project))[1]
    project.configure(f"{setting} = [{example}]")
    assert error_of(project) is None
