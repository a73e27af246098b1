"""A channel that dwarfs the others must not cost them their digits in a quantising kernel."""

import numpy as np
import pytest

from poolbuild.jobs import Decoder
from poolbuild.passes.decoder import outliers
from tests.support.compiling import Artifact
from tests.support.decoders import Decoder as SmallDecoder
from tests.support.transformers import HEADS, WIDTH, WORDS

WIDE = 128


def with_a_massive_channel(folder):
    net = SmallDecoder(counts=True, one_by_one=True)
    net.cache(HEADS), net.cache(HEADS)
    x = net.Gather(net.noise(WORDS, WIDTH), net.ids)
    k, v = (net.appended(net.by_head(x)) for _ in range(2))
    scores = net.MatMul(net.by_head(x), net.Transpose(k, perm=[0, 1, 3, 2]))
    x = net.joined(net.MatMul(net.Softmax(scores), v))
    gain, weights = np.ones(WIDE, "f"), net.weights(WIDE, WORDS)
    gain[7], weights[7] = 300, weights[7] / 300
    hidden = net.Mul(net.Tanh(net.dense(x, WIDTH, WIDE)), gain)
    net.MatMul(net.Abs(hidden), weights, outputs=["logits"])
    return net.save(folder, "logits", *net.presents)


@pytest.mark.parametrize("target", ["tflite", "onnx"])
def test_it_is_shrunk_and_its_weights_grow(target, tmp_path, monkeypatch):
    def error():
        options = {"precision": "int8-dynamic", "decoder": Decoder(8, ())}
        return Artifact(with_a_massive_channel(tmp_path), target, **options).verdict().error

    shrunk = error()
    monkeypatch.setattr(outliers, "_LEAST_FACTOR", np.inf)
    assert shrunk < 0.05 and error() > 4 * shrunk
