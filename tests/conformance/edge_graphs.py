"""Seeded random graphs on the values and the shapes of `edges.py`.

Any tensor may be read again or returned. A step is kept only if its result is defined: so nothing
compares or rounds an inexact float, no NaN is sorted, and no infinity enters a weighted sum.
"""

from typing import NamedTuple

import numpy as np
from onnx import helper

from tests.conformance.edges import LOWEST
from tests.support.onnx_nets import run_onnxruntime
from tests.support.random_graphs import RandomLayers

_SPECIAL = (np.inf, -np.inf, -np.inf, np.nan, LOWEST, -1e9, 0.0, 0.0, -100.0, 100.0)
_COMPARISONS = ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
_ACTIVATIONS = (
    "Relu Relu Sigmoid Tanh Softplus Softsign HardSwish HardSigmoid Selu Mish Gelu Erf LeakyRelu"
    " Elu Exp Log Sqrt Atan"
)
_LAYERS = "conv conv transposed_conv pool resize matmul normalise reduce softmax depth_to_space"
_MOVES = "transpose reshape slice gather tile"

# They suit nearly every tensor, and two targets refuse them.
_RARE = ("edge_filter", "edge_scatter", "edge_loop", "edge_branch")


class Tensor(NamedTuple):
    name: str
    value: np.ndarray
    # Whether every runtime gives these very numbers.
    is_exact: bool
    # Whether the data decides the size of its first axis, which may then be 0.
    is_filtered: bool

    @property
    def kind(self):
        return self.value.dtype.kind.replace("u", "i")

    @property
    def has_nan(self):
        return self.kind == "f" and np.isnan(self.value).any()

    @property
    def is_tame(self):
        return self.kind == "f" and (np.abs(self.value) < 500).all()

    @property
    def shape(self):
        """What another tensor may broadcast to."""
        return (1, *self.value.shape[1:]) if self.is_filtered else self.value.shape


class Step(NamedTuple):
    name: str
    keeps_exactness: bool = True
    is_filtered: bool | None = None


