"""TFLite metadata and 8-bit pixels. `make test-zoo` has MediaPipe itself read them."""

import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import encode, packer
from flatbuffers.table import Table

from poolbuild import convert_model
from poolbuild.targets import GENERAL_TARGETS, TARGETS
from tests.engine.conftest import project  # noqa: F401
from tests.support.compiling import assert_close, needs_runtime
from tests.support.onnx_nets import Net, run_onnxruntime

pytestmark = pytest.mark.usefixtures("warm_workers")

LABELS = ["cat", "dog", "crème brûlée"]
MEAN, STD = [124.0, 116.0, 104.0], [58.0, 57.0, 56.0]


class Fields(Table):
    """A flatbuffer's table, read with Google's library by the places of its fields."""

    def _at(self, place):
        return self.Offset(4 + 2 * place)

    def text(self, place):
        return self.String(self.Pos + self._at(place)).decode()

    def byte(self, place):
        return self.Bytes[self.Pos + self._at(place)]

    def table(self, place):
        return Fields(self.Bytes, self.Indirect(self.Pos + self._at(place)))

    def first(self, place):
        return Fields(self.Bytes, self.Indirect(self.Vector(self._at(place))))

    def floats(self, place):
        at = self._at(place)
        return np.frombuffer(self.Bytes, "<f4", self.VectorLen(at), self.Vector(at)).tolist()


def metadata_of(path):
    model = schema.Model.GetRootAs(path.read_bytes())
    if model.Metadata(0).Name() != b"TFLITE_METADATA":
        return None
    data = model.Buffers(model.Metadata(0).Buffer()).DataAsNumpy().tobytes()
    assert data[4:8] == b"M001"
    return Fields(data, encode.Get(packer.uoffset, data, 0))


def classifier(folder):
    net = Net()
    x = net.Relu(net.conv(net.input([1, 3, 8, 8]), 3, 8, 3, 3, pads=[1] * 4))
    net.Gemm(net.Flatten(net.GlobalAveragePool(x)), net.weights(3, 8), transB=1, name="head")
    (folder / "labels.txt").write_text("\r\n".join(LABELS), "utf-8-sig")
    return net.save(folder)


def convert(folder, name="net.tflite", layout="nhwc", **image):
    settings = {
        "layout": layout,
        "image-inputs": {"x": {"mean": MEAN, "std": STD, **image}},
        "labels": str(folder / "labels.txt"),
        "rename": {"x": "image", "head_out": "scores"},
        "metadata": {"author": "Example Ltd", "version": "1.2", "licence": "MIT"},
    }
    result = convert_model(classifier(folder), folder / name, settings=settings, force=True)
    assert result.ok, result.error
    return folder / name, [note for note in result.warnings if " is NHWC " not in note]


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_pixels_that_are_prepared_as_the_metadata_says_are_normalised_once(tmp_path, dtype):
    path, warnings = convert(tmp_path, dtype=dtype)
    assert warnings == []
    image = metadata_of(path).first(3).first(2)
    assert (image.text(0), image.table(3).byte(0), image.table(3).table(1).byte(0)) == (
        "image",
        2,
        1,
    )
    normalization = image.first(4).table(1)
    pixels = np.random.default_rng(0).integers(0, 256, (1, 8, 8, 3))
    prepared = (pixels - normalization.floats(0)[0]) / normalization.floats(1)[0]
    runner = Interpreter(str(path)).get_signature_runner()
    normalised = ((pixels - MEAN) / STD).transpose(0, 3, 1, 2).astype(np.float32)
    expected = run_onnxruntime(tmp_path / "net.onnx", {"x": normalised})["head_out"]
    assert_close(runner(image=prepared.astype(dtype))["scores"], expected)


def test_labels_names_and_the_metadata_setting(tmp_path):
    path, _ = convert(tmp_path)
    root = metadata_of(path)
    assert [root.text(place) for place in (2, 4, 5)] == ["1.2", "Example Ltd", "MIT"]
    scores = root.first(3).first(3)
    assert (scores.text(0), scores.first(6).byte(2)) == ("scores", 2)
    with zipfile.ZipFile(path) as archive:
        assert archive.read(scores.first(6).text(0)).decode().splitlines() == LABELS
        assert archive.infolist()[0].date_time == (1980, 1, 1, 0, 0, 0)
    # Android's reader takes the offset of the archive's directory from the start of the file.
    data = path.read_bytes()
    assert data[int.from_bytes(data[-6:-2], "little") :].startswith(b"PK\x01\x02")
    assert convert(tmp_path, "again.tflite")[0].read_bytes() == data


def test_an_input_that_mediapipe_would_fill_wrongly_is_not_called_rgb(tmp_path):
    path, [warning] = convert(tmp_path, color="BGR")
    assert "BGR" in warning and metadata_of(path).first(3).first(2).table(3).table(1).byte(0) == 0
    path, [warning] = convert(tmp_path, layout="source")
    assert (
        'layout = "nhwc"' in warning and metadata_of(path).first(3).first(2).table(3).byte(0) == 1
    )


def test_without_those_settings_there_is_none(tmp_path):
    assert convert_model(classifier(tmp_path), tmp_path / "net.tflite").ok
    assert metadata_of(tmp_path / "net.tflite") is None


@pytest.mark.parametrize("precision", ["fp16", "int8-full"])
@pytest.mark.parametrize("target", GENERAL_TARGETS)
def test_8_bit_pixels_verify_in_every_target(project, target, precision):  # noqa: F811
    needs_runtime(target)
    classifier(project.root / "models")
    for seed in range(3):
        pixels = np.random.default_rng(seed).integers(0, 256, (1, 3, 8, 8))
        np.savez(project.root / f"{seed}.npz", x=pixels)
    project.configure(
        f'targets = ["{target}"]\nprecision = "{precision}"\nsamples = "*.npz"\nlayout = "nhwc"\n'
        f'image-inputs.x = {{ mean = {MEAN}, std = {STD}, dtype = "uint8" }}'
    )
    [model] = project.build(verify=True).models
    assert model.ok and model.verifications[0].passed, model.error
    [port] = project.manifest("net")["artifacts"][0]["ports"]["inputs"]
    expected = "image" if TARGETS[target].has_image_ports else "uint8"
    assert port["dtype"] == expected or any("has no uint8" in note for note in model.warnings)
