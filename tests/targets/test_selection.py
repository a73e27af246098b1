"""The ends of detectors in every target's runtime, against onnxruntime: ties and nothing found."""

import numpy as np
import pytest

from tests.support.compiling import FLEXIBLE_TARGETS, Artifact
from tests.support.matching import assert_matches, everywhere
from tests.support.onnx_nets import Net
from tests.support.op_catalogue import ints


def with_ties(net, *shape):
    return np.rint(net.noise(*shape))


def boxes(net, images, count):
    """On a coarse grid, so that overlaps often equal a threshold, and some boxes have no area."""
    return net.random.integers(0, 5, (images, count, 4)).astype("f")


def filtered(net, x, mask):
    """x[mask], as PyTorch exports it."""
    return net.GatherND(x, net.Transpose(net.NonZero(mask)))


def shifted(feeds, *amounts, name="x"):
    """The inputs, and others for which a threshold passes everything and nothing."""
    return [feeds | {name: feeds[name] + np.float32(by)} for by in (0, *(amounts or (-99, 99)))]


@everywhere
def test_top_k_keeps_ties_in_order(target, tmp_path):
    net = Net()
    x = net.input((3, 40, 2), value=with_ties(net, 3, 40, 2))
    results = [
        *(r for k in (1, 7, 40) for r in net.TopK(x, ints(k), axis=1, outputs=2)),
        *net.TopK(x, ints(2), axis=0, largest=0, outputs=2),
        *net.TopK(net.Cast(x, to=7), ints(9), axis=1, largest=0, outputs=2),
    ]
    masked = np.where(net.feeds["x"] > 1, net.feeds["x"], -np.inf).astype("f")
    path = net.save(tmp_path, *results[:-2])
    assert_matches(path, target, net.feeds, {"x": masked})
    assert_matches(net.save(tmp_path, *results[-2:]), target, net.feeds)


@everywhere
def test_top_k_of_what_is_left_and_of_a_given_k(target, tmp_path):
    net = Net()
    x, k = net.input((30,), value=with_ties(net, 30)), net.input((1,), "k", ints(4))
    left = filtered(net, x, net.Greater(x, 0.5))
    few = net.TopK(left, net.Min(net.Shape(left), ints(12)), outputs=2)
    path = net.save(tmp_path, *few, *net.TopK(x, k, outputs=2))
    cases = [*shifted(net.feeds), *(net.feeds | {"k": ints(n)} for n in (0, 1, 30))]
    assert_matches(path, target, *cases)


@everywhere
def test_masks_and_what_follows_them(target, tmp_path):
    net = Net()
    x = net.input((9, 4))
    mask = net.Greater(net.ReduceMax(x, ints(1), keepdims=0), 1.0)
    rows = filtered(net, x, mask)
    left, right = net.Split(rows, ints(1, 3), axis=1, outputs=2)
    flat = filtered(net, x, net.Expand(net.Unsqueeze(mask, ints(1)), ints(9, 4)))
    results = [
        net.NonZero(net.Relu(net.Reshape(x, ints(3, 3, 4)))),
        net.Concat(net.Sigmoid(right), net.Mul(left, 2.0), axis=1),
        net.Concat(rows, net.Compress(x, net.Not(mask), axis=0), axis=0),
        net.Add(net.Reshape(flat, ints(-1, 4)), net.Compress(x, mask, axis=0)),
        net.Softmax(net.Gemm(rows, net.noise(4, 6), net.noise(6))),
        net.ArgMax(rows, axis=1),
        net.ReduceSum(rows, ints(0)),
        net.Max(net.ReduceMax(rows), -200.0),
        net.Slice(rows, ints(0), ints(2)),
        net.Shape(rows),
        net.Cast(net.ConstantOfShape(net.Shape(left)), to=7),
    ]
    assert_matches(net.save(tmp_path, *results), target, *shifted(net.feeds))


@everywhere
def test_masks_on_a_flexible_input(target, tmp_path):
    net = Net()
    x = net.input((1, 6), declared=("batch", "length"))
    found = net.NonZero(net.Greater(x, 0.0))
    path = net.save(tmp_path, found, net.GatherND(x, net.Transpose(found)))
    cases = [case for shape in [(1, 1), (2, 9)] for case in shifted({"x": net.noise(*shape)})]
    assert_matches(path, target, *cases, sizes={"batch": "1..2", "length": "1..20"})