class EdgeGraph(RandomLayers):
    """Each `edge_` method makes a `Step` from a tensor, or None if it doesn't suit it."""

    def __init__(self, seed):
        super().__init__(seed)
        self.side, self.tensors = self.between(1, 4), []
        shape = [self.size() for _ in range(self.pick((1, 2, 2, 3, 3, 4, 4, 4, 5)))]
        dtype = self.pick(("f", "f", "f", "f", "int64", "int64", "int32", "int32", "uint8", "int8"))
        first = self.fed(self.values(shape, dtype))
        self.tensors.append(Tensor(first, self.net.feeds[first], True, False))
        methods = [getattr(self, name) for name in dir(self) if name.startswith("edge_")]
        methods += [each for each in methods if each.__name__ not in _RARE] * 2
        wanted = self.between(3, 8)
        while len(self.tensors) < wanted:
            self._attempt(self.pick(methods), self.pick([*self.tensors, *self.tensors[-1:] * 4]))
        *inner, last = self.tensors[1:]
        returned = [last, *(x for x in inner if self.dice.random() < 0.4)]
        self.outputs = [name for x in returned for name in self._shown(x)]

    @property
    def scale(self):
        """The largest value whose rounding may have reached an output."""
        sizes = (np.abs(x.value) for x in self.tensors if not x.is_exact)
        return max((x[x < 1e4].max(initial=1) for x in sizes), default=0)

    def _shown(self, x):
        """Not every target's ports have an int64."""
        if x.value.dtype != np.int64 or (np.abs(x.value.astype(float)) < 2**31).all():
            return [x.name]
        return [self.net.Mod(x.name, 1000003), self.net.Cast(x.name, to=1)]

    def _attempt(self, method, x):
        net = self.net
        lists = net.nodes, net.inputs, net.initializers
        lengths, self._read = list(map(len, lists)), [x]
        with np.errstate(all="ignore"):
            result = (step := method(x)) and self._result(step)
        if result:
            self.tensors.append(result)
            return
        for each, length in zip(lists, lengths, strict=True):
            del each[length:]
        net.feeds = {value.name: net.feeds[value.name] for value in net.inputs}

    def _result(self, step):
        try:
            model = self.net.model(step.name).SerializeToString()
            value = run_onnxruntime(model, self.net.feeds)[step.name]
        except Exception:  # onnxruntime lacks the op for this type, or the shapes don't suit it.
            return None
        is_filtered = self._read[0].is_filtered if step.is_filtered is None else step.is_filtered
        if not value.ndim or value.size > 2000 or (not value.size and not is_filtered):
            return None
        if value.dtype.kind != "f":
            return Tensor(step.name, value, True, is_filtered)
        sizes = np.abs(value[np.isfinite(value)])
        is_exact = step.keeps_exactness and all(x.is_exact for x in self._read)
        is_exact = is_exact and ((sizes * 256 % 1 == 0) & ((sizes < 4096) | (sizes > 1e8))).all()
        # An overflow, or a rounding error that a later difference would lay bare.
        is_near_overflow = any(
            ((x := np.abs(y.value.astype(float))) > 1e18)[x < np.inf].any() for y in self._read
        )
        grows = np.isinf(value).any() and is_near_overflow and not self._only_chooses()
        if grows or (not is_exact and ((sizes > 1e3) & (sizes < 1e8)).any()):
            return None
        return Tensor(step.name, value, bool(is_exact), is_filtered)

    def _only_chooses(self):
        arithmetic = ("Add", "Sub", "Mul", "Div", "Pow", "Selu", "Mish", "Reduce", "CumSum", "Log")
        return not self.net.nodes[-1].op_type.startswith(arithmetic)

    def size(self):
        return self.pick((self.side, self.side, self.side, 1, self.between(1, 5)))

    def values(self, shape, dtype):
        """Few distinct ones, so that they tie. Half of the tensors also have some at the limits."""
        random, dtype = self.net.random, np.dtype(dtype)
        values = random.integers(-8, 9, shape)
        if dtype.kind == "b":
            return np.asarray(values > self.pick((0, 0, -9, 9)))
        if dtype.kind == "f":
            values, special = values / 4, self.dice.sample(_SPECIAL, 2)
        else:
            top = min(np.iinfo(dtype).max, 2**31 - 1)
            special = [top, -top, top // 21 + 1, 2**24 + 1, 46341, -100000007, 2148]
        if self.pick((0, 1)):
            values = np.where(random.random(shape) < 0.4, random.choice(special, shape), values)
        return np.asarray(values).astype(dtype)

    def fed(self, value):
        return self.given(value, True)

    def other(self, x, dtype=None, without=()):
        """An earlier tensor, a new input or a constant that broadcasts with `x`."""
        dtype = np.dtype(dtype or x.value.dtype)
        alike = [
            y
            for y in self.tensors
            if y.value.dtype == dtype and y.is_exact and not np.isin(y.value, without).any()
            if (y.value.shape, y.is_filtered) == (x.value.shape, x.is_filtered)
        ]
        if alike and self.pick((0, 1)):
            self._read.append(y := self.pick(alike))
            return y.name
        sizes = [self.pick((n, n, 1)) for n in x.shape[self.pick((0, 0, 1, len(x.shape))) :]]
        value = self.values(sizes, dtype)
        value = np.where(np.isin(value, without), np.array(7).astype(dtype), value)
        self._read.append(Tensor("", value, True, False))
        return self.given(value, self.pick((0, 1)))

    def axis(self, x):
        """One whose size is fixed."""
        return self.pick(range(x.is_filtered, x.value.ndim) or [None])

    def edge_activation(self, x):
        op = self.pick(_ACTIVATIONS.split())
        is_steep = op in ("Exp", "Log", "Sqrt") and not x.is_exact
        if x.kind == "f" and not is_steep:
            return Step(getattr(self.net, op)(x.name), op == "Relu")

    edge_activation_again = edge_activation

    def edge_whole(self, x):
        if x.kind != "b" and x.is_exact:
            op = self.pick(
                ("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Relu", "IsNaN", "IsInf")
            )
            return Step(getattr(self.net, op)(x.name))

    def edge_clip(self, x):
        bounds = self.pick([(0, 6), (-1, 1), (0,), (None, 2), (LOWEST,), (None, -LOWEST)])
        if x.kind == "f" or (x.value.dtype.itemsize > 2 and bounds[-1] in range(7)):
            numbers = (n if n is None else np.array(n, x.value.dtype) for n in bounds)
            return Step(self.net.Clip(x.name, *numbers))

    def edge_arithmetic(self, x):
        op = self.pick(("Add", "Sub", "Mul", "Mul", "Max", "Min"))
        if x.kind == "b":
            return None
        y = self.other(x)
        is_wild = x.kind == "f" and not (x.is_tame and self._read[-1].is_tame)
        if is_wild and not x.is_exact and op not in ("Max", "Min"):
            return None
        return Step(getattr(self.net, op)(*self.dice.sample([x.name, y], 2)))

    edge_arithmetic_again = edge_arithmetic

    def edge_quotient(self, x):
        if x.kind == "i":
            y = self.other(x, without=(0, -1))
            if self.pick((0, 1)):
                return Step(self.net.Div(x.name, y))
            # onnxruntime takes an fmod in doubles.
            is_small = (np.abs(x.value.astype(float)) < 2**53).all()
            return Step(self.net.Mod(x.name, y, fmod=int(is_small and self.pick((0, 1)))))
        if x.kind == "f" and x.is_exact:
            # No runtime keeps the sign of a 0, so a divisor is never computed.
            divisor = self.values([self.pick((n, 1)) for n in x.shape], "f")
            self._read.append(Tensor("", divisor, True, False))
            return Step(self.net.Div(x.name, self.given(divisor, self.pick((0, 1)))), False)

    def edge_hash(self, x):
        if x.kind == "i":
            wide = self.net.Mul(
                self.net.Cast(x.name, to=7), self.pick((3, 65599, 1000003, 2**33 + 1))
            )
            return Step(self.pick((wide, self.net.Mod(wide, self.pick((1009, 2**31 - 1))))))

    def edge_comparison(self, x):
        if x.kind == "b":
            op = self.pick(("And", "Or", "Xor"))
            return Step(
                self.pick((self.net.Not(x.name), getattr(self.net, op)(x.name, self.other(x))))
            )
        if x.is_exact:
            pair = self.dice.sample([x.name, self.other(x)], 2)
            return Step(getattr(self.net, self.pick(_COMPARISONS))(*pair))

    def edge_where(self, x):
        if x.kind == "b":
            dtype = self.pick(("f", "f", "int64", "int32"))
            return Step(self.net.Where(x.name, self.other(x, dtype), self.other(x, dtype)))
        pair = self.dice.sample([x.name, self.other(x)], 2)
        return Step(self.net.Where(self.other(x, bool), *pair))

    def edge_cast(self, x):
        dtype = np.dtype(self.pick(("f", "f", "int64", "int64", "int32", "uint8", "int16", bool)))
        if x.kind == "f" and dtype.kind in "iu":
            limits = np.iinfo(dtype)
            if not ((x.value >= limits.min) & (x.value < limits.max)).all():
                return None
        if x.is_exact and dtype != x.value.dtype:
            return Step(self.net.Cast(x.name, to=helper.np_dtype_to_tensor_dtype(dtype)))

    def edge_reduction(self, x):
        op, axis = self.pick(("Sum", "Max", "Min", "LogSumExp")), self.dice.randrange(x.value.ndim)
        # onnxruntime sums integers in doubles, and gives a max of nothing its own way.
        is_large = x.kind == "i" and np.abs(x.value.astype(float)).sum() >= 2 ** (
            8 * min(x.value.itemsize, 6) - 1
        )
        if x.has_nan or x.kind == "b" or (op == "Sum" and (is_large or self._has_masks(x))):
            return None
        if op == "LogSumExp" and (x.kind != "f" or (np.abs(x.value) == -LOWEST).any()):
            return None
        if op != "Sum" and not x.value.shape[axis]:
            return None
        y = getattr(self.net, f"Reduce{op}")(
            x.name, [axis], keepdims=self.pick((0, 1)) if axis else 1
        )
        return Step(y, op != "LogSumExp", x.is_filtered and axis > 0)

    def _has_masks(self, x):
        return x.kind == "f" and (np.abs(x.value[np.isfinite(x.value)]) > 4096).any()

    def _overflows(self, x):
        """Core AI stops the process at a sum beyond an int64, which ONNX leaves undefined."""
        return x.kind == "i" and np.abs(x.value.astype(float)).sum() >= 2.0**61

    def edge_running_sum(self, x):
        if x.kind != "b" and not self._has_masks(x):
            flags = {"exclusive": self.pick((0, 0, 1)), "reverse": self.pick((0, 0, 1))}
            axis = self.dice.randrange(x.value.ndim)
            return None if self._overflows(x) else Step(self.net.CumSum(x.name, axis, **flags))

    def edge_softmax(self, x):
        op, axis = self.pick(("Softmax", "Softmax", "LogSoftmax")), self.axis(x)
        if x.kind == "f" and axis is not None and (x.is_exact or not self._has_masks(x)):
            return Step(getattr(self.net, op)(x.name, axis=axis), False)

    def edge_position(self, x):
        axis = self.axis(x)
        if x.kind == "b" or x.has_nan or not x.is_exact or axis is None:
            return None
        if self.pick((0, 0, 1)):
            k, largest = [self.between(1, x.shape[axis])], self.pick((0, 1))
            return Step(self.pick(self.net.TopK(x.name, k, axis=axis, largest=largest, outputs=2)))
        find = self.pick((self.net.ArgMax, self.net.ArgMin))
        found = find(x.name, axis=axis, select_last_index=self.pick((0, 0, 1)))
        return Step(found)

    def edge_look_up(self, x):
        """By positions that an earlier step found."""
        sources = [y for y in self.tensors if y.value.ndim == x.value.ndim and y is not x]
        if x.value.dtype == np.int64 and sources and not x.is_filtered:
            self._read.append(source := self.pick(sources))
            axis = self.dice.randrange(x.value.ndim)
            return Step(self.net.GatherElements(source.name, x.name, axis=axis))

    edge_look_up_again = edge_look_up

    def edge_max_pool(self, x):
        if x.kind == "f" and x.value.ndim in (3, 4) and not x.has_nan and not x.is_filtered:
            pooled = self.net.MaxPool(x.name, **self.window(x.shape))
            # onnxruntime gives the lowest float for some windows of -inf, and -inf for others.
            return Step(self.net.Max(pooled, -1e20) if np.isneginf(x.value).any() else pooled)

    def edge_move(self, x):
        if not x.is_filtered:
            return Step(getattr(self, f"step_{self.pick(_MOVES.split())}")(x.name, x.shape))

    edge_move_again = edge_move

    def edge_pad_or_join(self, x):
        if self.pick((0, 1)):
            return Step(self.net.Concat(x.name, x.name, axis=self.dice.randrange(x.value.ndim)))
        pads = [self.pick((0, 0, 1, 2)) for _ in range(2 * x.value.ndim)]
        return Step(self.net.Pad(x.name, pads, self.values((), x.value.dtype)))

    def edge_filter(self, x):
        if not x.is_filtered:
            keep = self.fed(self.values(x.shape[:1], bool))
            return Step(self.net.Compress(x.name, keep, axis=0), is_filtered=True)

    def edge_scatter(self, x):
        mode = self.pick(("none", "add", "max"))
        is_wild = x.has_nan or self._has_masks(x) or self._overflows(x)
        if x.is_filtered or x.kind == "b" or (mode != "none" and is_wild):
            return None
        places = self.fed(np.array([[self.dice.randrange(x.shape[0])] for _ in range(2)]))
        rows = self.net.Gather(x.name, [0, -1])
        return Step(self.net.ScatterND(x.name, places, rows, reduction=mode))

    def edge_layer(self, x):
        if x.is_tame and not x.is_filtered:
            y = getattr(self, f"step_{self.pick(_LAYERS.split())}")(x.name, x.shape)
            return y and Step(y, False)

    edge_layer_again = edge_layer

    def edge_product(self, x):
        rank, net = x.value.ndim, self.net
        if not x.is_tame or rank < 2:
            return None
        turned = net.Transpose(x.name, perm=[*range(rank - 2), rank - 1, rank - 2])
        if self.pick((0, 1)):
            return Step(net.MatMul(turned, x.name), False, x.is_filtered and rank > 2)
        batches = [self.size() if n == 1 else self.pick((1, n)) for n in x.shape[:-2]]
        batches = [1, *batches[1:]] if x.is_filtered and batches else batches
        other = net.noise(*batches[self.pick((0, 0, 1)) :], x.shape[-1], self.size())
        return Step(net.MatMul(x.name, self.given(other, self.pick((0, 1)))), False)

    def edge_attention(self, x):
        rank, net = x.value.ndim, self.net
        if not (x.is_tame and x.is_exact) or rank < 3 or x.is_filtered:
            return None
        scores = net.MatMul(
            x.name, net.Transpose(x.name, perm=[*range(rank - 2), rank - 1, rank - 2])
        )
        is_seen = self.given(self.values((x.shape[-2],) * 2, bool), self.pick((0, 1)))
        scores = net.Where(is_seen, net.Mul(scores, 0.25), self.pick((-1e4, -1e9, LOWEST, -np.inf)))
        weights = net.Softmax(scores)
        weights = net.Where(net.IsNaN(weights), 0.0, weights)
        return Step(net.MatMul(weights, x.name), False) if np.abs(x.value).max() < 9 else None

    def edge_loop(self, x):
        if x.is_filtered or x.kind == "b" or not (x.kind == "i" or x.is_tame):
            return None
        turns, dtype = self.between(0, 3), x.value.dtype
        index = self.fed(np.array(self.dice.randrange(x.shape[0]) if turns else 99))

        def turn(state):
            return self.net.Add(
                self.net.Mul(state, np.array(3, dtype)), self.net.Gather(x.name, index)
            )

        return Step(
            self.net.loop(
                self.given(np.array(turns), not turns or self.pick((0, 1))), x.name, turn, dtype
            )
        )

    def edge_branch(self, x):
        if x.kind != "b":
            ops = self.dice.sample((self.net.Neg, self.net.Abs, self.net.Identity), 2)
            then, other = (self.net.body(lambda op=op: [op(x.name)]) for op in ops)
            return Step(
                self.net.If(self.fed(self.values((), bool)), then_branch=then, else_branch=other)
            )
