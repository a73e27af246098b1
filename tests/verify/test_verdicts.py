"""What a verdict says where the source says little, where a runtime fails, and with samples."""

import tracemalloc

import numpy as np
import pytest

from poolbuild.errors import ModelError
from poolbuild.jobs import VerifyJob
from poolbuild.verify.judge.subject import Subject
from poolbuild.verify.runtimes.runtime_process import Runtime, RuntimeFailedError, UnsuitedError
from poolbuild.verify.verdicts import verify_artifacts
from tests.support.compiling import Artifact, runtime
from tests.support.onnx_nets import Net
from tests.support.verdicts import samples, verdicts_of
from tests.verify.faulty_nets import detector


def saved(folder, use, factor=1, shape=(1, 4, 12, 12)):
    net = Net()
    weights = np.abs(net.weights(4, 4, 1, 1)) * np.float32(factor)
    x = net.input(shape)
    use(net, x, lambda y: net.Conv(y, weights, name="conv"))
    return net.save(folder, name=f"net{factor}")


def right_and_wrong(folder, use, target="mnn", **options):
    """The verdicts on an artifact, and on one whose convolution is doubled."""
    right, wrong = (Artifact(saved(folder, use, factor), target, **options) for factor in (1, 2))
    return verdicts_of([right, right], [right.path, wrong.path])


def shy(net, x, conv, threshold=40.0):
    return net.Sigmoid(net.Sub(conv(x), threshold))


DEAF_TO_NOISE = {
    "NaN": lambda net, x, conv: conv(net.GlobalAveragePool(net.Log(x))),
    "NaN beyond 1": lambda net, x, conv: conv(net.Sqrt(net.Sub(1.0, net.Mul(x, x)))),
    "zero": lambda net, x, conv: conv(net.Relu(net.Sub(x, 100.0))),
    "constant": lambda net, x, conv: net.Add(conv(net.Relu(net.Sub(x, 7.0))), net.noise(4, 1, 1)),
    "nearly zero": lambda net, x, conv: shy(net, x, conv, 17.0),
}


@pytest.mark.parametrize("name", DEAF_TO_NOISE)
@pytest.mark.parametrize(("target", "precision"), [("mnn", "fp32"), ("mlpackage", "fp16")])
def test_other_inputs_are_tried_where_noise_says_nothing(name, target, precision, tmp_path):
    right, wrong = right_and_wrong(tmp_path, DEAF_TO_NOISE[name], target, precision=precision)
    assert right.passed, right
    assert (wrong.passed, wrong.layer) == (False, "conv")


def only_near_a_million(net, x, conv):
    return conv(net.Relu(net.Sub(x, 1e6)))


DEAF = {
    "NaN": lambda net, x, conv: conv(net.Sqrt(net.Sub(x, 1e6))),
    "constant": only_near_a_million,
}


@pytest.mark.parametrize("how", DEAF)
def test_a_source_that_says_nothing_is_inconclusive_until_it_has_samples(how, tmp_path):
    for verdict in right_and_wrong(tmp_path, DEAF[how]):
        assert not verdict.passed
        assert all(word in verdict.detail for word in ("inconclusive", how, "samples"))
    noise = np.random.default_rng(0).random((1, 4, 12, 12))
    right, _ = right_and_wrong(tmp_path, DEAF[how], files=samples(tmp_path, noise))
    assert not right.passed and "inconclusive" in right.detail
    files = samples(tmp_path, noise, 1e6 + 100 * noise)
    right, wrong = right_and_wrong(tmp_path, DEAF[how], files=files)
    assert (right.passed, right.detail) == (True, "on 2 samples")
    assert (wrong.passed, wrong.layer) == (False, "conv") and "s001.npz" in wrong.detail


