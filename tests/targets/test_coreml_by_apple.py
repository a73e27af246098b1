"""What stands in for Apple's runtime: its loader, its exporter, its converter and its builder."""

import numpy as np
import pytest

from poolbuild.verify.coreml.evaluator import SavedModel
from tests.support import apple
from tests.support.apple import ct
from tests.support.compiling import Artifact, assert_close
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.op_catalogue import CATALOGUE, ints, write
from tests.support.pool_cases import CASE_FILES, load_cases, write_case

mb = ct.converters.mil.Builder
RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.standard_normal(shape).astype("f")


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("name", CATALOGUE)
@pytest.mark.sweep
def test_apple_loads_and_reexports_every_op(name, precision, tmp_path):
    package = Artifact(write(name, tmp_path)[0], "mlpackage", precision=precision).path
    apple.assert_apple_reexports_it_unchanged(package, tmp_path)


@pytest.mark.parametrize("ios", ["iOS16", "iOS17", "iOS18", "iOS26"])
@pytest.mark.sweep
def test_apple_reexports_every_op_for_later_systems(ios, tmp_path):
    for name in CATALOGUE:
        artifact = Artifact(
            write(name, tmp_path)[0], "mlpackage", precision="fp16", deployment_target=ios
        )
        assert apple.spec_of(artifact.path).specificationVersion == getattr(ct.target, ios).value
        apple.assert_apple_reexports_it_unchanged(artifact.path, tmp_path)


@pytest.mark.parametrize("file", CASE_FILES)
@pytest.mark.sweep
def test_apple_loads_and_reexports_the_pooling_cases(file, tmp_path):
    for case in load_cases(file):
        package = Artifact(write_case(case, tmp_path), "mlpackage", precision="fp16").path
        apple.assert_apple_reexports_it_unchanged(package, tmp_path)


def test_apple_opens_the_package(tmp_path):
    package = Artifact(write("products", tmp_path)[0], "mlpackage").path
    model = ct.models.MLModel(str(package), skip_model_load=True)
    assert [feature.name for feature in model.get_spec().description.input] == ["x", "stack"]
    assert model.weights_dir.endswith("weights")


@pytest.mark.parametrize("target", ["mlpackage", "mlmodel"])
def test_our_encoding_is_protobufs_own(target, tmp_path):
    for name in CATALOGUE:
        path = Artifact(write(name, tmp_path)[0], target, precision="fp16").path
        file = path / "Data/com.apple.CoreML/model.mlmodel" if path.is_dir() else path
        spec = apple.spec_of(path)
        spec.DiscardUnknownFields()
        assert len(file.read_bytes()) == spec.ByteSize(), name


W, W3, WT, B, FC = (
    noise(4, 2, 3, 2),
    noise(3, 4, 2, 3, 2),
    noise(4, 3, 2, 3),
    noise(4),
    noise(3, 120),
)
POOL = {"kernel_sizes": [3, 2], "strides": [2, 1], "pad_type": "custom", "pad": [1, 2, 0, 1]}
ONNX_POOL = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 2, 1]}
POOL_3D = {
    "kernel_sizes": [2, 3, 2],
    "strides": [1, 2, 1],
    "pad_type": "custom",
    "pad": [1, 0, 1, 2, 0, 1],
}
ONNX_POOL_3D = {"kernel_shape": [2, 3, 2], "strides": [1, 2, 1], "pads": [1, 1, 0, 0, 2, 1]}
IMAGE, CLIP = (1, 4, 6, 5), (1, 4, 3, 6, 5)

