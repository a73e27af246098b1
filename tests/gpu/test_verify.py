"""`verify --gpu`, on a real accelerator."""

import pytest

import poolbuild
from tests.verify.faulty_nets import detector

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_a_verdict_names_the_gpu(precision, tmp_path):
    (tmp_path / "models").mkdir()
    detector().save(tmp_path / "models")
    (tmp_path / "poolbuild.toml").write_text(f'targets = ["tflite"]\nprecision = "{precision}"')
    for gpu in (False, True, True):
        [verdict] = poolbuild.verify_models(root=tmp_path, gpu=gpu).models[0].verifications
        assert verdict.passed and not verdict.cached, verdict
        assert verdict.artifact_runtime.endswith("on the GPU") == gpu