def test_one_silent_output_is_not_covered_for_by_another(tmp_path):
    net = Net()
    x = net.input((1, 8))
    lively, zeros, dead = net.Tanh(x), net.Mul(x, 0.0), net.Relu(net.Sub(x, 1e6), name="dead")
    assert Artifact(net.save(tmp_path, lively, zeros), "onnx").verdict().passed
    verdict = Artifact(net.save(tmp_path, lively, dead), "onnx").verdict()
    assert not verdict.passed and "inconclusive: the source's 'dead_out' is" in verdict.detail


def test_small_outputs_are_evidence_if_they_are_exact(tmp_path):
    right, wrong = right_and_wrong(tmp_path, lambda net, x, conv: net.Mul(conv(x), 1e-12))
    assert (right.passed, wrong.passed) == (True, False)


@pytest.mark.parametrize(
    ("kind", "last"),
    [
        ("infinity", lambda net, y: net.Neg(y)),
        ("NaN", lambda net, y: net.Mul(y, net.Sigmoid(net.Mul(y, -1e-4)))),
    ],
)
def test_an_overflow_is_named_with_the_layer_that_makes_it(kind, last, tmp_path):
    net = Net()
    # The build judges a layer by its median output, so it misses one that is far larger.
    weights = abs(net.weights(8, 8)) * np.float32([3e4] + [1] * 7)
    x = net.MatMul(net.input((4, 8)), net.weights(8, 8) * 6)
    last(net, net.MatMul(net.Relu(x), weights, name="large"))
    verdict = Artifact(net.save(tmp_path), "mlpackage", precision="fp16").verdict()
    assert (verdict.passed, verdict.error, verdict.layer) == (False, None, "large")
    assert f"has {kind}; this layer gives infinity: try keep-fp32" in verdict.detail


def test_a_runtime_that_shows_no_layer_is_mentioned_and_its_outputs_must_be_closer(
    tmp_path, monkeypatch
):
    right, wrong = (
        Artifact(detector(**changes).save(tmp_path, name=name), "tflite", precision="fp16")
        for name, changes in (("right", {}), ("wrong", {"size": 660.0}))
    )

    def refuse(self, path, inputs, wanted):
        raise RuntimeFailedError("no inner tensors")

    monkeypatch.setattr(Runtime, "trace", refuse)
    right, wrong = verdicts_of([right, right], [right.path, wrong.path])
    assert right.passed and not wrong.passed and wrong.error < wrong.tolerance
    assert right.detail == "the checks of its pools and other layers were skipped: no inner tensors"


def test_a_sample_is_also_tried_at_the_sizes_that_no_sample_has(tmp_path):
    files = samples(tmp_path, np.random.default_rng(0).random((1, 4, 5, 12)))

    def by_height(height):
        net = Net()
        x = net.input((1, 4, 5, 12), declared=[1, 4, "h", 12])
        net.ReduceSum(net.Slice(x, [0], [height], [2]), [2])
        path = net.save(tmp_path, name=f"net{height}")
        return Artifact(path, "onnx", sizes={"h": "4..40"}, files=files)

    right, wrong = by_height(99), by_height(20)
    right, wrong = verdicts_of([right, right], [right.path, wrong.path])
    assert (right.passed, right.detail) == (True, "at 5 sizes")
    assert not wrong.passed and "on a resized s000.npz at [1, 4, 40, 12]" in wrong.detail


def test_a_sample_that_the_source_refuses_is_named(tmp_path):
    net = Net()
    net.Gather(net.noise(5, 2), net.input((3,), value=np.zeros(3, np.int64)))
    artifact = Artifact(net.save(tmp_path), "onnx", files=samples(tmp_path, [0, 1, 2], [0, 1, 9]))
    with pytest.raises(ModelError, match=r"s001\.npz: the source can't be run on .*: an index"):
        artifact.verdict()


