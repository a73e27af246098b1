"""Recurrent layers, branches, loops and the ends of detectors."""

import numpy as np
from flatbuffers import flexbuffers

from tests.support.tflite_nets import RELU, TANH, LiteNet, table
from tests.tflite.forms import Judging, form
from tests.tflite.layer_forms import FLAG, ROUNDED_AS_IT_RUNS

BATCH, FEATURES, UNITS, PROJECTED = 2, 3, 4, 5
_ADD = table("AddOptions")


def state(net, size, dtype="float32", grid=None):
    return net.tensor((BATCH, size), dtype, grid, is_variable=True)


def sequence(net, is_time_major, steps=6):
    return net.input((steps, BATCH, FEATURES) if is_time_major else (BATCH, steps, FEATURES))


def lstm_parts(net, kind="plain"):
    """The weights of one direction, its two states, and its norms."""
    width = PROJECTED if kind == "projected" else UNITS

    def matrix(*shape):
        return net.levels(shape, 0.004) if kind == "levels" else net.weights(*shape)

    def gates(make, *shape, count=4):
        return [None if kind == "coupled" and not at else make(*shape) for at in range(count)]

    weights = [
        *gates(matrix, UNITS, FEATURES),
        *gates(matrix, UNITS, width),
        *(gates(net.weights, UNITS, count=3) if kind in ("peepholes", "coupled") else [None] * 3),
        *gates(net.weights, UNITS),
        *([matrix(width, UNITS), net.weights(width)] if kind == "projected" else [None] * 2),
    ]
    norms = gates(net.weights, UNITS) if kind == "normed" else [None] * 4
    return weights, [state(net, width), state(net, UNITS)], norms


def lstm_layer(net, x, kind="plain", **options):
    weights, states, norms = lstm_parts(net, kind)
    options = {"fused_activation_function": TANH} | options
    given = table("UnidirectionalSequenceLSTMOptions", **options)
    return net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", x, *weights, *states, *norms, options=given)


@form(kind=("plain", "peepholes", "coupled", "projected", "normed"), is_time_major=FLAG)
def lstm(net, kind, is_time_major):
    return lstm_layer(net, sequence(net, is_time_major), kind, time_major=is_time_major)


@form(clip=(0, 0.3, 10))
def long_lstm(net, clip):
    return lstm_layer(net, sequence(net, False, 40), cell_clip=clip)


@form()
def clipped_lstm(net):
    options = {"cell_clip": 0.4, "proj_clip": 0.3, "fused_activation_function": RELU}
    return lstm_layer(net, sequence(net, False), "projected", **options)


@form(ROUNDED_AS_IT_RUNS)
def lstm_with_integer_weights(net):
    return lstm_layer(net, sequence(net, False), "levels")


@form(Judging(levels=3), step=(0.02, 0.3), kind=["plain"])
@form(Judging(levels=3), step=[0.02], kind=("projected", "normed", "peepholes"))
def quantised_lstm(net, step, kind):
    """With the larger step, the sums of its gates are cut off."""
    hidden = (1 / 200, -100)
    result = (0.006, 5) if kind == "projected" else hidden

    def vectors(count, dtype, scale, most):
        return [net.constant(x, (scale,)) for x in net.values((count, UNITS), dtype, -most, most)]

    x = net.input((BATCH, 6, FEATURES), "int8", (step, 3))
    matrices = ((UNITS, FEATURES), 0.004), ((UNITS, UNITS), step / 3)
    projection = net.levels((UNITS, UNITS), 0.008), *vectors(1, "int32", 0.008 * hidden[0], 2000)
    inputs = [
        *(net.levels(*each) for each in matrices for _ in range(4)),
        *(vectors(3, "int16", 2**-15, 30000) if kind == "peepholes" else [None] * 3),
        *vectors(4, "int32", *((2**-25, 2**23) if kind == "normed" else (0.004 * step, 4000))),
        *(projection if kind == "projected" else [None] * 2),
        state(net, UNITS, "int8", result),
        state(net, UNITS, "int16", (2**-12,)),
        *(vectors(4, "int16", 2**-15, 30000) if kind == "normed" else [None] * 4),
    ]
    options = table("UnidirectionalSequenceLSTMOptions", fused_activation_function=TANH)
    rows = net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", x, *inputs, options=options, grid=result)
    inner = [net.tensor((0,), "int16", (2**-12,)) for _ in range(4)]
    net.graph.operators[-1].intermediates = [*inner, net.tensor((0,), "int8", hidden)]
    return rows


