"""Seeded random ONNX graphs that mix image ops with copies, as MNN's two layouts are mixed."""

import math

import numpy as np
from onnx import TensorProto

from tests.support.onnx_nets import Net

_MOST_ELEMENTS = 20_000


class Chain:
    """Each step takes the latest tensor and its shape, and gives the next, or None to pass."""

    def __init__(self, seed):
        self.net = Net(20, seed)
        self.random = self.net.random
        rank = self.pick(4, 4, 4, 4, 4, 4, 1, 2, 3, 3, 5, 5, 6)
        sizes = [self.pick(1, 1, 2, 3), self.pick(1, 2, 3, 4, 5, 8, 16, 17, 32)]
        sizes += [self.between(1, 12 if rank < 5 else 5) for _ in range(rank - 2)]
        self.made = [(self.net.input(sizes[-rank:]), tuple(sizes[-rank:]))]

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def grow(self, steps):
        """Gives the names of the outputs: the last tensor, and sometimes an inner one."""
        while len(self.made) <= steps:
            count = len(self.net.nodes)
            result = self.pick(*STEPS)(self, self.net, *self.made[-1])
            if result and min(result[1]) > 0 and math.prod(result[1]) <= _MOST_ELEMENTS:
                self.made.append((result[0], tuple(map(int, result[1]))))
            else:
                del self.net.nodes[count:]
        return list(dict.fromkeys([self.made[-1][0], self.pick(*self.made[-2:][-steps:])[0]]))

    def other(self, shape):
        """A tensor that broadcasts to `shape`: an earlier one, a new input or a constant."""
        earlier = [name for name, have in self.made if have == shape]
        if earlier and self.pick(True, False):
            return self.pick(*earlier)
        kept = [self.pick(size, size, 1) for size in shape][self.pick(0, 0, 0, 1, len(shape)) :]
        if kept and self.pick(True, False):
            return self.net.input(kept, f"x{len(self.net.inputs)}")
        return self.net.noise(*kept)

    def windows(self, shape, *, dilated):
        rank = len(shape) - 2
        kernel = [self.pick(1, 2, 3, 3, 3, 5) for _ in range(rank)]
        kernel = self.pick(kernel, kernel[:1] * rank)
        strides = self.pick([1] * rank, [self.between(1, 3) for _ in kernel])
        dilations = [self.pick(1, 1, 2) if dilated else 1 for _ in kernel]
        pads = [self.between(0, k - 1) for k in kernel * 2]
        spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
        room = [spans[a] - pads[a] - pads[a + rank] for a in range(rank)]
        return {
            "kernel_shape": kernel,
            "strides": strides,
            "dilations": dilations,
            "pads": pads,
        }, room

    def grouping(self, channels):
        groups = self.pick(1, 1, channels, *(g for g in (2, 4) if channels % g == 0))
        return groups, groups * (
            self.pick(1, 1, 2) if groups == channels > 1 else self.between(1, 9)
        )


def _slid(shape, attributes, room):
    return [
        (n - r) // s + 1 for n, r, s in zip(shape[2:], room, attributes["strides"], strict=True)
    ]


