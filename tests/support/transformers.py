"""Small transformers with seeded weights, written in the ways that exporters write them.

Every size is read from the input's shape, so one file serves any batch and length.
"""

import math

import numpy as np

from tests.support.onnx_nets import Net
from tests.support.op_catalogue import ints

WORDS, WIDTH, HEADS, POSITIONS = 50, 16, 4, 64
EACH = WIDTH // HEADS
LOWEST = float(np.finfo("f").min)
# PyTorch's scaled_dot_product_attention, its older eager form, and ONNX's own op.
STYLES = ("guarded", "eager", "operator")


class Transformer(Net):
    def __init__(self, style, seed=0):
        super().__init__({"guarded": 18, "eager": 14, "operator": 23}[style], seed)
        self.style = style

    def dense(self, x, inputs=WIDTH, outputs=WIDTH):
        weights = self.weights(outputs, inputs).T.copy()
        return self.Add(self.noise(outputs) * np.float32(0.1), self.MatMul(x, weights))

    def mean(self, x):
        return self.ReduceMean(x, ints(-1)) if self.opset >= 18 else self.ReduceMean(x, axes=[-1])

    def layer_norm(self, x):
        gain, shift = self.noise(WIDTH) * np.float32(0.1) + 1, self.noise(WIDTH) * np.float32(0.1)
        if self.opset >= 17:
            return self.LayerNormalization(x, gain, shift, epsilon=1e-12)
        centred = self.Sub(x, self.mean(x))
        deviation = self.Sqrt(self.Add(self.mean(self.Pow(centred, 2.0)), 1e-12))
        return self.Add(self.Mul(self.Div(centred, deviation), gain), shift)

    def rms_norm(self, x):
        gain = self.noise(WIDTH) * np.float32(0.1) + 1
        if self.opset >= 23:
            return self.RMSNormalization(x, gain, epsilon=1e-6)
        root = self.Sqrt(self.Add(self.mean(self.Pow(x, 2.0)), 1e-6))
        return self.Mul(gain, self.Mul(x, self.Div(1.0, root)))

    def gelu(self, x, *, by_tanh=False):
        if self.opset >= 20:
            return self.Gelu(x, approximate="tanh" if by_tanh else "none")
        if by_tanh:
            cubic = self.Add(x, self.Mul(self.Pow(x, 3.0), 0.044715))
            curve = self.Tanh(self.Mul(cubic, math.sqrt(2 / math.pi)))
        else:
            curve = self.Erf(self.Div(x, math.sqrt(2)))
        return self.Mul(self.Mul(x, 0.5), self.Add(curve, 1.0))

    def length(self, x, axis=1):
        return self.Gather(self.Shape(x), axis)

    def by_head(self, x, heads=HEADS):
        split = self.Reshape(self.dense(x, WIDTH, heads * EACH), ints(0, 0, heads, EACH))
        return self.Transpose(split, perm=[0, 2, 1, 3])

    def rotated(self, x, positions):
        """`positions` is [batch, length]."""
        speeds = (100.0 ** -np.arange(0, 1, 2 / EACH)).astype("f")
        if self.opset >= 23:
            angles = np.outer(np.arange(POSITIONS, dtype="f"), speeds)
            return self.RotaryEmbedding(x, np.cos(angles), np.sin(angles), positions)
        angles = self.Mul(self.Unsqueeze(self.Cast(positions, to=1), ints(1, 3)), speeds)
        angles = self.Concat(angles, angles, axis=-1)
        first, second = self.Split(x, ints(EACH // 2, EACH // 2), axis=-1, outputs=2)
        turned = self.Concat(self.Neg(second), first, axis=-1)
        return self.Add(self.Mul(x, self.Cos(angles)), self.Mul(turned, self.Sin(angles)))

    def relative_bias(self, positions):
        """A learned value for each head and each distance, as T5 has."""
        distances = self.Sub(self.Unsqueeze(positions, ints(1)), self.Unsqueeze(positions, ints(2)))
        bias = self.Gather(self.noise(9, HEADS), self.Add(self.Clip(distances, -4, 4), 4))
        return self.Transpose(bias, perm=[0, 3, 1, 2])

    def mixed(self, q, k, v, is_seen, bias=None, shared=1):
        """`is_seen` is boolean, and `shared` is the number of query heads to a key head."""
        if self.style == "operator":
            is_seen = self.Expand(
                is_seen, self.Concat(self.Shape(q, start=2, end=3), ints(1), axis=0)
            )
            mask = is_seen if bias is None else self.Where(is_seen, bias, -np.inf)
            return self.Attention(q, k, v, mask)
        k, v = (self.repeated(x, shared) for x in (k, v)) if shared > 1 else (k, v)
        k = self.Transpose(k, perm=[0, 1, 3, 2])
        if self.style == "eager":
            scores = self.Div(self.MatMul(q, k), math.sqrt(EACH))
            mask = self.Mul(self.Sub(1.0, self.Cast(is_seen, to=1)), LOWEST)
        else:
            scores = self.MatMul(self.Mul(q, EACH**-0.25), self.Mul(k, EACH**-0.25))
            mask = self.Where(is_seen, 0.0, -np.inf)
        weights = self.Softmax(self.Add(scores if bias is None else self.Add(scores, bias), mask))
        if self.style == "guarded":
            weights = self.Where(self.IsNaN(weights), 0.0, weights)
        return self.MatMul(weights, v)

    def repeated(self, x, times):
        copies = self.Expand(self.Unsqueeze(x, ints(2)), ints(1, 1, times, 1, 1))
        batch = self.Slice(self.Shape(x), ints(0), ints(1))
        return self.Reshape(copies, self.Concat(batch, ints(HEADS, -1, EACH), axis=0))

    def joined(self, heads):
        return self.dense(self.Reshape(self.Transpose(heads, perm=[0, 2, 1, 3]), ints(0, 0, -1)))


def encoder(style, positions="learned", shape=("batch", "seq")):
    """Gives `tokens`, and their masked mean as `embedding`."""
    net = Transformer(style)
    ids, mask = (
        net.input((1, 16), n, np.ones((1, 16), int), shape) for n in ("input_ids", "attention_mask")
    )
    places = net.Expand(net.Range(0, net.length(ids), 1), net.Shape(ids))
    x = net.Gather(net.noise(WORDS, WIDTH), ids)
    if positions == "learned":
        x = net.Add(x, net.Gather(net.noise(POSITIONS, WIDTH), places))
    is_seen = net.Unsqueeze(net.Cast(mask, to=9), ints(1, 2))
    bias = net.relative_bias(places) if positions == "relative" else None
    for _ in range(2):
        q, k, v = (net.by_head(x) for _ in range(3))
        q, k = (net.rotated(each, places) for each in (q, k)) if positions == "rotary" else (q, k)
        x = net.layer_norm(net.Add(x, net.joined(net.mixed(q, k, v, is_seen, bias))))
        x = net.layer_norm(net.Add(x, net.dense(net.gelu(net.dense(x, WIDTH, 32)), 32)))
    weights = net.Unsqueeze(net.Cast(mask, to=1), ints(2))
    total, words = (net.ReduceSum(y, ints(1), keepdims=0) for y in (net.Mul(x, weights), weights))
    net.Identity(x, outputs=["tokens"])
    net.Div(total, net.Clip(words, 1e-9), outputs=["embedding"])
    return net, ["tokens", "embedding"]


def decoder(style):
    """Rotary positions, shared key heads, a cache, and one table for both ends."""
    net = Transformer(style)
    axes = {"input_ids": "seq", "attention_mask": "total", "position_ids": "seq"}
    ids, mask, places = (
        net.input((1, 1), name, np.ones((1, 1), int), ["batch", axis])
        for name, axis in axes.items()
    )
    table = net.noise(WORDS, WIDTH)
    x = net.Gather(table, ids)
    total = net.length(mask)
    rows = net.Unsqueeze(net.Range(net.Sub(total, net.length(ids)), total, 1), ints(1))
    is_earlier = net.LessOrEqual(net.Range(0, total, 1), rows)
    is_seen = net.And(is_earlier, net.Unsqueeze(net.Cast(mask, to=9), ints(1, 2)))
    for layer in range(2):
        normed = net.rms_norm(x)
        new = net.rotated(net.by_head(normed, 2), places), net.by_head(normed, 2)
        k, v = (
            net.Concat(
                net.input((1, 2, 1, EACH), f"past_{index}", declared=["batch", 2, "past", EACH]),
                each,
                axis=2,
                outputs=[f"present_{index}"],
            )
            for index, each in enumerate(new, 2 * layer)
        )
        q = net.rotated(net.by_head(normed), places)
        x = net.Add(x, net.Mul(net.joined(net.mixed(q, k, v, is_seen, shared=2)), 3.0))
        hidden = net.gelu(net.dense(net.rms_norm(x), WIDTH, 32), by_tanh=True)
        x = net.Add(x, net.Mul(net.dense(hidden, 32), 3.0))
    # With random weights the likeliest token would always be the last one, so the sign is turned.
    net.MatMul(net.Neg(net.rms_norm(x)), table.T.copy(), outputs=["logits"])
    return net, ["logits", *(f"present_{index}" for index in range(4))]


def generate(run, feeds, steps, past="past"):
    """Greedy tokens. `feeds` are the first step's, and each `present` comes back as a `past`."""
    feeds, tokens = dict(feeds), []
    for _ in range(steps):
        results = run(feeds)
        assert all(np.isfinite(value).all() for value in results.values())
        tokens.append(results["logits"][:, -1:].argmax(-1))
        feeds |= {n.replace("present", past): x for n, x in results.items() if n != "logits"}
        feeds["input_ids"] = tokens[-1]
        if "attention_mask" in feeds:
            feeds["attention_mask"] = np.pad(
                feeds["attention_mask"], [(0, 0), (0, 1)], constant_values=1
            )
        if "position_ids" in feeds:
            feeds["position_ids"] = feeds["position_ids"][:, -1:] + 1
    return np.hstack(tokens).tolist()
