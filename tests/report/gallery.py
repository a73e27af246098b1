"""A project with a pool of every kind."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

HOSTILE = "<img src=x onerror=alert(1)></td></svg><script>alert(2)</script>&amp;"


def _model(nodes, inputs, initializers=()):
    ports = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in inputs.items()
    ]
    outputs = [
        helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, None) for node in nodes
    ]
    graph = helper.make_graph(nodes, "net", ports, outputs, list(initializers))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    return model.SerializeToString()


def _node(op, name, inputs=("x",), more_outputs=(), **attributes):
    return helper.make_node(op, inputs, [name, *more_outputs], name, **attributes)


def add_gallery(project):
    square = {"kernel_shape": [3, 3], "strides": [2, 2]}
    halving = {"kernel_shape": [2, 2], "strides": [2, 2]}
    planes = [
        _node("MaxPool", "rounds_up", **square, ceil_mode=1),
        _node("AveragePool", "padded", **square, pads=[1, 1, 1, 1]),
        _node("MaxPool", "dilated", kernel_shape=[3, 2], dilations=[2, 3], strides=[3, 1]),
        _node("MaxPool", "crowded", kernel_shape=[13, 13], pads=[6, 6, 6, 6]),
        _node("GlobalAveragePool", "global"),
    ]
    others = [
        _node("MaxPool", "down", more_outputs=["indices"], **halving),
        _node("MaxUnpool", "up", ["down", "indices"], **halving),
        _node("RoiAlign", "regions", ["x", "boxes", "images"], output_height=3, output_width=4),
    ]
    images = numpy_helper.from_array(np.zeros(2, np.int64), "images")
    line = _node("AveragePool", "line", kernel_shape=[3], strides=[3], pads=[1, 0], ceil_mode=1)
    volume = _node("MaxPool", "volume", kernel_shape=[1, 3, 3], strides=[2, 2, 2])
    for name, content in {
        "planes": _model(planes, {"x": [1, 2, 112, 112]}),
        "line": _model([line], {"x": [1, 2, 10]}),
        "volume": _model([volume], {"x": [1, 2, 8, 40, 40]}),
        "flexible": _model([planes[0], planes[-1]], {"x": [1, 2, "h", "w"]}),
        "others": _model(others, {"x": [1, 2, 8, 8], "boxes": [2, 4]}, [images]),
        "broken": b"",
    }.items():
        project.write(f"models/{name}.onnx", content)
    project.add_caffe('"><b id=injected>', 2, names=(HOSTILE,))
    project.write("models/solver.prototxt", "base_lr: 0.1")
    project.configure(
        'targets = ["mlpackage", "onnx"]\n[models.others]\ntargets = ["onnx"]\n'
        '[models.flexible]\ninput-shapes = { x = [1, 2, "32..512", "32..512"] }'
    )