def conv(chain, net, x, shape):
    if not 3 <= len(shape) <= 5:
        return None
    attributes, room = chain.windows(shape, dilated=chain.pick(True, False))
    groups, outputs = chain.grouping(shape[1])
    weights = net.weights(outputs, shape[1] // groups, *attributes["kernel_shape"])
    if groups < 5 and not chain.between(0, 7):
        weights = net.input(weights.shape, f"x{len(net.inputs)}", weights)
    y = net.Conv(x, weights, *chain.pick([], [net.noise(outputs)]), group=groups, **attributes)
    y = chain.pick(lambda: y, lambda: net.Relu(y), lambda: net.Clip(y, 0.0, 6.0))()
    return y, (shape[0], outputs, *_slid(shape, attributes, room))


def conv_transpose(chain, net, x, shape):
    if not 3 <= len(shape) <= 5:
        return None
    attributes, room = chain.windows(shape, dilated=chain.pick(True, False))
    groups, outputs = chain.grouping(shape[1])
    extra = [chain.between(0, stride - 1) for stride in attributes["strides"]]
    weights = net.weights(shape[1], outputs // groups, *attributes["kernel_shape"])
    y = net.ConvTranspose(
        x, weights, net.noise(outputs), group=groups, output_padding=extra, **attributes
    )
    sizes = (np.array(shape[2:]) - 1) * attributes["strides"] + room + extra
    return chain.pick(lambda: y, lambda: net.Relu(y))(), (shape[0], outputs, *sizes)


def pool(chain, net, x, shape):
    if not 3 <= len(shape) <= 5:
        return None
    if not chain.between(0, 4):
        y = chain.pick(net.GlobalAveragePool, net.GlobalMaxPool)(x)
        return y, shape[:2] + (1,) * (len(shape) - 2)
    attributes, room = chain.windows(shape, dilated=min(shape[2:]) > 2 and not chain.between(0, 3))
    if chain.pick(True, False):
        y = net.MaxPool(x, **attributes)
    else:
        y = net.AveragePool(x, count_include_pad=chain.between(0, 1), **attributes)
    return y, (*shape[:2], *_slid(shape, attributes, room))


def resize(chain, net, x, shape):
    if len(shape) != 4:
        return None
    mode = chain.pick("nearest", "linear")
    if mode == "nearest":
        sizes, rule = [n * chain.between(1, 3) for n in shape[2:]], "asymmetric"
    else:
        sizes = [chain.between(2, 17), chain.between(2, 17)]
        rule = chain.pick("half_pixel", "align_corners", "asymmetric")
    result = (*shape[:2], *sizes)
    rules = {"coordinate_transformation_mode": rule, "nearest_mode": "floor"}
    return net.Resize(x, None, None, list(result), mode=mode, **rules), result


def activation(chain, net, x, shape):
    plain = (
        "Relu Sigmoid Tanh Abs Neg Erf Sin Cos Softplus HardSwish HardSigmoid Elu Gelu LeakyRelu"
    )
    return chain.pick(
        *(lambda name=name: getattr(net, name)(x) for name in plain.split()),
        lambda: net.Mul(x, net.Sigmoid(x)),
        lambda: net.Clip(x, -0.5, 0.75),
        lambda: net.Log(net.Add(net.Abs(x), 0.5)),
        lambda: net.Sqrt(net.Add(net.Abs(x), 0.5)),
        lambda: net.Exp(net.Tanh(x)),
        lambda: net.Pow(net.Sigmoid(x), -0.5),
    )(), shape


def binary(chain, net, x, shape):
    operands = chain.pick(list, reversed)([x, chain.other(shape)])
    if not chain.between(0, 5):
        return net.Div(x, net.Add(net.Abs(chain.other(shape)), 0.5)), shape
    y = chain.pick(net.Add, net.Add, net.Sub, net.Mul, net.Max, net.Min)(*operands)
    return net.Relu(y) if chain.pick(True, False, False) else y, shape


def select(chain, net, x, shape):
    """The condition comes from new noise, so that rounding can't turn it."""
    sizes = [chain.pick(size, 1) for size in shape]
    compare = chain.pick(net.Greater, net.Less, net.GreaterOrEqual, net.LessOrEqual)
    bound = chain.pick(-0.5, net.noise(*(chain.pick(size, 1) for size in shape)))
    condition = compare(net.input(sizes, f"x{len(net.inputs)}"), bound)
    if chain.pick(True, False):
        condition = chain.pick(net.And, net.Or)(net.Not(condition), net.noise(*shape) > 0)
    return net.Where(condition, *chain.pick(list, reversed)([x, chain.other(shape)])), shape


def integers(chain, net, x, shape):
    sizes = [chain.pick(size, 1) for size in shape]
    a = net.input(shape, f"x{len(net.inputs)}", chain.random.integers(-99, 99, shape))
    b = chain.random.integers(1, 9, sizes) * chain.pick(1, -1)
    y = chain.pick(net.Add, net.Sub, net.Mul, net.Div, net.Max, net.Less, net.Equal)(a, b)
    y = net.Cast(y, to=TensorProto.INT64)
    axis = chain.between(0, len(shape) - 1)
    y = chain.pick(
        lambda: net.Abs(y),
        lambda: chain.pick(net.ReduceSum, net.ReduceMax, net.ReduceMin)(y, [axis]),
        lambda: chain.pick(net.ArgMax, net.ArgMin)(y, axis=axis),
        lambda: net.ArgMax(net.Cast(y, to=TensorProto.FLOAT), axis=axis),
    )()
    return net.Add(x, net.Tanh(net.Mul(net.Cast(y, to=TensorProto.FLOAT), 0.03))), shape


def normalise(chain, net, x, shape):
    if len(shape) < 2:
        return None
    axis, channels = chain.between(0, len(shape) - 1), shape[1]
    choices = [
        lambda: net.Softmax(x, axis=axis),
        lambda: net.batch_norm(x, channels),
        lambda: net.PRelu(x, net.noise(channels, *[1] * (len(shape) - 2))),
        lambda: net.LayerNormalization(x, net.noise(*shape[axis:]), axis=axis, epsilon=0.1),
    ]
    if len(shape) == 4:
        choices.append(lambda: net.LRN(x, size=chain.pick(3, 5), alpha=0.5, beta=0.6, bias=1.5))
    return chain.pick(*choices)(), shape


def reduce(chain, net, x, shape):
    axes = [axis for axis in range(len(shape)) if not chain.between(0, 2)] or [len(shape) - 1]
    y = chain.pick(net.ReduceMean, net.ReduceSum, net.ReduceMax, net.ReduceMin)(x, axes)
    return y, [1 if axis in axes else size for axis, size in enumerate(shape)]


def matmul(chain, net, x, shape):
    if len(shape) < 2:
        return None
    columns = chain.between(1, 20)
    batch = chain.pick([], [chain.pick(size, 1) for size in shape[:-2]])
    other = net.weights(*batch, columns, shape[-1]).swapaxes(-1, -2).copy()
    if chain.pick(True, False):
        other = net.input(other.shape, f"x{len(net.inputs)}", other)
    return net.MatMul(x, other), (*shape[:-1], columns)


def reshape(chain, net, x, shape):
    left, sizes = math.prod(shape), []
    for _ in range(chain.pick(3, 3, 3, 1, 2, 4, 5)):
        sizes.append(chain.pick(*(n for n in range(1, 13) if left % n == 0)))
        left //= sizes[-1]
    sizes.insert(chain.between(0, len(sizes)), left)
    return net.Reshape(x, sizes), sizes


def transpose(chain, net, x, shape):
    perm = chain.random.permutation(len(shape)).tolist()
    return net.Transpose(x, perm=perm), [shape[axis] for axis in perm]


def concat(chain, net, x, shape):
    axis = chain.pick(min(1, len(shape) - 1), chain.between(0, len(shape) - 1))
    rest = shape[:axis], shape[axis + 1 :]
    fitting = [
        (n, s[axis])
        for n, s in chain.made
        if len(s) == len(shape) and (s[:axis], s[axis + 1 :]) == rest
    ]
    fitting.append((net.noise(*rest[0], 3, *rest[1]), 3))
    parts = [(x, shape[axis]), *(chain.pick(*fitting) for _ in range(chain.between(1, 2)))]
    names, sizes = zip(*chain.pick(list, reversed)(parts), strict=True)
    return net.Concat(*names, axis=axis), (*rest[0], sum(sizes), *rest[1])


def slice_(chain, net, x, shape):
    picks = [
        chain.pick(range(n), range(chain.between(0, n - 1), n))[
            :: chain.pick(1, 1, 1, 2, 3, -1, -2)
        ]
        for n in shape
    ]
    picks = [r[: chain.pick(len(r), chain.between(1, len(r)))] for r in picks]
    starts, steps = [r[0] for r in picks], [r.step for r in picks]
    ends = [r[-1] + r.step if r[-1] + r.step >= 0 else -(2**31) for r in picks]
    return net.Slice(x, starts, ends, list(range(len(shape))), steps), list(map(len, picks))


def pad(chain, net, x, shape):
    mode = chain.pick("constant", "constant", "reflect", "edge")
    most = [min(size - 1, 2) if mode == "reflect" else 2 for size in shape]
    pads = [chain.pick(0, chain.between(0, limit)) for limit in most * 2]
    y = net.Pad(x, pads, chain.pick(0.0, 1.5), mode=mode)
    return y, np.add(shape, pads[: len(shape)]) + pads[len(shape) :]


def gather(chain, net, x, shape):
    axis = chain.between(0, len(shape) - 1)
    indices = chain.random.integers(0, shape[axis], chain.between(1, 9))
    given = indices
    if chain.pick(True, False):
        given = net.input(indices.shape, f"x{len(net.inputs)}", indices)
    return net.Gather(x, given, axis=axis), (*shape[:axis], len(indices), *shape[axis + 1 :])


def tile(chain, net, x, shape):
    repeats = [chain.pick(1, 1, 2, 3) for _ in shape]
    return net.Tile(x, repeats), np.multiply(shape, repeats)


def depth_to_space(chain, net, x, shape):
    if len(shape) != 4 or shape[1] % 4:
        return None
    y = net.DepthToSpace(x, blocksize=2, mode=chain.pick("DCR", "CRD"))
    return y, (shape[0], shape[1] // 4, shape[2] * 2, shape[3] * 2)


STEPS = (
    *(conv, conv, conv, conv_transpose, pool, pool, resize),
    *(activation, activation, binary, binary, select, integers, normalise, reduce, matmul),
    *(reshape, transpose, concat, concat, slice_, slice_, pad, gather, tile, depth_to_space),
)