# LiteRT reads beyond its states if it merges, and the batch comes first.
@form(merges=FLAG, is_time_major=[True])
@form(merges=[False], is_time_major=[False])
def lstm_both_ways(net, merges, is_time_major):
    x = sequence(net, is_time_major)
    (there, first, _), (back, second, _) = lstm_parts(net), lstm_parts(net, "peepholes")
    options = table(
        "BidirectionalSequenceLSTMOptions",
        fused_activation_function=TANH,
        merge_outputs=merges,
        time_major=is_time_major,
    )
    inputs = x, *there, *back, *first, *second, *[None] * 9
    outputs = [net.tensor() for _ in range(2 - merges)]
    return net.op("BIDIRECTIONAL_SEQUENCE_LSTM", *inputs, options=options, outputs=outputs)


def rnn_parts(net):
    sizes = (UNITS, FEATURES), (UNITS, UNITS), (UNITS,)
    return *(net.weights(*shape) for shape in sizes), state(net, UNITS)


@form(activation=(TANH, RELU), is_time_major=FLAG)
def rnn(net, activation, is_time_major):
    given = {"time_major": is_time_major, "fused_activation_function": activation}
    x, options = sequence(net, is_time_major), table("SequenceRNNOptions", **given)
    both = table("BidirectionalSequenceRNNOptions", merge_outputs=True, **given)
    two_ways = *rnn_parts(net), *rnn_parts(net), *[None] * 3
    return [
        net.op("UNIDIRECTIONAL_SEQUENCE_RNN", x, *rnn_parts(net), options=options),
        net.op("BIDIRECTIONAL_SEQUENCE_RNN", x, *two_ways, options=both),
    ]


def body_with(net, *kinds):
    """A new subgraph, and its inputs, each given as (shape, type)."""
    body = LiteNet(net)
    return body, *(body.input(*kind) for kind in kinds)


@form(flag=FLAG)
def branches(net, flag):
    indices = []
    for op in ("TANH", "NEG"):
        body, x = body_with(net, ((2, 3),))
        indices.append(body.gives(body.op(op, x, shape=(2, 3))))
    options = table("IfOptions", then_subgraph_index=indices[0], else_subgraph_index=indices[1])
    return net.op("IF", net.fed([flag]), net.input((2, 3)), options=options, dtype="float32")


def _loop(net, initial, kinds, goes_on, turn):
    test, *tested = body_with(net, *kinds)
    body, *carried = body_with(net, *kinds)
    options = table(
        "WhileOptions",
        cond_subgraph_index=test.gives(goes_on(test, *tested)),
        body_subgraph_index=body.gives(*turn(body, *carried)),
    )
    return net.op("WHILE", *initial, options=options, outputs=[net.tensor(*x) for x in kinds])


@form(bounds=((0, 5, 1), (2, 40, 3), (4, 4, 1)), is_fed=FLAG)
def counted_loop(net, bounds, is_fed):
    start, stop, step = map(np.int32, bounds)

    def turn(body, at, x):
        grown = body.op(
            "ADD", body.op("SIN", x), body.op("CAST", at, dtype="float32"), options=_ADD
        )
        return body.op("ADD", at, step, options=_ADD), grown

    return _loop(
        net,
        [net.fed(start) if is_fed else start, net.input((3,))],
        [((), "int32"), ((3,), "float32")],
        lambda test, at, x: test.op("LESS", at, stop, dtype="bool"),
        turn,
    )


@form()
def loop_that_the_data_ends(net):
    return _loop(
        net,
        [np.int32(0), net.fed([0.3])],
        [((), "int32"), ((1,), "float32")],
        lambda test, at, x: test.op("LESS", x, [50.0], dtype="bool"),
        lambda body, at, x: [body.op("ADD", *p, options=_ADD) for p in ((at, np.int32(1)), (x, x))],
    )