def test_memory_does_not_grow_with_the_number_of_samples(tmp_path):
    shape, random = (1, 4, 128, 128), np.random.default_rng(0)
    path = saved(tmp_path, lambda net, x, conv: conv(x), shape=shape)
    peaks = []
    for count in (4, 4, 24):
        files = samples(tmp_path, *random.random((count, *shape)))
        artifact = Artifact(path, "onnx", files=files)
        tracemalloc.start()
        assert artifact.verdict().detail == f"on {count} samples"
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 4 * np.prod(shape)


def test_rounding_may_flip_the_edges_of_a_map_but_not_a_top_class(tmp_path):
    net = Net()
    net.Sigmoid(net.Conv(net.input((1, 64, 40, 40)), net.noise(16, 64, 1, 1) * 12))
    edges = Artifact(net.save(tmp_path), "tflite", precision="int8").verdict()
    assert edges.passed and edges.error <= edges.tolerance
    assert "the error leaves out 0." in edges.detail

    # What tells these classes apart is smaller than a step of int8.
    net = Net()
    weights = net.noise(1, 64) * 3000 + net.noise(1000, 64) * 4
    net.Softmax(net.Gemm(net.input((1, 64)), weights, transB=1))
    classes = Artifact(net.save(tmp_path), "tflite", precision="int8").verdict()
    assert (
        not classes.passed and classes.error > classes.tolerance and "keep-fp32" in classes.detail
    )


def test_an_accelerator_is_judged_too_and_closely(tmp_path, monkeypatch):
    """The CPU stands in for the GPU here, with a fault of our own making."""
    artifact = Artifact(detector().save(tmp_path), "tflite", precision="fp16")
    job = VerifyJob(artifact.job.source, artifact.job.read_options, artifact.job.requests, gpu=True)
    call, faults = Runtime._call, []

    def standing_in(self, function, *arguments):
        if not self._module.endswith("_gpu"):
            return call(self, function, *arguments)
        if function == "name":
            return "a GPU"
        results = call(runtime(self._module.removesuffix("_gpu")), function, *arguments)
        return {name: faults[-1](value) for name, value in results.items()}

    def verdict(fault):
        faults.append(fault)
        return verify_artifacts(job)[0]

    def unsuited(value):
        raise UnsuitedError("it lacks every op")

    monkeypatch.setattr(Runtime, "_call", standing_in)
    right, wrong, declined = map(verdict, [lambda x: x, lambda x: x * 1.03, unsuited])
    assert right.passed and right.artifact_runtime.endswith(" and a GPU")
    assert (wrong.passed, wrong.artifact_runtime) == (False, "a GPU")
    assert (declined.passed, declined.detail) == (
        True,
        "not run on an accelerator: it lacks every op",
    )


def test_a_tolerance_admits_a_known_difference_but_not_a_drowned_one(tmp_path):
    sound, larger, reversed_ = (
        Artifact(detector(**changes).save(tmp_path, name=f"net{index}"), "onnx")
        for index, changes in enumerate([{}, {"size": 660.0}, {"class_weights": np.flipud}])
    )
    job = VerifyJob(sound.job.source, sound.job.read_options, (larger.request, reversed_.request))
    assert [verdict.passed for verdict in verify_artifacts(job)] == [False, False]
    admitted, drowned = verify_artifacts(job._replace(tolerance=0.05))
    assert (admitted.passed, drowned.passed, drowned.error < 0.05) == (True, False, True)


def test_a_table_is_read_beyond_its_samples_and_a_huge_one_as_far_as_time_allows(tmp_path):
    def embedding(rows, zeroed=slice(0)):
        net = Net()
        table = net.noise(rows, 2)
        table[zeroed] = 0
        net.ReduceMean(net.Gather(table, net.input((8,), value=np.zeros(8, np.int64))))
        path = net.save(tmp_path, name=f"net{zeroed.stop}")
        return Artifact(path, "tflite", files=samples(tmp_path, range(1, 9)))

    right, wrong = embedding(8192), embedding(8192, slice(100, 8192, 500))
    right, wrong = verdicts_of([right, right], [right.path, wrong.path])
    assert (right.passed, right.detail) == (True, "50% of its largest table's rows were read")
    assert (wrong.passed, wrong.layer) == (False, "gather0")


