"""Seeded random ONNX graphs of a few layers, over ranks, batches, broadcasts and element types."""

import random

import numpy as np
from onnx import TensorProto

from tests.support.onnx_nets import Net, run_onnxruntime

_UNARY = ("Abs", "Neg", "Relu", "Relu", "Sigmoid", "Tanh", "Sin", "Cos", "Erf", "Softplus", "Elu")
_MORE_UNARY = ("HardSwish", "HardSigmoid", "LeakyRelu", "Gelu", "Selu", "Mish", "Softsign")
_STEPPED = ("Floor", "Ceil", "Round", "Sign")
_COMPARISONS = ("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual")


class RandomLayers:
    """Each `step_` method maps a tensor to another, or gives None if it doesn't suit the shape."""

    def __init__(self, seed):
        self.net, self.dice = Net(20, seed), random.Random(seed)
        self.pick, self.between = self.dice.choice, self.dice.randint
        # The shape of each tensor that a step may read.
        self.made = {}

    def each(self, count, low, high):
        return [self.between(low, high) for _ in range(count)]

    def operand(self, shape, make=None, *, fed=False):
        """A constant or a new input that broadcasts to the shape."""
        sizes = [self.pick((n, n, 1)) for n in shape[self.pick((0, 0, 1, len(shape))) :]]
        value = self.net.noise(*sizes) if sizes else self.net.noise(1).reshape(())
        return self.given(np.asarray(make(value) if make else value), fed or self.pick((0, 0, 1)))

    def given(self, value, is_input):
        name = f"x{len(self.net.inputs)}"
        return self.net.input(value.shape, name, value) if is_input else value

    def integers(self, shape, *, fed=False):
        return self.operand(shape, lambda v: (v * 3 + np.sign(v)).astype(np.int64), fed=fed)

    def step_unary(self, x, shape):
        return getattr(self.net, self.pick(_UNARY + _MORE_UNARY))(x)

    def step_clip(self, x, shape):
        return self.net.Clip(x, *self.pick([(0.0, 6.0), (-1.0, 1.0), (0.0, 1.0), (-0.5, 2.0)]))

    def step_stepped(self, x, shape):
        halves = self.operand(shape, lambda v: np.round(v * 4) / 2, fed=True)
        return self.net.Add(x, getattr(self.net, self.pick(_STEPPED))(halves))

    def step_binary(self, x, shape):
        twins = [name for name, other in self.made.items() if other == shape]
        pair = self.dice.sample([x, self.pick((self.operand(shape), self.pick(twins)))], 2)
        y = getattr(self.net, self.pick(("Add", "Sub", "Mul", "Max", "Min")))(*pair)
        return self.pick((y, self.net.Relu(y)))

    def step_positive(self, x, shape):
        net = self.net
        positive, other = net.Add(net.Abs(x), 1.0), self.operand(shape)
        one = getattr(net, self.pick(("Sqrt", "Log", "Reciprocal")))(positive)
        return self.pick((one, net.Pow(positive, other), net.Div(other, positive), net.Pow(x, 2.0)))

    def step_where(self, x, shape):
        net, sides = self.net, (self.integers(shape, fed=True), self.integers(shape))
        a, b = (getattr(net, self.pick(_COMPARISONS))(*sides) for _ in range(2))
        c = getattr(net, self.pick(_COMPARISONS))(self.operand(shape, fed=True), 0.25)
        condition = self.pick((a, c, net.Not(a), net.And(a, c), net.Or(c, b), net.Xor(a, c)))
        return net.Where(condition, *self.dice.sample([x, self.operand(shape)], 2))

    def step_integers(self, x, shape):
        net, a, b = self.net, self.integers(shape, fed=True), self.integers(shape)
        two = getattr(net, self.pick(("Add", "Sub", "Mul", "Div", "Max", "Min")))(a, b)
        one = getattr(net, self.pick(("Abs", "Neg", "Sign", "Transpose")))(a)
        reduced = getattr(net, self.pick(("ReduceSum", "ReduceMax", "ReduceMin")))(one)
        chosen = net.Where(net.Less(a, b), a, b)
        return net.Add(x, net.Cast(self.pick((two, two, reduced, chosen)), to=TensorProto.FLOAT))

    def step_moving_other_types(self, x, shape):
        net, kind = self.net, self.pick((np.int64, np.int32, np.bool_))
        fed = self.given(np.round(net.noise(*shape) * 2).astype(kind), True)
        moves = (self.step_transpose, self.step_slice, self.step_gather, self.step_tile)
        padded = net.Pad(fed, self.each(2 * len(shape), 0, 1), np.ones((), kind))
        moved = self.pick((padded, net.Concat(fed, fed, axis=0), *(f(fed, shape) for f in moves)))
        return net.Cast(moved, to=TensorProto.FLOAT)

    def step_reduce(self, x, shape):
        axes = self.dice.sample(range(len(shape)), self.between(1, len(shape)))
        op = self.pick(("Mean", "Mean", "Sum", "Max", "Min", "L2", "Prod"))
        keep = len(axes) == len(shape) or self.pick((0, 1))
        x = self.net.Cos(x) if op == "Prod" else x
        return getattr(self.net, f"Reduce{op}")(x, axes, keepdims=int(keep))

    def step_arg(self, x, shape):
        find = getattr(self.net, self.pick(("ArgMax", "ArgMin")))
        ties = self.given(np.round(self.net.noise(*shape)), True)
        found = find(ties, axis=self.dice.randrange(len(shape)))
        return self.net.Add(x, self.net.Cast(found, to=TensorProto.FLOAT))

    def step_softmax(self, x, shape):
        return self.net.Softmax(x, axis=self.dice.randrange(len(shape)))

    def step_normalise(self, x, shape):
        if len(shape) == 4 and self.pick((0, 1)):
            return self.net.LRN(x, size=self.pick((3, 5)), alpha=0.3, beta=0.7, bias=1.5)
        if len(shape) > 1:
            slopes = self.net.noise(shape[1], *[1] * (len(shape) - 2))
            return self.pick((self.net.batch_norm(x, shape[1]), self.net.PRelu(x, slopes)))

    def window(self, shape, *, dilated=True):
        kernel = [self.between(1, min(n, 3)) for n in shape[2:]]
        fits = [dilated and 2 * k <= n for k, n in zip(kernel, shape[2:], strict=True)]
        return {
            "kernel_shape": kernel,
            "strides": self.each(len(kernel), 1, self.pick((1, 3))),
            "dilations": [self.pick((1, 2)) if fit else 1 for fit in fits],
            "pads": self.pick(
                ([self.dice.randrange(k) for k in kernel * 2], [k // 2 for k in kernel * 2])
            ),
        }

    def step_conv(self, x, shape):
        if len(shape) > 2:
            window = self.window(shape)
            groups = self.pick([g for g in (1, 1, 2, shape[1]) if shape[1] % g == 0])
            outputs, kernel = groups * self.between(1, 3), window["kernel_shape"]
            weights = self.net.weights(outputs, shape[1] // groups, *kernel)
            weights = self.given(weights, self.dice.random() < 0.1)
            bias = self.pick((None, self.net.noise(outputs)))
            y = self.net.Conv(x, weights, bias, group=groups, **window)
            return self.pick((y, self.net.Relu(y)))

    step_conv_again = step_conv

    def step_transposed_conv(self, x, shape):
        if len(shape) > 2 and np.prod(shape) < 1000:
            window = self.window(shape, dilated=self.pick((0, 0, 1)))
            window["pads"] = [self.dice.randrange(k // 2 + 1) for k in window["kernel_shape"] * 2]
            groups = self.pick((1, 1, 1, shape[1]))
            weights = self.net.weights(shape[1], 2, *window["kernel_shape"])
            y = self.net.ConvTranspose(
                x, weights, self.net.noise(2 * groups), group=groups, **window
            )
            return self.pick((y, self.net.Relu(y)))

    def step_pool(self, x, shape):
        if len(shape) > 2:
            net, window = self.net, self.window(shape)
            average = net.AveragePool(x, count_include_pad=self.pick((0, 1)), **window)
            y = self.pick((average, net.MaxPool(self.pick((x, net.Relu(x))), **window)))
            return self.pick((y, y, net.Relu(y), net.GlobalAveragePool(x), net.GlobalMaxPool(x)))

    def step_resize(self, x, shape):
        if len(shape) == 4 and np.prod(shape) < 1000:
            sizes = [self.pick((n * 2, n * 3, self.between(2, 9))) for n in shape[2:]]
            mode = self.pick(("linear", "linear", "nearest"))
            sizes = sizes if mode == "linear" else [n * self.between(1, 3) for n in shape[2:]]
            rules = ("half_pixel", "asymmetric", "align_corners")[: 2 + (mode == "linear")]
            rule = {"coordinate_transformation_mode": self.pick(rules), "nearest_mode": "floor"}
            return self.net.Resize(x, None, None, [*shape[:2], *sizes], mode=mode, **rule)

    def step_depth_to_space(self, x, shape):
        if len(shape) == 4 and shape[1] % 4 == 0:
            return self.net.DepthToSpace(x, blocksize=2, mode=self.pick(("DCR", "CRD")))

    def step_matmul(self, x, shape):
        if len(shape) > 1:
            batch = [self.pick((n, n, 1)) for n in shape[self.between(0, len(shape)) : -2]]
            other = self.net.noise(*batch, shape[-1], self.between(1, 5))
            square = self.net.noise(*batch, 3, shape[-2])
            if self.pick((0, 0, 1)):
                return self.net.MatMul(self.given(square, self.pick((0, 1))), x)
            return self.net.MatMul(x, self.given(other, self.pick((0, 1))))

    def step_transpose(self, x, shape):
        return self.net.Transpose(x, perm=self.dice.sample(range(len(shape)), len(shape)))

    def step_reshape(self, x, shape):
        axis = self.dice.randrange(len(shape))
        part = self.pick([n for n in (1, 2, 3) if shape[axis] % n == 0])
        split, merged = [*shape[:axis], part, -1, *shape[axis + 1 :]], [*shape[:axis], -1]
        merged += shape[axis + 2 :]
        return self.net.Reshape(x, self.pick((split, merged)) if len(shape) < 6 else merged)

    def step_slice(self, x, shape):
        axes = self.dice.sample(range(len(shape)), self.between(1, min(len(shape), 2)))
        steps = [self.pick((1, 1, 2, -1, -2)) for _ in axes]
        starts = [self.dice.randrange(shape[axis]) for axis in axes]
        ends = [self.pick((n + 2 * s, 99 * s)) for n, s in zip(starts, steps, strict=True)]
        return self.net.Slice(x, starts, [end if end >= 0 else -99 for end in ends], axes, steps)

    def step_concat(self, x, shape):
        parts = self.dice.sample([x, x, self.net.Neg(x), self.net.noise(*shape)], self.pick((2, 3)))
        return self.net.Concat(*parts, axis=self.dice.randrange(len(shape)))

    def step_gather(self, x, shape):
        axis = self.dice.randrange(len(shape))
        picks = np.array(self.each(3, -shape[axis], shape[axis] - 1))
        return self.net.Gather(x, self.given(picks, self.pick((0, 1))), axis=axis)

    def step_pad(self, x, shape):
        mode = self.pick(("constant", "constant", "reflect", "edge"))
        pads = [self.pick((0, self.between(0, min(n - 1, 2)))) for n in shape * 2]
        return self.net.Pad(x, pads, self.pick((0.0, -1.5)), mode=mode)

    def step_tile(self, x, shape):
        return self.net.Tile(x, self.each(len(shape), 1, 2))


class RandomGraph(RandomLayers):
    """A chain of layers on values that half precision holds too."""

    def __init__(self, seed, steps=4):
        super().__init__(seed)
        rank = self.pick((1, 2, 3, 4, 4, 4, 4, 5))
        shape = [self.pick((1, 1, 2)), self.pick((1, 2, 3, 4, 8)), *self.each(3, 1, 8)][:rank]
        self.made = {self.net.input(shape): tuple(shape)}
        methods = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        while len(self.made) <= steps:
            x, shape = list(self.made.items())[-1]
            if y := self.pick(methods)(x, shape):
                model = self.net.model(y).SerializeToString()
                self.made[y] = run_onnxruntime(model, self.net.feeds)[y].shape
        *inner, last = list(self.made)[1:]
        self.outputs = [last, *(x for x in inner if self.dice.random() < 0.15)]