@form(steps=(4, 30))
def keras_loop(net, steps):
    """Each turn reads a row and writes one, as TensorFlow's converter spells a GRU's lists."""
    join, rows = table("ConcatenationOptions"), (steps, 1, 3)

    def turn(body, at, hidden, written, given):
        row = body.op("GATHER", given, at, options=table("GatherOptions"))
        hidden = body.op("TANH", body.op("ADD", hidden, row, options=_ADD))
        following = body.op("ADD", at, np.int32(1), options=_ADD)
        head, after = (
            body.op("CONCATENATION", body.op("RESHAPE", x, [1]), rest, options=join)
            for x, rest in ((at, [-1, -1]), (following, [0, 0]))
        )
        parts = (
            body.op("SLICE", written, [0, 0, 0], head),
            body.op("EXPAND_DIMS", hidden, np.int32(0)),
            body.op("SLICE", written, after, [-1, -1, -1]),
        )
        return following, hidden, body.op("CONCATENATION", *parts, options=join), given

    return _loop(
        net,
        [np.int32(0), np.zeros((1, 3), "f"), np.zeros(rows, "f"), net.input(rows)],
        [((), "int32"), ((1, 3), "float32"), (rows, "float32"), (rows, "float32")],
        lambda test, at, *_: test.op("LESS", at, np.int32(steps), dtype="bool"),
        turn,
    )[1:3]


@form()
def composite(net):
    body, x = body_with(net, ((2, 3),))
    options = table(
        "StableHLOCompositeOptions",
        name="test.square",
        decomposition_subgraph_index=body.gives(body.op("SQUARE", x)),
        composite_attributes=list(flexbuffers.Dumps({})),
    )
    return net.op("STABLEHLO_COMPOSITE", net.input((2, 3)), options=options)


@form(version=(4, 5), overlap=(0, 0.3), least=(0.2, 0.97))
def suppression(net, version, overlap, least):
    corners = net.values((20, 2), low=0, high=1)
    boxes, scores = net.fed(np.hstack([corners, corners + 0.5])), net.input((20,), low=0, high=1)
    limits = np.int32(8), np.float32(overlap), np.float32(least), *[np.float32(0)] * (version - 4)
    outputs = [net.tensor(dtype=x) for x in ("int32", *["float32"] * (version - 4), "int32")]
    return net.op(f"NON_MAX_SUPPRESSION_V{version}", boxes, scores, *limits, outputs=outputs)


def detector(net, dtype="float32", most=6, **changes):
    is_quantised = dtype != "float32"
    offsets = net.input((1, 30, 4), dtype, (0.02, 128) if is_quantised else None)
    levels = net.random.permutation(240)[:120].reshape(1, 30, 4)
    scores = (
        net.fed(levels.astype(dtype), (1 / 256, 0))
        if is_quantised
        else net.fed((levels / 256).astype(dtype))
    )
    anchors = net.values((30, 4), dtype, *((60, 200) if is_quantised else (0.2, 0.8)))
    options = {
        "max_detections": most,
        "max_classes_per_detection": 1,
        "num_classes": 3,
        "nms_score_threshold": 0.25,
        "nms_iou_threshold": 0.4,
        "y_scale": 10.0,
        "x_scale": 9.0,
        "h_scale": 5.0,
        "w_scale": 4.0,
    }
    return net.op(
        "TFLite_Detection_PostProcess",
        offsets,
        scores,
        net.constant(anchors, (1 / 256, 0) if is_quantised else None),
        custom=bytes(flexbuffers.Dumps(options | changes)),
        outputs=[net.tensor() for _ in range(4)],
    )


@form(dtype=("float32", "uint8"), is_regular=FLAG, classes=(3, 4))
def detections(net, dtype, is_regular, classes):
    return detector(net, dtype, use_regular_nms=is_regular, num_classes=classes)


@form()
def detections_with_two_classes(net):
    return detector(net, max_classes_per_detection=2)


@form()
def few_detections_of_each_class(net):
    return detector(net, use_regular_nms=True, detections_per_class=1)
