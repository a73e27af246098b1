"""ONNX's own node tests."""

import functools
import warnings
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from poolbuild.readers.onnx.ops import every_op

# By op, the inputs that decide a shape. The cases feed them at run time; real models don't.
_SHAPING_INPUTS = {
    **dict.fromkeys(
        ("Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "Split", "Upsample"), (1,)
    ),
    **dict.fromkeys((op for op in every_op() if op.startswith("Reduce")), (1,)),
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow"), (0,)),
    "AffineGrid": (1,),
    "CenterCropPad": (1,),
    "Col2Im": (1, 2),
    "ConstantOfShape": (0,),
    "DFT": (1, 2),
    "MelWeightMatrix": (0, 1, 2, 3, 4),
    "NonMaxSuppression": (2, 3, 4),
    "OneHot": (1,),
    "STFT": (1, 3),
    "TopK": (1,),
    "CumProd": (1,),
    "CumSum": (1,),
    "Dropout": (1, 2),
    "MaxUnpool": (2,),
    "Pad": (1, 2, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "ScatterElements": (1,),
    "ScatterND": (1,),
    "Slice": (1, 2, 3, 4),
}
# Their cases hold the draws of one generator.
_RANDOM = ("Bernoulli", "Multinomial", "Random")


class Case(NamedTuple):
    name: str
    op: str
    model: onnx.ModelProto
    inputs: dict
    outputs: dict


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


@functools.cache
def official_cases():
    """The one-node cases of every op that we read, with shaping inputs made constant."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        collected = collect_testcases(None)
    cases = []
    for case in collected:
        graph = case.model.graph
        if (
            len(graph.node) != 1
            or graph.node[0].op_type not in every_op()
            or graph.node[0].op_type.startswith(_RANDOM)
            or "_expanded" in case.name
        ):
            continue
        node, (given, expected) = graph.node[0], case.data_sets[0]
        inputs = {v.name: _array(x) for v, x in zip(graph.input, given, strict=True)}
        if any(not isinstance(x, list) and np.size(x) == 0 for x in inputs.values()):
            # A declared size of 0 is read as an open one, which is what exporters mean by it.
            continue
        for position in _SHAPING_INPUTS.get(node.op_type, ()):
            for name in filter(None, node.input[position : position + 1]):
                graph.initializer.append(
                    numpy_helper.from_array(np.asarray(inputs.pop(name)), name)
                )
        outputs = {v.name: _array(x) for v, x in zip(graph.output, expected, strict=True)}
        cases.append(Case(case.name, node.op_type, case.model, inputs, outputs))
    return cases
