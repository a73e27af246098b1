"""The `sizes` setting, and models with several flexible axes, against onnxruntime."""

import itertools

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from poolbuild.errors import ModelError
from poolbuild.jobs import SizeRange
from tests.support import apple
from tests.support.compiling import FLEXIBLE_TARGETS, Artifact, assert_outputs_close, read
from tests.support.corpus import CORPUS, needs_corpus
from tests.support.model_cases import model_case, recorded
from tests.support.onnx_nets import Net, run_onnx_reference, run_onnxruntime
from tests.support.op_catalogue import ints

CASES = [
    *("adaptive-pool-range", "batch-range", "bilinear-range", "ceil-pool-skip-range"),
    *("encoder-batch-and-length", "same-padding-range", "text-line-range"),
]
every_flexible_target = pytest.mark.parametrize("target", FLEXIBLE_TARGETS)


def assert_right_at(artifact, path, shapes, tolerance=1e-4):
    """`shapes` is a list of shapes by input name."""
    random = np.random.default_rng(0)
    for by_name in shapes:
        feeds = {name: random.standard_normal(shape).astype("f") for name, shape in by_name.items()}
        assert_outputs_close(artifact.run(feeds), run_onnxruntime(path, feeds), tolerance)


@every_flexible_target
@pytest.mark.parametrize("name", CASES)
@pytest.mark.sweep
def test_reported_models_with_each_axis_varied_on_its_own(name, target, tmp_path):
    case = model_case(name)
    artifact = Artifact(case.path, target, tmp_path, shapes=case.shapes)
    assert_outputs_close(artifact.run(case.inputs), case.outputs)
    # onnxruntime shifts this one's windows wherever the width is a multiple of the stride.
    judge = run_onnx_reference if name == "same-padding-range" else run_onnxruntime
    random = np.random.default_rng(0)
    for axis, sizes in enumerate(next(iter(case.shapes.values()))[0]):
        if isinstance(sizes, SizeRange):
            for size in {*range(sizes.low, min(sizes.low + 6, sizes.high)), sizes.high}:
                picks = random.integers(0, 1000, size)
                feeds = {n: x.take(picks, axis, mode="wrap") for n, x in case.inputs.items()}
                assert_outputs_close(artifact.run(feeds), judge(case.path, feeds))
    assert artifact.verdict().passed


@pytest.mark.parametrize("name", CASES)
def test_apple_loads_the_reported_models(name, tmp_path):
    case = model_case(name)
    package = Artifact(case.path, "mlpackage", tmp_path, shapes=case.shapes, precision="fp16").path
    apple.assert_apple_reexports_it_unchanged(package, tmp_path)


def two_inputs(folder, first, second, layers):
    net = Net()
    a, b = (
        net.input([n if isinstance(n, int) else 2 for n in sizes], name, declared=sizes)
        for name, sizes in (("a", first), ("b", second))
    )
    return net.save(folder, layers(net, a, b))


@every_flexible_target
@pytest.mark.parametrize("names", [("N", "M"), (None, None)])
def test_equal_ranges_are_not_taken_for_one_size(names, target, tmp_path):
    def scaled(net, a, b):
        n, m = (net.Cast(net.Shape(x, end=1), to=1) for x in (a, b))
        return net.Mul(net.Concat(a, b, axis=0), net.Div(m, n))

    path = two_inputs(tmp_path, [names[0], 2], [names[1], 2], scaled)
    artifact = Artifact(path, target, shapes=dict.fromkeys("ab", ((1, 8), 2)))
    sizes = [(1, 1), (2, 8), (8, 1), (3, 5)]
    assert_right_at(artifact, path, [{"a": (n, 2), "b": (m, 2)} for n, m in sizes])


@every_flexible_target
@pytest.mark.parametrize(
    "settings",
    [{"sizes": {"S": "1..40"}}, {"shapes": dict.fromkeys("ab", (1, (1, 40), (1, 40)))}],
    ids=["sizes", "input-shapes"],
)
def test_scores_plus_a_mask(settings, target, tmp_path):
    def masked(net, scores, mask):
        return net.Softmax(net.Add(net.Add(scores, mask), net.Transpose(mask, perm=[0, 2, 1])))

    path = two_inputs(tmp_path, [1, "S", "S"], [1, "S", "S"], masked)
    shapes = [dict.fromkeys("ab", (1, size, size)) for size in (1, 2, 7, 40)]
    assert_right_at(Artifact(path, target, **settings), path, shapes)