# The same layer, said to Apple's converter and in ONNX.
TWINS = {
    "conv": (
        IMAGE,
        lambda x: mb.conv(
            x=x,
            weight=W,
            bias=B,
            groups=2,
            strides=[2, 1],
            dilations=[1, 2],
            pad_type="custom",
            pad=[1, 2, 0, 1],
        ),
        lambda n, x: n.Conv(x, W, B, group=2, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 1]),
    ),
    "conv_3d": (
        CLIP,
        lambda x: mb.conv(
            x=x, weight=W3, strides=[1, 2, 1], pad_type="custom", pad=[1, 0, 1, 2, 0, 1]
        ),
        lambda n, x: n.Conv(x, W3, strides=[1, 2, 1], pads=[1, 1, 0, 0, 2, 1]),
    ),
    "conv_transpose": (
        IMAGE,
        lambda x: mb.conv_transpose(x=x, weight=WT, groups=2, strides=[2, 3]),
        lambda n, x: n.ConvTranspose(x, WT, group=2, strides=[2, 3]),
    ),
    "linear": (
        (2, 120),
        lambda x: mb.linear(x=x, weight=FC, bias=B[:3]),
        lambda n, x: n.Gemm(x, FC, B[:3], transB=1),
    ),
    "max_pool": (IMAGE, lambda x: mb.max_pool(x=x, **POOL), lambda n, x: n.MaxPool(x, **ONNX_POOL)),
    "l2_pool": (IMAGE, lambda x: mb.l2_pool(x=x, **POOL), lambda n, x: n.LpPool(x, **ONNX_POOL)),
    "average_of_input": (
        IMAGE,
        lambda x: mb.avg_pool(x=x, exclude_padding_from_average=True, **POOL),
        lambda n, x: n.AveragePool(x, **ONNX_POOL),
    ),
    "average_of_padded": (
        IMAGE,
        lambda x: mb.avg_pool(x=x, **POOL),
        lambda n, x: n.AveragePool(x, count_include_pad=1, **ONNX_POOL),
    ),
    "max_pool_3d": (
        CLIP,
        lambda x: mb.max_pool(x=x, **POOL_3D),
        lambda n, x: n.MaxPool(x, **ONNX_POOL_3D),
    ),
    "average_3d": (
        CLIP,
        lambda x: mb.avg_pool(x=x, exclude_padding_from_average=True, **POOL_3D),
        lambda n, x: n.AveragePool(x, **ONNX_POOL_3D),
    ),
    "lrn": (
        IMAGE,
        lambda x: mb.local_response_norm(x=x, size=3, alpha=0.5, beta=0.75, k=2.0),
        lambda n, x: n.LRN(x, size=3, alpha=0.5, beta=0.75, bias=2.0),
    ),
    "prelu": (IMAGE, lambda x: mb.prelu(x=x, alpha=B), lambda n, x: n.PRelu(x, B.reshape(4, 1, 1))),
    "hard_sigmoid": (
        IMAGE,
        lambda x: mb.sigmoid_hard(x=x, alpha=0.25, beta=0.5),
        lambda n, x: n.HardSigmoid(x, alpha=0.25),
    ),
    "softmax": (IMAGE, lambda x: mb.softmax(x=x, axis=2), lambda n, x: n.Softmax(x, axis=2)),
    "softmax_of_channels": (
        IMAGE,
        lambda x: mb.softmax(x=x, axis=1),
        lambda n, x: n.Softmax(x, axis=1),
    ),
    "concat": (
        IMAGE,
        lambda x: mb.concat(values=[x, x], axis=1),
        lambda n, x: n.Concat(x, x, axis=1),
    ),
    "add_a_number": (IMAGE, lambda x: mb.add(x=x, y=1.5), lambda n, x: n.Add(x, 1.5)),
    "reflect": (
        IMAGE,
        lambda x: mb.pad(x=x, pad=[1, 2, 0, 3], mode="reflect"),
        lambda n, x: n.Pad(x, ints(0, 0, 1, 0, 0, 0, 2, 3), mode="reflect"),
    ),
    "bilinear": (
        IMAGE,
        lambda x: mb.resize_bilinear(
            x=x, target_size_height=9, target_size_width=4, sampling_mode="STRICT_ALIGN_CORNERS"
        ),
        lambda n, x: n.Resize(
            x,
            None,
            None,
            ints(1, 4, 9, 4),
            mode="linear",
            coordinate_transformation_mode="align_corners",
        ),
    ),
    "pixel_shuffle": (
        IMAGE,
        lambda x: mb.pixel_shuffle(x=x, upscale_factor=2),
        lambda n, x: n.DepthToSpace(x, blocksize=2, mode="CRD"),
    ),
    "transpose": (
        IMAGE,
        lambda x: mb.transpose(x=x, perm=[0, 2, 3, 1]),
        lambda n, x: n.Transpose(x, perm=[0, 2, 3, 1]),
    ),
}


