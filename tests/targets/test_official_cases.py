"""ONNX's official node cases, in every target's runtime: right, or refused by name."""

import pytest

from tests.support.compiling import EVERY_TARGET
from tests.support.official_cases import PINNED, is_pooling, official_cases, outcomes, pinned

# It counts the overhang in the divisor, which PyTorch, Caffe and onnxruntime all don't.
RULED_AGAINST = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
RANK_6 = "test_maxunpool_export_4d"


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_the_66_pooling_cases(target, tmp_path):
    cases = list(filter(is_pooling, official_cases()))
    wrong, refused = outcomes(cases, tmp_path, target)
    assert len(cases) >= 66
    assert list(wrong) == [RULED_AGAINST], wrong
    assert set(refused) <= {RANK_6}, refused
    assert all("rank" in error for error in refused.values())


@pytest.mark.parametrize("target", ["reference", *EVERY_TARGET])
@pytest.mark.sweep
def test_no_other_case_is_wrong(target, tmp_path):
    cases = [case for case in official_cases() if not is_pooling(case)]
    wrong, refused = outcomes(cases, tmp_path, target)
    print(f"{target}: {len(cases) - len(refused)} of {len(cases)} pass, the rest are refused")
    print(*(f"{name}: {error}" for name, error in refused.items()), sep="\n")
    assert wrong == {}
    assert len(refused) < len(cases) / 3
    assert {name: refused[name] for name in pinned(target) & set(refused)} == {}
    # Releases of onnx add and rename a few cases.
    passing = {case.name for case in cases} - set(refused)
    assert len(passing ^ pinned(target)) < 20, f"update {PINNED.name}: {passing ^ pinned(target)}"
