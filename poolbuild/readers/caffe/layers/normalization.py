"""Layers that normalise."""

from __future__ import annotations

import numpy as np

from poolbuild.errors import ModelError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply, constant
from poolbuild.ir.windows import slide
from poolbuild.readers.caffe.fields import FILLER, UNUSED, choice, flag, integer, natural, real
from poolbuild.readers.caffe.layers.rule import Call, Rule

_PSPNET_BN = {"slope_filler": FILLER, "momentum": real(), "eps": real(1e-5), "frozen": flag(False)}
_SEGNET_BN = {
    "scale_filler": FILLER,
    "shift_filler": FILLER,
    "bn_mode": choice("LEARN", "INFERENCE"),
}
_SEGNET_EPSILON = 1e-9


def _by_batch_statistics(call: Call, epsilon: float, remedy: str) -> Node:
    call.step.warn(
        f"it normalises by each batch's own statistics, as in training; {remedy} for stored ones"
    )
    call.step.distrust_runtime("OpenCV has no batch statistics")
    return apply(ops.Standardize((0, *range(2, call.x.rank)), epsilon), call.x)


def _batch_norm(call: Call) -> Node:
    channels, epsilon = call.channels(), call.params["eps"]
    if not call.params.written.get("use_global_stats", call.spec.common["phase"] == "TEST"):
        return _by_batch_statistics(call, epsilon, "set use_global_stats: true")
    # The statistics are running sums, and the third blob is the sum of their weights.
    *sums, total = call.blobs(channels, channels, (1,))
    with np.errstate(all="ignore"):
        factor = np.float32(1) / total.value if total.value[0] else total.value
    mean, variance = (constant(blob.weights.array, factor) for blob in sums)
    ones, zeros = (compose.expand(compose.floats(value), channels) for value in (1, 0))
    return apply(ops.BatchNorm(epsilon), call.x, ones, zeros, mean, variance)


def _is_segnet_bn(call: Call) -> bool:
    """Two forks have a layer called BN. Their fields tell them apart, or else their blobs do."""
    segnet, pspnet = ([n for n in names if n in call.params] for names in (_SEGNET_BN, _PSPNET_BN))
    if segnet and pspnet:
        raise ModelError(
            f"{segnet[0]} belongs to SegNet's BN, and {pspnet[0]} to PSPNet's",
            "keep the fields of the fork that trained the net",
        )
    return bool(segnet) if segnet or pspnet else len(call.weights.peek(call.spec)) == 2


def _fork_batch_norm(call: Call) -> Node:
    channels = call.channels()
    if _is_segnet_bn(call):
        x = call.x
        if call.params["bn_mode"] == "LEARN":
            x = _by_batch_statistics(
                call, _SEGNET_EPSILON, "use SegNet's inference net and weights"
            )
        return apply(ops.ScaleShift(), x, *call.blobs(channels, channels))
    scale, shift, mean, variance = call.blobs(*[channels] * 4)
    if call.spec.common["phase"] == "TRAIN" and not call.params["frozen"]:
        x = _by_batch_statistics(call, call.params["eps"], "set frozen: true")
        return apply(ops.ScaleShift(), x, scale, shift)
    return apply(ops.BatchNorm(call.params["eps"]), call.x, scale, shift, mean, variance)


def _lrn(call: Call) -> Node:
    x, size = call.image(), call.params.positive("local_size")
    alpha, beta, bias = (call.params[name] for name in ("alpha", "beta", "k"))
    if size % 2 == 0:
        raise ModelError(f"local_size is {size}", "give an odd local_size")
    if call.params["norm_region"] == "ACROSS_CHANNELS":
        if bias != 1 or "alpha" not in call.params:
            call.step.distrust_runtime("OpenCV ignores k, and has another default for alpha")
        return apply(ops.Lrn(size, alpha, beta, bias), x)
    call.step.distrust_runtime("OpenCV's LRN differs from Caffe's WITHIN_CHANNEL")
    if bias != 1:
        call.step.warn("k has no effect WITHIN_CHANNEL, as in Caffe")
    windows = tuple(slide(n, size, pads=(size // 2, size // 2)) for n in x.shape[2:])
    mean_square = apply(ops.Pool("average", windows, "padded"), x * x)
    return compose.precise(x * (mean_square * alpha + 1) ** -beta, x)


def _mvn(call: Call) -> Node:
    x = call.x
    axes = range(1 if call.params["across_channels"] else 2, x.rank)
    centred = x - compose.reduce("mean", x, axes)
    if not call.params["normalize_variance"]:
        return centred
    # Unlike every other normalisation, this one adds epsilon after the root.
    deviation = compose.unary("sqrt", compose.reduce("mean", centred * centred, axes))
    return compose.precise(centred / (deviation + call.params["eps"]), x)


def _normalize(call: Call) -> Node:
    x, channels = call.x, call.channels()
    axes = range(1, x.rank if call.params["across_spatial"] else 2)
    if call.params["across_spatial"] or call.params["channel_shared"]:
        call.step.distrust_runtime(
            "OpenCV has Normalize only per position, with a scale per channel"
        )
    (scale,) = call.blobs(() if call.params["channel_shared"] else channels)
    length = compose.unary("sqrt", compose.reduce("sum", x * x, axes) + call.params["eps"])
    return compose.precise(x / length, x) * compose.on_channels(scale, x.rank)


RULES = {
    "BN": Rule(
        _fork_batch_norm,
        "bn_param",
        {**_PSPNET_BN, **_SEGNET_BN, "bias_filler": UNUSED, "engine": UNUSED},
        in_opencv=False,
    ),
    "BatchNorm": Rule(
        _batch_norm,
        "batch_norm_param",
        {
            "use_global_stats": flag(),
            "eps": real(1e-5),
            "moving_average_fraction": UNUSED,
            "engine": UNUSED,
        },
    ),
    "LRN": Rule(
        _lrn,
        "lrn_param",
        {
            "local_size": natural(5),
            "alpha": real(1),
            "beta": real(0.75),
            "k": real(1),
            "norm_region": choice("ACROSS_CHANNELS", "WITHIN_CHANNEL"),
            "engine": UNUSED,
        },
    ),
    "MVN": Rule(
        _mvn,
        "mvn_param",
        {"normalize_variance": flag(True), "across_channels": flag(False), "eps": real(1e-9)},
        in_opencv=False,
    ),
    "Normalize": Rule(
        _normalize,
        "norm_param",
        {
            "across_spatial": flag(True),
            "channel_shared": flag(True),
            "eps": real(1e-10),
            "scale_filler": UNUSED,
        },
    ),
    "Softmax": Rule(
        lambda call: apply(ops.Softmax(call.axis()), call.x),
        "softmax_param",
        {"axis": integer(1), "engine": UNUSED},
    ),
}
