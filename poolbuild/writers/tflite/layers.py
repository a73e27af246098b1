"""Emitters of the ops that have weights or windows. Those on images get them channels-last."""

from __future__ import annotations

import numpy as np

from poolbuild.encoding import flatbuffer as fb
from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Node
from poolbuild.ir.sizes import fixed
from poolbuild.ir.windows import Window
from poolbuild.passes.capabilities import PoolForms
from poolbuild.writers.tflite.schema import SAME, VALID
from poolbuild.writers.tflite.subgraph import DTYPES, Subgraph
from poolbuild.writers.tflite.tables import LITERT, ONERT, both_emit, fits
from poolbuild.writers.tflite.weights import weights_of

POOLS = PoolForms(spatial_ranks=(2,), explicit_pads=False, padded_divisor="none")
# Kernels keep strides, dilations and pads in 16 bits, and onert lets them wrap around.
_LARGEST_STEP = 2**15 - 1
# The ops that these formats have in NHWC alone.
CHANNELS_LAST = (
    ops.Conv,
    ops.ConvTranspose,
    ops.DepthToSpace,
    ops.Lrn,
    ops.Pool,
    ops.PRelu,
    ops.Resize,
)


def _window_options(windows: tuple[Window, ...]) -> fb.Table:
    """Padding and strides, with which the options of pools and convolutions begin."""
    height, width = windows
    padding = SAME if height.is_padded or width.is_padded else VALID
    return {0: fb.i8(padding), 1: fb.i32(width.stride), 2: fb.i32(height.stride)}


def _bias(graph: Subgraph, node: Node) -> int:
    if len(node.inputs) > 2:
        return graph[node.inputs[2]]
    return graph.literal(np.zeros(fixed(node.shape[-1])), "float32")


@both_emit(ops.Pool, ("max_pool", "average_pool"))
def pool(graph: Subgraph, node: Node, op: ops.Pool) -> None:
    height, width = op.windows
    options = _window_options(op.windows)
    options |= {3: fb.i32(width.kernel), 4: fb.i32(height.kernel), 5: graph.activation(node)}
    graph.emit(f"{op.name.upper()}_2D", node, options=options)


def _is_2d(node: Node, op: ops.Conv) -> bool:
    steps = (n for w in op.windows for n in (w.stride, w.dilation, fixed(w.pad_begin)))
    return len(op.windows) == 2 and POOLS.says_pads(op.windows) and max(steps) <= _LARGEST_STEP


def _is_depthwise(node: Node, op: ops.Conv) -> bool:
    return _is_2d(node, op) and op.groups > 1 and node.inputs[1].shape[1] == 1