@everywhere
def test_scatters_at_computed_places(target, tmp_path):
    net = Net()
    x, rows = net.input((6, 3)), net.input((5, 3), "rows")
    places = net.input((5, 1), "places", ints(4, -1, 0, 4, 2)[:, None])
    found = net.Transpose(net.NonZero(net.Greater(x, 0.5)))
    results = [
        *(
            net.ScatterND(x, places, rows, reduction=r)
            for r in ("none", "add", "mul", "max", "min")
        ),
        net.ScatterND(net.Cast(x, to=7), places, net.Cast(rows, to=7), reduction="add"),
        net.ScatterND(x, found, net.Neg(net.GatherND(x, found))),
    ]
    assert_matches(net.save(tmp_path, *results), target, *shifted(net.feeds))


@everywhere
def test_slices_and_ranges_with_computed_ends(target, tmp_path):
    net = Net()
    x, at = net.input((2, 9)), net.input((1,), "at", ints(3))
    results = [
        net.Slice(x, ints(1), at, ints(1)),
        net.Slice(x, at, net.Add(at, ints(4)), ints(1), ints(2)),
        net.Slice(x, at, ints(99), ints(1)),
        net.Range(0, net.Squeeze(at), 2),
    ]
    cases = (net.feeds | {"at": ints(n)} for n in (3, 0, -2, 7, 20))
    assert_matches(net.save(tmp_path, *results), target, *cases)


@everywhere
@pytest.mark.parametrize("groups", [(1, 1), (1, 3), (2, 2)], ids=str)
def test_suppression_breaks_ties_and_meets_thresholds_as_onnx_does(groups, target, tmp_path):
    net = Net()
    corners = net.input((groups[0], 40, 4), "boxes", boxes(net, groups[0], 40))
    scores = net.input((*groups, 40), "x", with_ties(net, *groups, 40))
    results = [
        net.NonMaxSuppression(corners, scores, ints(2**63 - 1), [0.5]),
        net.NonMaxSuppression(corners, scores, ints(4), [0.25], [0.0], center_point_box=1),
        net.NonMaxSuppression(corners, scores, ints(30), [0.0], [-1.0]),
        net.NonMaxSuppression(corners, scores, ints(30), [1.0], [0.5]),
    ]
    assert_matches(net.save(tmp_path, *results), target, *shifted(net.feeds))


def two_stages(net):
    """Boxes are filtered, suppressed, pooled from an image and classified."""
    image, scores = net.input((1, 3, 8, 8), "image"), net.Sigmoid(net.input((30,)))
    given = net.input((30, 4), "boxes", np.sort(net.noise(30, 2, 2) * 2 + 4, 1).reshape(30, 4))
    mask = net.Greater(scores, 0.6)
    corners, scores = filtered(net, given, mask), filtered(net, scores, mask)
    rows = net.NonMaxSuppression(
        net.Unsqueeze(corners, ints(0)), net.Unsqueeze(scores, ints(0, 1)), ints(6), [0.3]
    )
    kept = net.Gather(corners, net.Gather(rows, 2, axis=1))
    pooled = net.RoiAlign(
        image, kept, net.Gather(rows, 0, axis=1), output_height=2, output_width=2, sampling_ratio=2
    )
    features = net.Flatten(net.Relu(net.conv(pooled, 3, 4, 1, 1)))
    return kept, net.Gemm(features, net.noise(16, 5))


@everywhere
def test_regions_whose_number_depends_on_the_data(target, tmp_path):
    net = Net()
    path = net.save(tmp_path, *two_stages(net))
    assert_matches(path, target, *shifted(net.feeds, -99, 1, -99))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("target", FLEXIBLE_TARGETS)
def test_a_detector_and_its_pool_verify(target, precision, tmp_path):
    net = Net()
    path = net.save(tmp_path, *two_stages(net))
    for pool in (None, 0):
        verdict = Artifact(path, target, pool=pool, precision=precision).verdict()
        assert verdict.passed, verdict