def twins(name, folder, target):
    shape, for_apple, in_onnx = TWINS[name]
    net = Net()
    in_onnx(net, net.input(shape))
    source = net.save(folder)
    program = mb.program(input_specs=[mb.TensorSpec(shape)])(for_apple)
    options = {"compute_precision": ct.precision.FLOAT32} if target == "mlpackage" else {}
    theirs = folder / f"apple.{target}"
    return source, net.feeds, theirs, apple.convert(program, theirs, **options)


@pytest.mark.parametrize("target", ["mlpackage", "mlmodel"])
@pytest.mark.parametrize("name", TWINS)
def test_evaluator_gives_onnxruntimes_values_on_apples_own_files(name, target, tmp_path):
    source, feeds, theirs, _ = twins(name, tmp_path, target)
    model = SavedModel(theirs)
    (actual,) = model.run(feeds, model.output_names).values()
    assert_close(actual, *run_onnxruntime(source, feeds).values())


@pytest.mark.parametrize("name", TWINS)
def test_our_neural_network_layer_is_the_one_that_apple_writes(name, tmp_path):
    source, _, _, their_spec = twins(name, tmp_path, "mlmodel")
    our_spec = apple.spec_of(Artifact(source, "mlmodel").path)
    (ours,), (theirs,) = our_spec.neuralNetwork.layers, their_spec.neuralNetwork.layers
    kind = theirs.WhichOneof("layer")
    assert getattr(ours, kind) == getattr(theirs, kind)
    assert our_spec.specificationVersion == their_spec.specificationVersion
    assert our_spec.description.input == their_spec.description.input


def test_our_pooling_layer_is_the_one_that_apples_builder_writes(tmp_path):
    net = Net()
    net.AveragePool(net.input(IMAGE), **ONNX_POOL)
    (ours,) = apple.spec_of(Artifact(net.save(tmp_path), "mlmodel").path).neuralNetwork.layers
    features = [("x", ct.models.datatypes.Array(*IMAGE))], [("y", None)]
    builder = ct.models.neural_network.NeuralNetworkBuilder(
        *features, disable_rank5_shape_mapping=True
    )
    sides = {"padding_top": 1, "padding_bottom": 2, "padding_right": 1}
    theirs = builder.add_pooling("p", 3, 2, 2, 1, "AVERAGE", "VALID", "x", "y", True, **sides)
    assert ours.pooling == theirs.pooling


@pytest.mark.parametrize("target", ["mlpackage", "mlmodel"])
def test_names_are_swift_identifiers_and_stay_distinct(target, tmp_path):
    net = Net()
    x = net.input((1, 3), "0:input/x")
    names = ["conv4-2", "conv4_2", "class", "tensor", "выход", "_"]
    for index, name in enumerate(names):
        net.Add(x, float(index + 1), outputs=[name])
    artifact = Artifact(net.save(tmp_path, *names), target)
    given = [*artifact.made.inputs.values(), *artifact.made.outputs.values()]
    assert given == ["var_0_input_x", "conv4_2_2", "conv4_2", "class_", "tensor_", "var_", "var__2"]
    results = artifact.run(net.feeds)
    assert [round(float((results[name] - net.feeds[x]).mean())) for name in names] == [
        1,
        2,
        3,
        4,
        5,
        6,
    ]