@every_flexible_target
def test_past_and_new_tokens_under_one_mask(target, tmp_path):
    net = Net()
    past, new = (net.input((1, 2, 8), n, declared=[1, n, 8]) for n in ("P", "S"))
    masks = [
        net.input((1, 4, 1), n, declared=[1, size, 1]) for n, size in (("m", "T"), ("n", "P + S"))
    ]
    joined = net.Concat(past, new, axis=1)
    last = net.Slice(joined, net.Shape(past, start=1, end=2), ints(2**62), ints(1))
    path = net.save(tmp_path, net.Sum(joined, *masks), net.Add(last, new))
    artifact = Artifact(path, target, sizes={"P": "1..1023", "S": "1..64", "T": "P + S"})
    shapes = [
        {"P": (1, p, 8), "S": (1, s, 8), **dict.fromkeys("mn", (1, p + s, 1))}
        for p, s in itertools.product((1, 6, 1023), (1, 5, 64))
    ]
    assert_right_at(artifact, path, shapes)
    assert artifact.description.sections["outputs"][0]["shape"] == [1, "2..1087", 8]
    assert artifact.verdict().passed


@every_flexible_target
def test_a_pool_over_ten_seconds_of_audio(target, tmp_path):
    net = Net()
    x = net.input((1, 2, 16000), declared=[1, 2, "samples"])
    window = {"kernel_shape": [400], "strides": [160]}
    outputs = net.AveragePool(x, ceil_mode=1, **window), net.MaxPool(x, pads=[200, 200], **window)
    path = net.save(tmp_path, *outputs)
    artifact = Artifact(path, target, sizes={"samples": "16000..160000"})
    sizes = (16000, 16001, 16080, 16081, 44099, 160000)
    assert_right_at(artifact, path, [{"x": (1, 2, size)} for size in sizes])


@needs_corpus
@every_flexible_target
def test_a_text_detector_at_multiples_of_its_stride(target, tmp_path):
    (path,) = (CORPUS / "apps/ppocr-v3-det").glob("*.onnx")
    inputs, outputs = recorded(path.parent / "io.npz")
    artifact = Artifact(path, target, tmp_path, shapes={"x": (1, 3, *[(32, 960, 32)] * 2)})
    for height, width in [(32, 32), (32, 96), (160, 64), (960, 32)]:
        image = np.tile(inputs["x"], (1, 1, 30, 3))[..., :height, :width]
        expected = run_onnxruntime(path, {"x": image})
        for name, value in artifact.run({"x": image}).items():
            np.testing.assert_allclose(value, expected[name], atol=1e-3)
    assert_outputs_close(artifact.run(inputs), outputs, 1e-3)


def test_each_listed_shape_is_a_tflite_signature_and_the_weights_are_shared(tmp_path):
    net = Net()
    x = net.input((1, 32, 8, 8), declared=["batch", 32, "height", "width"])
    net.conv(x, 32, 64, 3, 3, outputs=["y"])
    path = net.save(tmp_path)
    one = Artifact(path, "tflite", sizes={"batch": 1, "height": 8, "width": 16})
    four = Artifact(path, "tflite", sizes={"batch": 1, "height": [8, 5], "width": [16, 6]})
    assert four.path.stat().st_size < 1.1 * one.path.stat().st_size
    interpreter = Interpreter(str(four.path))
    keys = ["serving_default", "shape_1x32x8x6", "shape_1x32x5x16", "shape_1x32x5x6"]
    assert set(interpreter.get_signature_list()) == set(keys)
    assert list(interpreter.get_input_details()[0]["shape_signature"]) == [1, 32, 8, 16]
    for key, size in zip(keys, [(8, 16), (8, 6), (5, 16), (5, 6)], strict=True):
        feeds = {"x": net.noise(1, 32, *size)}
        signature = interpreter.get_signature_runner(key)
        assert list(signature.get_input_details()["x"]["shape_signature"]) == [1, 32, *size]
        assert_outputs_close(signature(**feeds), run_onnxruntime(path, feeds))
    assert four.verdict().detail == "at 4 sizes"


