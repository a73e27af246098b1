"""Ops that move, pick or make values."""

import numpy as np

from tests.support.tflite_nets import table
from tests.tflite.forms import Judging, form
from tests.tflite.layer_forms import BYTES, FLAG, GRIDS, NEARLY, OTHER_GRIDS, image

_TYPES = ("float32", "int8")


@form(dtype=_TYPES)
def reshaping(net, dtype):
    x = image(net, dtype, (1, 4, 1, 6))
    return [
        net.op("RESHAPE", x, [-1, 3]),
        net.op("RESHAPE", x, options=table("ReshapeOptions", new_shape=[2, -1, 2])),
        *(
            net.op("SQUEEZE", x, options=table("SqueezeOptions", squeeze_dims=axes))
            for axes in ([], [-2])
        ),
        net.op("EXPAND_DIMS", x, [-1]),
        net.op("TRANSPOSE", x, [3, 0, -2, 1]),
        net.op("TILE", x, [2, 1, 3, 1]),
        net.op("BROADCAST_TO", x, [2, 4, 3, 6]),
        net.op("REVERSE_V2", x, [1]),
    ]


@form(dtype=_TYPES, axis=(0, 1, -1))
def joining(net, dtype, axis):
    a, b = image(net, dtype, (2, 3, 4)), image(net, dtype, (2, 3, 4))
    return [
        net.op("CONCATENATION", a, b, a, options=table("ConcatenationOptions", axis=axis)),
        net.op("PACK", a, b, options=table("PackOptions", values_count=2, axis=axis)),
    ]


@form(NEARLY)
def joining_on_other_grids(net):
    a, b = image(net, "uint8"), net.input((1, 7, 8, 2), "uint8", OTHER_GRIDS["uint8"])
    options = table("ConcatenationOptions", axis=3)
    return net.op("CONCATENATION", a, b, options=options, grid=(0.08, 100))


@form(dtype=_TYPES, axis=(1, -1))
def parting(net, dtype, axis):
    x = image(net, dtype, (2, 4, 4))

    def parts(op, count, *inputs, **options):
        return net.op(op, *inputs, outputs=[net.like(x) for _ in range(count)], **options)

    uneven = table("SplitVOptions", num_splits=3)
    return [
        *parts("UNPACK", 4, x, options=table("UnpackOptions", num=4, axis=axis)),
        *parts("SPLIT", 2, np.int32(axis), x, options=table("SplitOptions", num_splits=2)),
        *parts("SPLIT_V", 3, x, [1, -1, 1], np.int32(axis), options=uneven),
    ]


@form(dtype=("float32", *BYTES))
def padding(net, dtype):
    x, amounts = image(net, dtype), [[0, 0], [1, 2], [3, 0], [0, 1]]
    value = net.constant(np.array([3], dtype), GRIDS[dtype])
    mirrors = (table("MirrorPadOptions", mode=mode) for mode in (0, 1))
    return [
        net.op("PAD", x, amounts),
        net.op("PADV2", x, amounts, value),
        *(net.op("MIRROR_PAD", x, amounts, options=options) for options in mirrors),
    ]


@form()
def padding_with_an_input(net):
    return net.op("PADV2", net.input((2, 3)), [[1, 0], [2, 1]], net.input((1,)))


@form(dtype=_TYPES)
def blocks(net, dtype):
    x = image(net, dtype, (1, 4, 6, 8))
    batched = net.op("SPACE_TO_BATCH_ND", x, [2, 3], [[1, 1], [0, 3]])
    return [
        net.op("DEPTH_TO_SPACE", x, options=table("DepthToSpaceOptions", block_size=2)),
        net.op("SPACE_TO_DEPTH", x, options=table("SpaceToDepthOptions", block_size=2)),
        batched,
        net.op("BATCH_TO_SPACE_ND", batched, [3, 2], [[0, 1], [2, 0]]),
    ]


@form()
def blocks_of_a_sequence(net):
    batched = net.op("SPACE_TO_BATCH_ND", net.input((2, 7, 3)), [2], [[1, 0]])
    return [batched, net.op("BATCH_TO_SPACE_ND", batched, [2], [[0, 2]])]


@form(is_computed=FLAG)
def slicing(net, is_computed):
    x, start = net.input((4, 5, 6)), net.fed([1, 2, 0]) if is_computed else [1, 2, 0]
    return [
        net.op("SLICE", x, start, [2, 3, 4] if is_computed else [2, -1, 4]),
        net.op("DYNAMIC_UPDATE_SLICE", x, net.input((2, 4, 6)), start),
    ]


_STRIDED = {
    "plain": ([1, 0, -5], [3, 9, -1], [1, 2, 3], {}),
    "backwards": ([3, -1, 9], [0, -9, 1], [-1, -2, -3], {}),
    "open": ([2, 2, 2], [3, 3, 3], [1, -1, 2], {"begin_mask": 3, "end_mask": 6}),
    "shrunk": ([1, -1, 0], [2, 0, 4], [1, 1, 1], {"shrink_axis_mask": 3}),
    "short": ([1], [3], [1], {}),
    "ellipsis": ([0, 1], [0, 4], [1, 2], {"ellipsis_mask": 1}),
    "new_axis": ([1, 0, 0, 2], [3, 0, 0, 5], [1] * 4, {"new_axis_mask": 2, "ellipsis_mask": 4}),
    "offset": ([1, 1, 2], [2, 3, 2], [1, 1, 1], {"offset": True}),
}


