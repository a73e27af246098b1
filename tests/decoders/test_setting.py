import onnx
import pytest
from onnx import numpy_helper

from poolbuild.errors import ModelError, UsageError
from poolbuild.jobs import Decoder
from poolbuild.project.settings import parse_table
from tests.support.compiling import Artifact
from tests.support.decoders import decoder
from tests.support.transformers import WIDTH, WORDS, encoder


@pytest.mark.parametrize(
    ("table", "parsed"),
    [
        ({"context": 2048}, Decoder(2048, (64,))),
        ({"context": 32}, Decoder(32, (16,))),
        ({"context": 256, "prefill": 8}, Decoder(256, (8,))),
        ({"context": 256, "prefill": [64, 8, 64]}, Decoder(256, (8, 64))),
        ({"context": 32, "calibrate": False}, Decoder(32, (16,), None, False)),
    ],
)
def test_what_it_takes(table, parsed):
    assert parse_table({"decoder": table}, "model") == {"decoder": parsed}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (True, "a table such as"),
        ({}, "no context"),
        ({"contxt": 64}, "context"),
        ({"context": 64, "calibrate": "no"}, "true or false"),
        ({"context": "2k"}, "a context of"),
        ({"context": 64, "prefill": [64]}, "a prefill of 1 to 63"),
    ],
)
def test_what_it_refuses(table, message):
    with pytest.raises(UsageError, match=message):
        parse_table({"decoder": table}, "model")


def test_a_model_without_a_cache_is_refused(tmp_path):
    net, outputs = encoder("eager")
    with pytest.raises(ModelError, match="no input that holds earlier keys"):
        Artifact(net.save(tmp_path, *outputs), "tflite", decoder=Decoder(32, (4,)))


@pytest.mark.parametrize("target", ["tflite", "mlpackage"])
def test_functions_share_one_copy_of_the_weights(target, tmp_path):
    net, outputs = decoder()
    source = net.save(tmp_path, *outputs)
    tensors = map(numpy_helper.to_array, onnx.load(source).graph.initializer)
    row = next(x for x in tensors if x.shape == (WORDS, WIDTH))[7].tobytes()
    path = Artifact(source, target, decoder=Decoder(32, (4, 8))).path
    files = [file for file in (path, *path.rglob("*")) if file.is_file()]
    assert sum(file.read_bytes().count(row) for file in files) == 1
