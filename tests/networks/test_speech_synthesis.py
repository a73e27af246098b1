"""Piper and Kokoro as they are published, built with only `sizes`: `make test-zoo`.

Core ML's results come from poolbuild's evaluator. The expected values are onnxruntime's.
"""

import functools
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.compiling import FLEXIBLE_TARGETS, Artifact, assert_close
from tests.support.matching import loaded
from tests.support.onnx_nets import onnxruntime_session
from tests.support.voices import (
    KOKORO_SIZES,
    PIPER_SIZES,
    decibels_apart,
    kokoro_feeds,
    piper_feeds,
)

pytestmark = [pytest.mark.zoo, pytest.mark.parametrize("target", FLEXIBLE_TARGETS)]
FOLDER = Path(os.environ.get("POOLBUILD_TRANSFORMERS", ".work/transformers")) / "legacy"
both_voices = pytest.mark.parametrize("voice", ["piper_ljspeech", "piper_john"])
PHONEMES = (1, 6, 14)


@pytest.fixture(autouse=True)
def free_the_disk(tmp_path):
    yield
    shutil.rmtree(tmp_path)


@functools.lru_cache(maxsize=1)
def source(path):
    return onnxruntime_session(path)


@both_voices
def test_piper_without_noise_matches_in_fp32(voice, target, tmp_path):
    path = FOLDER / f"{voice}.onnx"
    run = loaded(Artifact(path, target, tmp_path, sizes=PIPER_SIZES))
    for feeds in map(piper_feeds, PHONEMES):
        assert_close(run(feeds)["output"], source(path)(feeds)["output"], 1e-3)


@both_voices
def test_pipers_spectrum_matches_in_fp16(voice, target, tmp_path):
    path = FOLDER / f"{voice}.onnx"
    run = loaded(Artifact(path, target, tmp_path, sizes=PIPER_SIZES, precision="fp16"))
    for feeds in map(piper_feeds, PHONEMES):
        assert decibels_apart(run(feeds)["output"], source(path)(feeds)["output"]) < 0.5


def test_pipers_noise_changes_its_speech_and_not_its_loudness(target, tmp_path):
    path, feeds = FOLDER / "piper_ljspeech.onnx", piper_feeds(14, noise=0.667)
    run = loaded(Artifact(path, target, tmp_path, sizes=PIPER_SIZES))
    noisy, plain = (run(each)["output"] for each in (feeds, piper_feeds(14)))
    theirs = [source(path)(feeds)["output"] for _ in range(8)]
    assert noisy.shape != plain.shape or decibels_apart(noisy, plain) > 1
    for measure in (np.size, np.std):
        assert 0.5 < measure(noisy) / np.median(list(map(measure, theirs))) < 2


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_kokoros_spectrum_matches(target, precision, tmp_path):
    """onnxruntime is 2 to 3 dB from itself, with its optimiser and without."""
    path, feeds = FOLDER / "kokoro.onnx", kokoro_feeds(14)
    run = loaded(Artifact(path, target, tmp_path, sizes=KOKORO_SIZES, precision=precision))
    assert decibels_apart(run(feeds)["waveform"], source(path)(feeds)["waveform"]) < 4


def test_kokoro_matches_once_the_phase_of_its_excitation_is_left_out(target, tmp_path):
    """That phase is of bins that hold only rounding errors."""
    model = onnx.load(FOLDER / "kokoro.onnx")
    (joining,) = (x for x in model.graph.node if x.name == "/decoder/decoder/generator/Concat_3")
    joining.input[1] = joining.input[0]
    onnx.save(model, path := tmp_path / "kokoro.onnx")
    run = loaded(Artifact(path, target, tmp_path, sizes=KOKORO_SIZES))
    for feeds in map(kokoro_feeds, (3, 8)):
        assert decibels_apart(run(feeds)["waveform"], source(path)(feeds)["waveform"]) < 0.1