@form(case=_STRIDED)
def strided(net, case):
    *bounds, masks = _STRIDED[case]
    options = table("StridedSliceOptions", **masks)
    return net.op("STRIDED_SLICE", net.input((4, 5, 6)), *bounds, options=options)


@form(dtype=_TYPES, axes=((0, 0), (-1, 0), (1, 1), (2, 1), (2, -1)))
def gather(net, dtype, axes):
    x = image(net, dtype, (3, 4, 5))
    options = table("GatherOptions", axis=axes[0], batch_dims=axes[1])
    indices = net.input((3, 2), "int32", None, 0, 2), [[2], [0], [1]]
    return [net.op("GATHER", x, each, options=options) for each in indices]


@form(kind=("floats", "levels", "rows"))
def embedding(net, kind):
    scale = np.linspace(0.01, 0.02, 7) if kind == "rows" else 0.01
    rows = net.weights(7, 4) if kind == "floats" else net.levels((7, 4), scale)
    return net.op("EMBEDDING_LOOKUP", net.fed([6, 0, 3]), rows, dtype="float32")


@form()
def by_coordinates(net):
    places, values = net.fed([[2, 1], [0, 3], [2, 1]]), net.input((3, 5))
    dense = table("SparseToDenseOptions")
    listed = net.fed([[0, 1], [2, 3]]), [3, 4], net.input((2,)), np.float32(7)
    return [
        net.op("GATHER_ND", net.input((3, 4, 5)), places),
        net.op("SCATTER_ND", places, values, [3, 4, 5], dtype="float32"),
        net.op("SPARSE_TO_DENSE", *listed, options=dense, dtype="float32"),
    ]


@form(op=("SUM", "PROD", "MAX", "MIN"), dtype=("float32", "int32"))
def segments(net, op, dtype):
    x, ids = net.input((5, 2), dtype), net.fed([2, 0, -1, 2, 3])
    return net.op(f"UNSORTED_SEGMENT_{op}", x, ids, np.int32(4))


@form()
def sorted_segments(net):
    return net.op("SEGMENT_SUM", net.input((4, 2)), [0, 0, 1, 2])


@form(axes=((0, 1), (2, 0)))
def reversed_sequences(net, axes):
    options = table("ReverseSequenceOptions", batch_dim=axes[0], seq_dim=axes[1])
    return net.op("REVERSE_SEQUENCE", net.input((3, 4, 3)), net.fed([3, 1, 2]), options=options)


@form()
def diagonals(net):
    x = net.input((2, 3))
    wide, tall = net.input((2, 3, 4)), net.input((2, 5, 3))
    return [net.op("MATRIX_DIAG", x), *(net.op("MATRIX_SET_DIAG", m, x) for m in (wide, tall))]


@form()
def from_sizes(net):
    x = net.input((2, 3))
    shape = net.op("SHAPE", x, options=table("ShapeOptions", out_type=2), dtype="int32")
    wider = net.op("BROADCAST_ARGS", shape, [4, 1, 1])
    steps = net.op("RANGE", np.int32(9), net.op("RANK", x, dtype="int32"), np.int32(-3))
    return [
        net.op("FILL", wider, net.input(()), dtype="float32"),
        net.op("ADD", x, net.op("CAST", steps, dtype="float32"), options=table("AddOptions")),
    ]


@form(axis=(-1, 0, 1))
def one_hot(net, axis):
    inputs = net.fed([[0, 3], [-1, 7]]), np.int32(4), np.float32(5), np.float32(-1)
    return net.op("ONE_HOT", *inputs, options=table("OneHotOptions", axis=axis), dtype="float32")


@form()
def buckets(net):
    options = table("BucketizeOptions", boundaries=[-1, 0, 2.5])
    return net.op("BUCKETIZE", net.fed([-3, -1, 0, 1, 2.5, 4]), options=options, dtype="int32")


@form(dtype=_TYPES)
def top_k(net, dtype):
    x = image(net, dtype, (3, 9))
    return net.op("TOPK_V2", x, np.int32(4), outputs=[net.like(x), net.tensor(dtype="int32")])


@form()
def where(net):
    return net.op("WHERE", net.input((3, 4), "bool"), dtype="int64")


@form(dtype=("float32", "int32"))
def unique(net, dtype):
    x, options = net.fed(np.array([4, 1, 4, -2, 1, 9], dtype)), table("UniqueOptions")
    return net.op("UNIQUE", x, options=options, outputs=[net.like(x), net.tensor(dtype="int32")])


@form(Judging(has_delegate=False))
def dilating(net):
    return net.op("DILATE", net.input((2, 3)), [2, 3], np.float32(1.5))
