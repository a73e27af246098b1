"""Artifacts are damaged in many ways, in every target and precision. Each must fail."""

import shutil

import numpy as np
import pytest

from tests.support.compiling import Artifact
from tests.support.verdicts import EVERY_KIND, verdicts_of
from tests.verify.faulty_nets import DETECTOR_FAULTS, ENCODER_FAULTS, detector, encoder

NETS = {"detector": (detector, DETECTOR_FAULTS), "encoder": (encoder, ENCODER_FAULTS)}


def built(net, folder, name):
    path = net.save(folder, name=name)
    return [Artifact(path, target, precision=precision) for target, precision in EVERY_KIND]


@pytest.mark.parametrize("name", NETS)
@pytest.mark.sweep
def test_a_wrong_computation_is_caught_and_the_right_one_passes(name, tmp_path):
    make, faults = NETS[name]
    sound = built(make(), tmp_path, "sound")
    paths = {(None, kind): artifact.path for kind, artifact in zip(EVERY_KIND, sound, strict=True)}
    for fault, (_, changes) in faults.items():
        faulty = built(make(**changes), tmp_path, "faulty")
        paths |= {(fault, kind): a.path for kind, a in zip(EVERY_KIND, faulty, strict=True)}
    verdicts = verdicts_of(sound * (1 + len(faults)), paths.values())
    verdicts = dict(zip(paths, verdicts, strict=True))
    assert [case for case, verdict in verdicts.items() if verdict.passed] == [
        (None, kind) for kind in EVERY_KIND
    ]
    blamed = {case: verdict.layer for case, verdict in verdicts.items() if case[0]}
    assert {
        c: layer for c, layer in blamed.items() if layer not in faults[c[0]][0].split(", ")
    } == {}


def weights_file(path):
    inside = {".mlpackage": "Data/com.apple.CoreML/weights/weight.bin", ".aimodel": "main.mlirb"}
    return path / inside.get(path.suffix, "")


def content(artifact):
    return np.fromfile(weights_file(artifact.path), np.uint8)


# Each is given the bytes of one layer's weights, in whatever form and order the target has them.
BYTE_DAMAGE = {
    "a block of zeros": lambda data: np.r_[data[:2048], np.zeros(1024, np.uint8), data[3072:]],
    "a block of ones": lambda data: np.r_[data[:2048], np.full(512, 255, np.uint8), data[2560:]],
    "shifted by four bytes": lambda data: np.roll(data, 4),
    "signs flipped": lambda data: np.r_[data[:1024] ^ 0x80, data[1024:]],
}


@pytest.mark.damages_packages
@pytest.mark.sweep
def test_damaged_bytes_are_caught(tmp_path):
    sound = built(detector(), tmp_path, "sound")
    # Negating a layer's weights changes no scale, so the bytes that differ show where they lie.
    negated = built(detector(middle_weights=np.negative), tmp_path, "negated")
    paths = {}
    for kind, artifact, other in zip(EVERY_KIND, sound, negated, strict=True):
        data = content(artifact)
        first, last = np.flatnonzero(data != content(other))[[0, -1]]
        for name, damage in BYTE_DAMAGE.items():
            path = paths[kind, name] = tmp_path / f"damaged{len(paths)}.{artifact.target}"
            (shutil.copytree if artifact.path.is_dir() else shutil.copy)(artifact.path, path)
            np.r_[data[:first], damage(data[first:last]), data[last:]].tofile(weights_file(path))
    verdicts = verdicts_of([each for each in sound for _ in BYTE_DAMAGE], paths.values())
    found = {case: (v.passed, v.layer) for case, v in zip(paths, verdicts, strict=True)}
    assert found == dict.fromkeys(paths, (False, "middle"))
