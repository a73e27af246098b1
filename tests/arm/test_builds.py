"""A build on ARM gives the host's bytes, and what it quantises runs there as on the host."""

import numpy as np
import pytest

from poolbuild.compiler.compile import compile_model
from poolbuild.errors import ModelError
from poolbuild.jobs import ArtifactOptions, ArtifactRequest, CompileJob, Decoder, SourceFile
from poolbuild.targets import PRECISIONS, TARGETS
from tests.conformance.back_ends import ON_DEVICES
from tests.conformance.cases import CASES
from tests.conformance.refusals import pinned
from tests.support.arm import CPUS, OnArm
from tests.support.compiling import (
    Artifact,
    assert_outputs_close,
    read_options_of,
    runtime,
    source_of,
)
from tests.support.decoders import saved
from tests.support.quantized_nets import NETS, save_samples

pytestmark = pytest.mark.arm

EXAMPLES = [name for name in CASES if name.startswith("examples/")]
MODELS = [x for x in CASES if x.startswith("models/") and "tflite" not in pinned().get(x, ())]
# coreai-core, which writes `aimodel`, has no wheel for ARM Linux.
FORMS = [
    (name, ArtifactOptions(x))
    for name in TARGETS
    if name != "aimodel"
    for x in TARGETS[name].precisions
]


def samples_of(trial, folder):
    np.savez(path := folder / "sample.npz", **trial.runs[0][0])
    return {f"sample:{path.name}": SourceFile(path, path.name)}


def built(compile_, path, settings, files, folder, forms=FORMS):
    """For each form, the bytes of its files, or why it is refused."""
    folder.mkdir()
    source = source_of(path)
    source.files.update(files)
    requests = tuple(
        ArtifactRequest(target, folder / f"{at}-{options.precision}.{target}", options)
        for at, (target, options) in enumerate(forms)
    )
    _, results, _ = compile_(CompileJob(source, read_options_of(**settings), requests))
    return {
        request.path.name: str(made)
        if isinstance(made, ModelError)
        else {file.name: (request.path / file.name).read_bytes() for file in made.files}
        for request, made in zip(requests, results, strict=True)
    }


def compile_on_arm(job):
    return runtime(OnArm(compile_model.__module__)).call("compile_model", job)


def test_the_other_python_is_an_arm_one():
    assert runtime(OnArm("platform")).call("machine") == "aarch64"


@pytest.mark.parametrize("name", EXAMPLES + MODELS)
def test_the_bytes_are_the_same(name, tmp_path):
    trial = CASES[name](tmp_path)
    files = samples_of(trial, tmp_path)
    here = built(compile_model, trial.path, trial.options, files, tmp_path / "host")
    there = built(compile_on_arm, trial.path, trial.options, files, tmp_path / "arm")
    assert [form for form in here if here[form] != there[form]] == []
    assert sum(isinstance(x, dict) for x in here.values()) > len(FORMS) / 2


@pytest.mark.parametrize("name", ["resnet", "mobilenet", "encoder", "decoder"])
def test_and_so_are_those_of_weights_that_suit_their_inputs(name, tmp_path):
    forms = [(target, ArtifactOptions("int4")) for target in ("tflite", "mnn")]
    forms.append(("mlpackage", ArtifactOptions("int4", int4_form="tables")))
    if name == "decoder":
        given = saved(tmp_path, inner=(96, 96)), {"decoder": Decoder(16, (4,))}, {}
    else:
        net = NETS[name]()
        given = net.save(tmp_path), {}, save_samples(net, tmp_path / "samples")
        forms.append(("tflite", ArtifactOptions("int8-full", max_error=0.01)))
    here = built(compile_model, *given, tmp_path / "host", forms)
    there = built(compile_on_arm, *given, tmp_path / "arm", forms)
    assert [form for form in here if here[form] != there[form]] == []
    assert all(isinstance(x, dict) for x in here.values())


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("precision", [x for x in PRECISIONS if x != "fp32"])
@pytest.mark.parametrize("back_end", ["tflite-arm", "mnn-arm"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_narrow_weights_give_the_results_of_the_host(name, back_end, precision, cpu, tmp_path):
    trial, back_end = CASES[name](tmp_path), ON_DEVICES[back_end]
    files, (feeds, _) = samples_of(trial, tmp_path), trial.runs[0]
    artifact = Artifact(trial.path, back_end.target, tmp_path, files=files, precision=precision)
    on_host = artifact.run(feeds, runtime(back_end.runtime.name))
    # Kernels that round their inputs can end a few levels apart.
    tolerance = 2e-4 if precision == "fp16" else 3e-2
    on_arm = artifact.run(feeds, runtime(back_end.runtime._replace(cpu=cpu)))
    assert_outputs_close(on_arm, on_host, tolerance)