def test_ranges_that_a_layer_needs_to_be_equal_are_tied_with_a_warning(tmp_path):
    path = two_inputs(tmp_path, ["N", 2], [None, 2], lambda net, a, b: net.Add(a, b, name="sum"))
    artifact = Artifact(path, "tflite", shapes=dict.fromkeys("ab", ((1, 8), 2)))
    assert_right_at(artifact, path, [dict.fromkeys("ab", (size, 2)) for size in (1, 5)])
    (warning,) = artifact.description.warnings
    assert "layer 'sum' needs axis 0 of b and N to be equal" in warning


def test_different_names_are_never_tied_and_the_remedy_works(tmp_path):
    path = two_inputs(tmp_path, ["N", 2], ["M", 2], lambda net, a, b: net.Add(a, b))
    with pytest.raises(ModelError, match='in sizes, write M = "N"'):
        read(path, sizes={"N": "1..8", "M": "1..8"})
    assert not read(path, sizes={"N": "1..8", "M": "N"}).warnings


def test_input_shapes_wins_for_the_input_that_it_names(tmp_path):
    path = two_inputs(tmp_path, [1, "S"], [1, "S"], lambda net, a, b: net.Concat(a, b, axis=1))
    model = read(path, sizes={"S": 5}, shapes={"b": (1, 3)})
    assert [port.node.shape for port in model.inputs] == [(1, 5), (1, 3)]


def test_one_error_lists_every_open_axis_with_the_line_to_add(tmp_path):
    net = Net()
    declared = {
        "ids": ["batch", "seq"],
        "mask": ["batch", "total"],
        **{f"cache{n}": ["batch", 2, "past", 4] for n in range(2)},
        "image": [1, 3, None, None],
    }
    inputs = [net.input((1,), name, declared=sizes) for name, sizes in declared.items()]
    with pytest.raises(ModelError) as caught:
        read(net.save(tmp_path, *map(net.Relu, inputs)))
    assert caught.value.cause.splitlines() == [
        "the inputs have open sizes:",
        "  'ids': [batch, seq]",
        "  'mask': [batch, total]",
        "  'cache0', 'cache1': [batch, 2, past, 4]",
        "  'image': [1, 3, ?, ?]",
    ]
    assert caught.value.remedy.endswith(
        "--size batch=1 --size seq=16 --size 'total=past + seq' --size past=16 "
        "--input-shape image=1,3,224,224"
    )


def test_a_misspelt_name_is_an_error_and_an_unknown_one_a_warning(tmp_path):
    path = two_inputs(tmp_path, ["batch", 2], ["batch", 2], lambda net, a, b: net.Add(a, b))
    with pytest.raises(ModelError, match="did you mean 'batch'"):
        read(path, sizes={"bacth": 4})
    assert "no input has an axis" in read(path, sizes={"batch": 4, "height": 9}).warnings[0]


def test_too_many_combinations_of_lists_are_refused(tmp_path):
    path = two_inputs(tmp_path, ["N", 2], ["M", 2], lambda net, a, b: net.Concat(a, b, axis=0))
    with pytest.raises(ModelError, match="144 shapes"):
        read(path, sizes={name: list(range(1, 13)) for name in "NM"})


@pytest.mark.parametrize(
    ("widths", "name"),
    [
        ([8] * 3, "shape_1x1_1x5x8_1x5x8_1x5x8"),
        ([8] * 20 + [4], "shape_1x5x8_1x5x4"),
        (range(1, 21), "shape_2"),
    ],
)
def test_only_long_names_of_signatures_are_shortened(widths, name, tmp_path):
    net = Net()
    gain = net.input((1, 1), "gain")
    parts = [net.input((1, 5, n), f"x{at}", declared=[1, "past", n]) for at, n in enumerate(widths)]
    net.Mul(net.Concat(*parts, axis=2), gain)
    artifact = Artifact(path := net.save(tmp_path), "tflite", sizes={"past": [2, 5]})
    assert list(artifact.made.contents["functions"]) == ["serving_default", name]
    signature = Interpreter(str(artifact.path)).get_signature_runner(name)
    assert_outputs_close(signature(**net.feeds), run_onnxruntime(path, net.feeds))
