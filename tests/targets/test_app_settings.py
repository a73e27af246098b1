"""Images, labels, names, metadata, deployment targets and precisions."""

import json

import numpy as np
import onnx
import pytest

import poolbuild
from poolbuild.encoding import wire
from poolbuild.targets import TARGETS
from tests.support import apple
from tests.support.apple import ct
from tests.support.compiling import EVERY_TARGET, assert_close, runtime
from tests.support.onnx_nets import Net, run_onnxruntime

pytestmark = pytest.mark.usefixtures("warm_workers")

mb = ct.converters.mil.Builder
CORE_ML = ["mlpackage", "mlmodel"]
LABELS = ["cat", "dog", "crème brûlée", "sea lion"]


class Project:
    def __init__(self, root):
        self.root = root
        (root / "models").mkdir()
        (root / "labels.txt").write_text(
            "\r\n".join(LABELS) + "\r\n", encoding="utf-8-sig", newline=""
        )

    def classifier(self, shape=(1, 3, 8, 10), channels_last=False):
        self.net = net = Net()
        x = net.input(shape)
        x = net.Transpose(x, perm=[0, 3, 1, 2]) if channels_last else x
        x = net.Relu(
            net.conv(x, shape[3 if channels_last else 1], 64, 3, 3, pads=[1] * 4, name="conv")
        )
        x = net.Flatten(net.GlobalAveragePool(net.conv(x, 64, 64, 3, 3, name="wide")))
        net.Softmax(net.Gemm(x, net.weights(4, 64), transB=1), outputs=["y"])
        self.source = net.save(self.root / "models")

    def build(self, target, settings, verify=False):
        table = f'targets = ["{target}"]\n[models.net]\n{settings}\n'
        (self.root / "poolbuild.toml").write_text(table, encoding="utf-8")
        (self.result,) = poolbuild.build_models(root=self.root, verify=verify).models
        self.target, self.path = target, self.root / f"build/net.{target}"
        return self.result

    @property
    def manifest(self):
        return json.loads((self.root / "build/net.manifest.json").read_text())

    def run(self, x):
        (artifact,) = (a for a in self.manifest["artifacts"] if a["target"] == self.target)
        fed, wanted = {artifact["inputs"]["x"]: x}, artifact["outputs"]["y"]
        return runtime(TARGETS[self.target].runtime).run(self.path, fed, [wanted])[wanted].ravel()

    def expected(self, x):
        return run_onnxruntime(self.source, {"x": x.astype("f")})["y"].ravel()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def pixels(*shape):
    return np.random.default_rng(1).integers(0, 256, shape).astype("f")


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize(
    ("color", "mean", "std"),
    [("RGB", [124, 116, 104], [58, 57, 59]), ("BGR", [104, 117, 123], [64]), ("grey", [33], [78])],
)
def test_an_image_input_normalises_its_pixels(target, color, mean, std, project):
    given = pixels(1, len(mean), 8, 10)
    project.classifier(given.shape)
    image = f'image-inputs = {{ x = {{ color = "{color}", mean = {mean}, std = {std} }} }}'
    assert project.build(target, f'precision = "fp32"\n{image}', verify=True).status == "built"
    assert_close(
        project.run(given),
        project.expected((given - np.reshape(mean, (-1, 1, 1))) / np.reshape(std, (-1, 1, 1))),
    )
    assert project.manifest["settings"]["image-inputs"]["x"]["mean"] == mean


@pytest.mark.parametrize("target", ["mlpackage", "mlmodel", "tflite"])
def test_a_channels_last_image(target, project):
    given = pixels(1, 8, 10, 3)
    project.classifier(given.shape, channels_last=True)
    image = "image-inputs = { x = { mean = [1, 50, 200], std = 99 } }"
    assert project.build(target, f'precision = "fp32"\n{image}', verify=True).status == "built"
    fed = given.transpose(0, 3, 1, 2) if target in CORE_ML else given
    assert_close(project.run(fed), project.expected((given - [1, 50, 200]) / 99))
    assert target not in CORE_ML or "transpose" not in apple.op_types(apple.spec_of(project.path))


@pytest.mark.parametrize("target", ["mlpackage", "mlmodel", "onnx"])
def test_a_mean_image_is_cropped_at_its_centre_and_is_part_of_the_key(target, project):
    def save(mean):
        sizes = b"".join(
            wire.varint(number << 3) + wire.varint(size)
            for number, size in enumerate(mean.shape, 1)
        )
        (project.root / "mean.binaryproto").write_bytes(sizes + wire.delimited(5, mean.tobytes()))

    project.classifier()
    settings = 'precision = "fp32"\nimage-inputs.x = { mean = "mean.binaryproto", std = 50 }'
    given = pixels(1, 3, 8, 10)
    for mean in (pixels(1, 3, 12, 13), 255 - pixels(1, 3, 12, 13)):
        save(mean)
        assert project.build(target, settings).status == "built"
        assert_close(project.run(given), project.expected((given - mean[..., 2:10, 1:11]) / 50))


