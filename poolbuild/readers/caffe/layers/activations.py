"""Layers that map each element on its own."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from poolbuild.errors import ModelError, UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.readers.caffe.fields import UNUSED, flag, real
from poolbuild.readers.caffe.layers.rule import Call, Rule

_NATURAL_BASE = -1
_AFFINE = {"scale": real(1), "shift": real(0)}
_ENGINE = {"engine": UNUSED}


def _unary(function: str) -> Callable[[Call], Node]:
    return lambda call: compose.unary(function, call.x)


def _affine(x: Node, scale: float, shift: float = 0) -> Node:
    with np.errstate(over="ignore"):
        x = x if scale == 1 else x * scale
        return x if shift == 0 else x + shift


def _relu(call: Call) -> Node:
    slope = call.params["negative_slope"]
    return apply(ops.LeakyRelu(slope), call.x) if slope else compose.unary("relu", call.x)


def _relu6(call: Call) -> Node:
    if call.params["negative_slope"]:
        return compose.binary("min", _relu(call), 6)
    return compose.clip(call.x, 0, 6)


def _prelu(call: Call) -> Node:
    is_shared = call.params["channel_shared"]
    if is_shared:
        call.step.distrust_runtime("OpenCV can't read a shared slope")
    (slopes,) = call.blobs(() if is_shared else call.channels())
    return apply(ops.PRelu(), call.x, compose.expand(slopes, call.channels()))


def _clip(call: Call) -> Node:
    low, high = call.params["min"], call.params["max"]
    if low is None or high is None or low > high:
        raise ModelError("it needs a min and a max that is no less", "give both in clip_param")
    return compose.clip(call.x, low, high)


def _power(call: Call) -> Node:
    power = call.params["power"]
    if power == 0:
        return call.x * 0 + 1
    base = _affine(call.x, call.params["scale"], call.params["shift"])
    if power in (1, 2):
        return base if power == 1 else base * base
    return compose.binary("pow", base, power)


def _log_of_base(call: Call) -> float:
    base = call.params["base"]
    if base == _NATURAL_BASE:
        return 1
    if base <= 0 or base == 1:
        raise ModelError(f"the base is {base}", "give a positive base other than 1, or -1 for e")
    return math.log(base)


def _exp(call: Call) -> Node:
    rate = _log_of_base(call)
    exponent = _affine(call.x, rate * call.params["scale"], rate * call.params["shift"])
    return compose.unary("exp", exponent)


def _log(call: Call) -> Node:
    argument = _affine(call.x, call.params["scale"], call.params["shift"])
    return _affine(compose.unary("log", argument), 1 / _log_of_base(call))


def _swish(call: Call) -> Node:
    return call.x * compose.unary("sigmoid", _affine(call.x, call.params["beta"]))


def _dropout(call: Call) -> Node:
    if call.params["sample_weights_test"] or call.spec.common["phase"] == "TRAIN":
        raise UnsupportedError(
            "it drops values at random even in the TEST net",
            "remove its sample_weights_test or its phase, to get the mean prediction",
        )
    if call.params["scale_train"]:
        return call.x
    call.step.distrust_runtime("OpenCV scales by the wrong factor without scale_train")
    return _affine(call.x, 1 - call.params["dropout_ratio"])


RULES = {
    "AbsVal": Rule(_unary("abs")),
    "BNLL": Rule(_unary("softplus")),
    "Clip": Rule(_clip, "clip_param", {"min": real(), "max": real()}, in_opencv=False),
    "Dropout": Rule(
        _dropout,
        "dropout_param",
        {
            "dropout_ratio": real(0.5),
            "scale_train": flag(True),
            "sample_weights_test": flag(False),
            **_ENGINE,
        },
    ),
    "ELU": Rule(
        lambda call: apply(ops.Elu(call.params["alpha"]), call.x), "elu_param", {"alpha": real(1)}
    ),
    "Exp": Rule(_exp, "exp_param", {"base": real(_NATURAL_BASE), **_AFFINE}),
    "Log": Rule(_log, "log_param", {"base": real(_NATURAL_BASE), **_AFFINE}, in_opencv=False),
    "Mish": Rule(_unary("mish")),
    "PReLU": Rule(_prelu, "prelu_param", {"channel_shared": flag(False), "filler": UNUSED}),
    "Power": Rule(_power, "power_param", {"power": real(1), **_AFFINE}),
    "ReLU": Rule(_relu, "relu_param", {"negative_slope": real(0), **_ENGINE}),
    "ReLU6": Rule(_relu6, "relu6_param", {"negative_slope": real(0), **_ENGINE}, in_opencv=False),
    "Sigmoid": Rule(_unary("sigmoid"), "sigmoid_param", _ENGINE),
    "Swish": Rule(_swish, "swish_param", {"beta": real(1)}, in_opencv=False),
    "TanH": Rule(_unary("tanh"), "tanh_param", _ENGINE),
    "Threshold": Rule(
        lambda call: compose.holds("greater", call.x, call.params["threshold"]),
        "threshold_param",
        {"threshold": real(0)},
        in_opencv=False,
    ),
}