def test_a_source_cut_to_some_outputs_keeps_what_only_a_branch_reads(tmp_path):
    net = Net()
    x, n = net.input((2, 3)), net.input((), "n", np.array(1))
    read_inside, returned = net.Relu(x), net.Tanh(x)

    def choice(limit, then, otherwise):
        bodies = {"then_branch": net.body(then), "else_branch": net.body(otherwise)}
        return [net.If(net.Less(n, limit), **bodies)]

    (y,) = choice(
        3, lambda: choice(2, lambda: [net.Neg(read_inside)], lambda: [x]), lambda: [returned]
    )
    verdict = Artifact(net.save(tmp_path, y, net.Exp(x)), "onnx", outputs=(y,)).verdict()
    assert verdict.passed and verdict.source_runtime.startswith("onnxruntime")


def test_a_steady_element_is_no_outlier(tmp_path, monkeypatch):
    """It is one of 25,600, and the edges beside it are excused."""
    net = Net()
    net.Sigmoid(net.Conv(net.input((1, 64, 40, 40)), net.noise(16, 64, 1, 1) * 12))
    artifact, run = Artifact(net.save(tmp_path), "tflite", precision="int8"), Runtime.run

    def with_a_hole(self, path, inputs, wanted):
        results = run(self, path, inputs, wanted)
        for values in results.values() if path == artifact.path else ():
            values.flat[np.flatnonzero(values == 1)[0]] = 0.5
        return results

    monkeypatch.setattr(Runtime, "run", with_a_hole)
    assert not artifact.verdict().passed


def test_counts_reach_beyond_half_precision(tmp_path):
    def mean(name, most):
        net = Net()
        count = net.Cast(net.input((1,), "count", np.array([3])), to=1)
        net.Div(net.input((4,)), net.Min(net.Add(count, 1.0), most, name="frames"))
        return Artifact(net.save(tmp_path, name=name), "tflite")

    right, wrong = mean("right", 1e9), mean("wrong", 60000.0)
    right, wrong = verdicts_of([right, right], [right.path, wrong.path])
    assert right.passed, right
    assert (wrong.passed, wrong.layer) == (False, "frames") and "integers from" in wrong.detail


def test_parameters_are_tried_in_an_order_and_at_a_scale_that_the_source_answers_to(tmp_path):
    net = Net()
    x, low, high = net.input((1, 64)), net.input((), "low"), net.input((), "high")
    pitches = np.geomspace(300, 1500, 64, dtype="f")
    is_within = net.And(net.Greater(pitches, low), net.Less(pitches, high))
    net.Softmax(net.Where(is_within, x, np.float32(-np.inf)))
    verdict = Artifact(net.save(tmp_path), "tflite").verdict()
    assert verdict.passed, verdict


def phase(folder, factor):
    net = Net()
    turns = net.MatMul(net.input((16, 512)), net.weights(512, 64) * factor, name="turns")
    net.Sin(net.Mul(net.Exp(net.Tanh(turns)), 1e5))
    return Artifact(net.save(folder, name=f"net{factor}"), "tflite")


def test_an_ill_conditioned_output_leaves_the_verdict_to_the_layers(tmp_path):
    right = phase(tmp_path, 1)
    right, wrong = verdicts_of([right, right], [right.path, phase(tmp_path, 1.01).path])
    assert right.passed and "ill-conditioned" in right.detail, right
    assert (wrong.passed, wrong.layer) == (False, "turns")


def test_it_is_inconclusive_if_the_layers_are_hidden_too(tmp_path, monkeypatch):
    monkeypatch.setattr(Subject, "visible", lambda self, graph: [graph.outputs[0].node])
    verdict = phase(tmp_path, 1).verdict()
    assert not verdict.passed and "inconclusive" in verdict.detail, verdict