@pytest.mark.parametrize("target", CORE_ML)
@pytest.mark.parametrize("color", ["RGB", "BGR", "GRAY"])
def test_image_and_labels_are_what_apple_writes(target, color, project):
    channels = 1 if color == "GRAY" else 3
    mean, net = [8.0, 16.0, 32.0][:channels], Net()
    weights = net.weights(4, channels * 6)
    net.Softmax(
        net.Gemm(net.Flatten(net.input((1, channels, 2, 3))), weights, transB=1), outputs=["y"]
    )
    project.source = net.save(project.root / "models")
    image = f'image-inputs.x = {{ color = "{color}", mean = {mean}, std = 64 }}'
    assert (
        project.build(
            target, f'precision = "fp32"\nlabels = "labels.txt"\n{image}', verify=True
        ).status
        == "built"
    )

    @mb.program(input_specs=[mb.TensorSpec((1, channels, 2, 3))])
    def program(x):
        return mb.softmax(x=mb.linear(x=mb.reshape(x=x, shape=(1, -1)), weight=weights), name="y")

    bias = [-value / 64 for value in mean]
    layout = getattr(ct.colorlayout, color.replace("GRAY", "GRAYSCALE"))
    request = ct.ImageType(
        "x", (1, channels, 2, 3), 1 / 64, bias if channels == 3 else bias[0], layout
    )
    options = {"compute_precision": ct.precision.FLOAT32} if target == "mlpackage" else {}
    file = project.root / f"apple.{target}"
    theirs = apple.convert(
        program, file, inputs=[request], classifier_config=ct.ClassifierConfig(LABELS), **options
    )
    ours = apple.spec_of(project.path)
    for spec in (ours, theirs):
        spec.description.ClearField("metadata")
    assert (ours.description, ours.specificationVersion) == (
        theirs.description,
        theirs.specificationVersion,
    )
    assert apple.op_types(ours) == apple.op_types(theirs)
    if target == "mlpackage":
        apple.assert_apple_reexports_it_unchanged(project.path, project.root)
    else:
        for field in ("preprocessing", "stringClassLabels", "labelProbabilityLayerName"):
            assert getattr(ours.neuralNetworkClassifier, field) == getattr(
                theirs.neuralNetworkClassifier, field
            )
    given, scores = pixels(1, channels, 2, 3), theirs.description.predictedProbabilitiesName
    assert_close(
        project.run(given),
        runtime(TARGETS[target].runtime).run(file, {"x": given}, [scores])[scores],
    )


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('labels = "three.txt"', "there are 3 labels, and output 'y' has 4 classes"),
        ('labels = "absent.txt"', "absent.txt"),
        ('labels = "labels.txt"\ninput-shapes.x = [2, 3, 8, 8]', "makes one prediction"),
        ('image-inputs.x = { color = "GRAY" }', "a GRAY image is [N, 1, H, W]"),
        ("image-inputs.X = {}", "did you mean 'x'?"),
        ('image-inputs.x = { mean = "absent.binaryproto" }', "absent.binaryproto"),
        ('rename = { z = "scores" }', "rename names 'z'"),
        ('rename = { x = "y" }', "two tensors the name 'y'"),
        ('keep-fp32 = ["wid"]', "did you mean 'wide'?"),
        ('deployment-target = "iOS14"', "choose the mlmodel target"),
        ('deployment-target = "iOS15"\nprecision = "int8"', "int8 needs iOS16"),
    ],
)
def test_settings_that_do_not_fit_the_model(settings, words, project):
    project.classifier()
    (project.root / "three.txt").write_text("a\nb\nc\n")
    result = project.build("mlpackage", settings)
    assert result.status == "failed" and words in result.error


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("image-inputs.x = { mean = [1, 2] }", "one for each of RGB's 3 channels"),
        ("image-inputs.x = { std = 0 }", "a std is 0"),
        ('image-inputs.x = { colour = "RGB" }', "did you mean 'color'?"),
        ('metadata = { autor = "Example" }', "did you mean 'author'?"),
        ('deployment-target = "iOS12"', "unknown deployment target"),
    ],
)
def test_malformed_settings(settings, words, project):
    with pytest.raises(poolbuild.UsageError, match=words):
        project.build("mlpackage", settings)


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_rename(target, project):
    project.classifier()
    project.build(target, 'precision = "fp32"\nrename = { x = "image", y = "scores" }')
    (artifact,) = project.manifest["artifacts"]
    assert (artifact["inputs"], artifact["outputs"]) == ({"x": "image"}, {"y": "scores"})
    assert_close(project.run(project.net.feeds["x"]), project.expected(project.net.feeds["x"]))


