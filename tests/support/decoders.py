"""Small decoders with seeded weights, in the forms that exporters give them."""

from itertools import pairwise

import numpy as np
import onnxruntime

from tests.support.op_catalogue import ints
from tests.support.transformers import EACH, HEADS, POSITIONS, WIDTH, WORDS, Transformer

ENCODED = 5


class Decoder(Transformer):
    """With `counts`, it takes no mask and no positions, and goes by the length of its cache."""

    def __init__(self, style="guarded", *, counts=False, one_by_one=False):
        super().__init__(style)
        axes = {"input_ids": 1 if one_by_one else "seq"}
        axes |= {} if counts else {"attention_mask": "total", "position_ids": axes["input_ids"]}
        self.ids, *rest = (
            self.input((1, 1), name, np.ones((1, 1), int), ["batch", axis])
            for name, axis in axes.items()
        )
        self.mask, self.places = rest or (None, None)
        self.pasts, self.presents = [], []

    def cache(self, heads):
        name = f"past_{len(self.pasts)}"
        self.pasts.append(
            self.input((1, heads, 1, EACH), name, declared=["batch", heads, "past", EACH])
        )

    def appended(self, new):
        past, name = self.pasts[len(self.presents)], f"present_{len(self.presents)}"
        self.presents.append(self.Concat(past, new, axis=2, outputs=[name]))
        return name


def decoder(
    style="guarded",
    positions="rotary",
    *,
    shared=2,
    window=None,
    sees_ahead=0,
    encoder=False,
    gain=3.0,
    words=WORDS,
    inner=(32,),
    **ports,
):
    """`positions` is learned, rotary, relative or none.

    `shared` query heads have one key head. The second layer has the `window`. `inner` are the
    widths of the layers after each attention.
    """
    net = Decoder(style, **ports)
    for _ in range(4):
        net.cache(HEADS // shared)
    past = net.length(net.pasts[0], 2)
    total = net.Add(past, net.length(net.ids))
    rows, columns = net.Range(past, total, 1), net.Range(0, total, 1)
    places = net.places or net.Unsqueeze(rows, ints(0))
    distances = net.Sub(net.Unsqueeze(rows, ints(1)), columns)
    is_seen = net.Unsqueeze(net.GreaterOrEqual(distances, -sees_ahead), ints(0, 1))
    if net.mask:
        is_seen = net.And(is_seen, net.Unsqueeze(net.Cast(net.mask, to=9), ints(1, 2)))
    table, bias = net.noise(words, WIDTH), None
    x = net.Gather(table, net.ids)
    if positions == "learned":
        x = net.Add(x, net.Gather(net.noise(POSITIONS, WIDTH), places))
    elif positions == "relative":
        bias = net.Gather(net.noise(9, HEADS), net.Clip(distances, 0, 8))
        bias = net.Unsqueeze(net.Transpose(bias, perm=[2, 0, 1]), ints(0))
    encoded = net.input((1, ENCODED, WIDTH), "encoder_hidden_states") if encoder else None
    for layer in range(2):
        normed = net.rms_norm(x)
        q, k, v = net.by_head(normed), *(net.by_head(normed, HEADS // shared) for _ in range(2))
        if positions == "rotary":
            q, k = (net.rotated(each, places) for each in (q, k))
        seen = net.And(is_seen, net.Less(distances, window)) if window and layer else is_seen
        mixed = net.mixed(q, net.appended(k), net.appended(v), seen, bias, shared)
        x = net.Add(x, net.Mul(net.joined(mixed), gain, name=f"gain{layer}"))
        if encoder:
            keys = net.Transpose(net.by_head(encoded), perm=[0, 1, 3, 2])
            weights = net.Softmax(net.MatMul(net.by_head(net.rms_norm(x)), keys))
            x = net.Add(x, net.joined(net.MatMul(weights, net.by_head(encoded))))
        hidden = net.rms_norm(x)
        for sizes in pairwise((WIDTH, *inner)):
            hidden = net.gelu(net.dense(hidden, *sizes), by_tanh=True)
        x = net.Add(x, net.Mul(net.dense(hidden, inner[-1]), 3.0))
    # With random weights the likeliest token would always be the last one, so the sign is turned.
    net.MatMul(net.Neg(net.rms_norm(x)), table.T.copy(), outputs=["logits"])
    return net, ["logits", *(f"present_{index}" for index in range(4))]


def saved(folder, name="net", *arguments, **form):
    net, outputs = decoder(*arguments, **form)
    return net.save(folder, *outputs, name=name)


def merged(folder):
    """As Optimum writes an encoder-decoder: an If over the first call and the later ones."""
    net = Decoder(counts=True, one_by_one=True)
    net.cache(HEADS), net.cache(HEADS)
    encoded = net.input((1, ENCODED, WIDTH), "encoder_hidden_states")
    kept = [net.input((1, HEADS, ENCODED, EACH), f"past_key_values.0.encoder.{x}") for x in "kv"]
    flag, x = (
        net.input((1,), "use_cache_branch", np.array([True])),
        net.Gather(net.noise(WORDS, WIDTH), net.ids),
    )
    new = [net.by_head(x) for _ in range(3)]

    def attended(q, k, v):
        return net.MatMul(net.Softmax(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2]))), v)

    def call(own, others):
        heads = attended(attended(new[0], *own), *others)
        return [net.dense(net.joined(heads), WIDTH, WORDS), *map(net.Identity, (*own, *others))]

    def later():
        return call([net.Concat(*x, axis=2) for x in zip(net.pasts, new[1:], strict=True)], kept)

    def first():
        return call(new[1:], [net.by_head(encoded) for _ in "kv"])

    names = ["logits", "present_0", "present_1", *(f"present.0.encoder.{x}" for x in "kv")]
    net.If(flag, then_branch=net.body(later), else_branch=net.body(first), outputs=names)
    return net.save(folder, *names)


def greedy_tokens(source, prompt, steps, others=()):
    """From onnxruntime, one token at a time, starting with an empty cache."""
    session, tokens, feeds = onnxruntime.InferenceSession(source), list(prompt), dict(others)
    ports = {port.name: port.shape for port in session.get_inputs()}
    pasts = [name for name in ports if "past" in name]
    feeds |= {name: np.zeros((1, ports[name][1], 0, ports[name][3]), "f") for name in pasts}
    for place in range(len(prompt) + steps - 1):
        counts = {"attention_mask": [1] * (place + 1), "position_ids": [place]}
        feeds |= {n: np.array([x]) for n, x in counts.items() if n in ports}
        logits, *presents = session.run(None, feeds | {"input_ids": np.array([[tokens[place]]])})
        feeds |= dict(zip(pasts, presents, strict=True))
        tokens += [int(logits.argmax())] * (place + 1 == len(tokens))
    return tokens[len(prompt) :]