@both_emit(ops.Conv, when=_is_depthwise)
def depthwise_conv(graph: Subgraph, node: Node, op: ops.Conv) -> None:
    height, width = op.windows
    weights = weights_of(graph, node, 1, (1, 2, 3, 0), outputs_axis=3)
    inputs = graph[node.inputs[0]], weights, _bias(graph, node)
    options = _window_options(op.windows) | {
        3: fb.i32(fixed(node.shape[-1]) // op.groups),
        4: graph.activation(node),
        5: fb.i32(width.dilation),
        6: fb.i32(height.dilation),
    }
    version = 2 if max(height.dilation, width.dilation) > 1 else 1
    graph.add("DEPTHWISE_CONV_2D", inputs, graph.result(node), options, version)


@LITERT.emits(ops.Conv, when=_is_2d)
# onert takes groups without complaint, and gives wrong values.
@ONERT.emits(ops.Conv, when=lambda node, op: _is_2d(node, op) and op.groups == 1)
def conv(graph: Subgraph, node: Node, op: ops.Conv) -> None:
    height, width = op.windows
    inputs = graph[node.inputs[0]], weights_of(graph, node, 1, (0, 2, 3, 1)), _bias(graph, node)
    options = _window_options(op.windows)
    options |= {3: graph.activation(node), 4: fb.i32(width.dilation), 5: fb.i32(height.dilation)}
    graph.add("CONV_2D", inputs, graph.result(node), options, 6 if op.groups > 1 else 1)


def _transposed_padding(node: Node, op: ops.ConvTranspose) -> int | None:
    if len(op.strides) != 2 or op.groups > 1 or max(op.dilations) > 1:
        return None
    if not any(op.pads_begin + op.pads_end):
        return VALID
    spare = [fixed(k) - s for k, s in zip(node.inputs[1].shape[2:], op.strides, strict=True)]
    same = tuple(n // 2 for n in spare), tuple(n - n // 2 for n in spare)
    return SAME if min(spare) >= 0 and (op.pads_begin, op.pads_end) == same else None


@LITERT.emits(ops.ConvTranspose, when=lambda node, op: _transposed_padding(node, op) is not None)
def transposed_conv(graph: Subgraph, node: Node, op: ops.ConvTranspose) -> None:
    weights = weights_of(graph, node, 1, (1, 2, 3, 0))
    inputs = graph.literal(node.shape), weights, graph[node.inputs[0]], _bias(graph, node)
    options: fb.Table = {
        0: fb.i8(_transposed_padding(node, op)),
        1: fb.i32(op.strides[1]),
        2: fb.i32(op.strides[0]),
        3: graph.activation(node),
    }
    version = 4 if node in graph.activations else 3
    graph.add("TRANSPOSE_CONV", inputs, graph.result(node), options, version)


@both_emit(ops.Linear)
def linear(graph: Subgraph, node: Node, op: ops.Linear) -> None:
    inputs = graph[node.inputs[0]], weights_of(graph, node, 1), _bias(graph, node)
    graph.add("FULLY_CONNECTED", inputs, graph.result(node), {0: graph.activation(node)})


@LITERT.emits(ops.MatMul, when=fits)
def matmul(graph: Subgraph, node: Node, op: ops.MatMul) -> None:
    inputs = weights_of(graph, node, 0), weights_of(graph, node, 1)
    graph.add("BATCH_MATMUL", inputs, graph.result(node), {})


@ONERT.emits(ops.MatMul, when=fits)
def matmul_of_computed_tensors(graph: Subgraph, node: Node, op: ops.MatMul) -> None:
    """onert refuses a constant here, and takes a copy of one."""
    inputs = [
        graph.reshape(graph[x], x.shape, graph.inner("copy", x.shape, "float32"))
        if x.is_constant
        else graph[x]
        for x in node.inputs
    ]
    graph.add("BATCH_MATMUL", inputs, graph.result(node), {})


@LITERT.emits(ops.PRelu, when=fits)
def prelu(graph: Subgraph, node: Node, op: ops.PRelu) -> None:
    x, slopes = node.inputs
    if slopes.is_constant:
        # The shape that the GPU delegate asks for.
        slopes = compose.with_rank(slopes, node.rank - 1)
    graph.add("PRELU", (graph[x], graph[slopes]), graph.result(node))


@LITERT.emits(ops.Lrn, when=lambda node, op: node.rank == 4 and op.size % 2)
def lrn(graph: Subgraph, node: Node, op: ops.Lrn) -> None:
    options: fb.Table = {
        0: fb.i32(op.size // 2),
        1: fb.f32(op.bias),
        2: fb.f32(op.alpha / op.size),
        3: fb.f32(op.beta),
    }
    graph.emit("LOCAL_RESPONSE_NORMALIZATION", node, options=options)


@both_emit(ops.DepthToSpace, when=lambda node, op: op.block > 1)
def depth_to_space(graph: Subgraph, node: Node, op: ops.DepthToSpace) -> None:
    (x,) = node.inputs
    source, depth = graph[x], fixed(node.shape[-1])
    if op.mode == "CRD" and depth > 1:
        order = np.arange(fixed(x.shape[-1])).reshape(depth, -1).T.reshape(-1)
        reordered = graph.inner("reordered", x.shape, DTYPES[x.kind])
        source = graph.add("GATHER", (source, graph.literal(order)), reordered, {0: fb.i32(3)})
    graph.add("DEPTH_TO_SPACE", (source,), graph.result(node), {0: fb.i32(op.block)})


def _form(node: Node, op: ops.Resize) -> str | None:
    shape = node.inputs[0].shape
    is_turned = isinstance(node.op, ops.ChannelsLast)
    return op.common_form((shape[0], shape[3], *shape[1:3]) if is_turned else shape)


@LITERT.emits(ops.Resize, when=lambda node, op: op.mode == "nearest" and _form(node, op))
def repeat(graph: Subgraph, node: Node, op: ops.Resize) -> None:
    # Sampling at the centres of cells keeps a rounded scale from picking the neighbour.
    options: fb.Table = {1: fb.boolean(True)}
    sizes = graph.literal(node.shape[1:3])
    graph.emit("RESIZE_NEAREST_NEIGHBOR", node, sizes, options=options, version=3)


@both_emit(ops.Resize, when=lambda node, op: op.mode == "linear" and _form(node, op))
def bilinear(graph: Subgraph, node: Node, op: ops.Resize) -> None:
    form = _form(node, op)
    is_centred = form == "half_pixel"
    options: fb.Table = {2: fb.boolean(form == "align_corners"), 3: fb.boolean(is_centred)}
    sizes = graph.literal(node.shape[1:3])
    graph.emit("RESIZE_BILINEAR", node, sizes, options=options, version=3 if is_centred else 1)