METADATA = (
    'metadata = { author = "Exämple", licence = "MIT", description = "Pets", version = "1.2" }'
)


@pytest.mark.parametrize("target", CORE_ML)
def test_core_ml_metadata(target, project):
    project.classifier()
    project.build(target, METADATA)
    model = ct.models.MLModel(str(project.path), skip_model_load=True)
    assert (model.author, model.license, model.short_description, model.version) == (
        "Exämple",
        "MIT",
        "Pets",
        "1.2",
    )


def test_other_targets_hold_a_setting_or_say_that_they_do_not(project):
    project.classifier()
    result = project.build("onnx", f'{METADATA}\nlabels = "labels.txt"')
    assert {p.key: p.value for p in onnx.load(project.path).metadata_props}["license"] == "MIT"
    assert ["labels" in note for note in result.warnings] == [True]
    assert "stays fp32" in project.build("circle", 'precision = "int8"').warnings[0]
    assert project.manifest["artifacts"][0]["precision"] == "fp32"


def size_of(path):
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


@pytest.mark.parametrize("target", ["mlpackage", "tflite", "mnn"])
def test_int8_is_small_and_its_cost_is_reported(target, project):
    project.classifier()
    project.build(target, 'precision = "fp32"')
    full = size_of(project.path)
    result = project.build(target, 'precision = "int8"', verify=True)
    assert size_of(project.path) < 0.33 * full
    assert_close(
        project.run(project.net.feeds["x"]), project.expected(project.net.feeds["x"]), 2e-2
    )
    assert "int8 moves 'y' by up to" in str(result.verifications[0])
    project.build(target, 'precision = "int8"\nkeep-fp32 = ["w*"]')
    assert size_of(project.path) > 0.9 * full


def test_int8_is_what_apple_writes(project):
    from coremltools.optimize import coreml as optimize

    project.classifier()
    project.build("mlpackage", 'deployment-target = "iOS16"')
    config = optimize.OpLinearQuantizerConfig(mode="linear_symmetric", weight_threshold=1024)
    model = ct.models.MLModel(str(project.path), skip_model_load=True)
    theirs = optimize.linear_quantize_weights(model, optimize.OptimizationConfig(config)).get_spec()
    project.build("mlpackage", 'precision = "int8"')
    ours = apple.spec_of(project.path)
    apple.assert_apple_reexports_it_unchanged(project.path, project.root)

    def dequantizers(spec):
        found = [op for op in apple.block_of(spec).operations if op.type.startswith("constexpr")]
        return [(op.type, {k: v.type for k, v in op.attributes.items()}) for op in found]

    assert dequantizers(ours) == dequantizers(theirs) != []
    assert ours.specificationVersion == theirs.specificationVersion


@pytest.mark.parametrize("target", ["mlpackage", "mlmodel", "onnx", "tflite", "mnn"])
def test_a_weight_beyond_half_precision_keeps_its_layer_in_fp32(target, project):
    net = Net()
    x = net.Conv(
        net.input((1, 4, 3, 3), value=net.noise(1, 4, 3, 3) / 100),
        net.noise(8, 4, 1, 1) * 1e5,
        name="huge",
    )
    net.conv(x, 8, 8, 1, 1, outputs=["y"])
    project.source = net.save(project.root / "models")
    (warning,) = project.build(target, 'precision = "fp16"').warnings
    assert "'huge'" in warning and "stays in fp32" in warning
    assert_close(project.run(net.feeds["x"]), project.expected(net.feeds["x"]), 3e-3)


@pytest.mark.parametrize("target", CORE_ML)
@pytest.mark.parametrize(
    ("labels", "keys"),
    [
        ("crane,cat,crane,crane", "crane,cat,crane (2),crane (3)"),
        ("crane,crane,crane (2),cat", "crane,crane (3),crane (2),cat"),
        ("caf\u00e9,cafe\u0301,cat,dog", "caf\u00e9,cafe\u0301 (2),cat,dog"),
    ],
)
def test_a_repeated_label_loses_no_score(target, labels, keys, project):
    project.classifier()
    (project.root / "labels.txt").write_text(labels.replace(",", "\n"), encoding="utf-8")
    project.build(target, 'precision = "fp32"\nlabels = "labels.txt"')
    spec = ct.utils.load_spec(str(project.path))
    written = spec.neuralNetworkClassifier.stringClassLabels.vector
    if target == "mlpackage":
        (block,) = spec.mlProgram.functions["main"].block_specializations.values()
        (classes,) = block.operations[-1].inputs["classes"].arguments
        listed = classes.value.immediateValue.list.values
        written = [each.immediateValue.tensor.strings.values[0] for each in listed]
    assert list(written) == keys.split(",")
    x = project.net.feeds["x"]
    assert_close(project.run(x), project.expected(x))
