"""Large arrays move to temporary files, and keep their values."""

import errno
import tempfile

import numpy as np
import pytest

from poolbuild.passes.quantize import shelf


@pytest.fixture
def small_shelf(monkeypatch):
    monkeypatch.setattr(shelf, "_KEPT_IN_MEMORY", 100)
    monkeypatch.setattr(shelf, "_FILE_BYTES", 1000)
    return shelf.Shelf()


def levels(*shape):
    return np.random.default_rng(shape).integers(-128, 128, shape, np.int8)


def test_only_the_first_stay_in_memory(small_shelf):
    arrays = [levels(9, 9), levels(7, 33), levels(3, 5, 7).transpose(2, 0, 1), levels(40, 40)]
    arrays += [levels(size, 13) for size in range(1, 30)]
    stored = [small_shelf.put(x) for x in arrays]
    assert stored[0] is arrays[0]
    for found, given in zip(stored[1:], arrays[1:], strict=True):
        assert not np.shares_memory(found, given) and found.strides == given.strides
        np.testing.assert_array_equal(found, given)


def test_an_array_outlives_its_shelf():
    given = levels(6000, 6000)
    found = shelf.Shelf().put(given)
    assert found is not given and np.array_equal(found, given)


def test_a_full_disk_leaves_them_in_memory(small_shelf, monkeypatch):
    def refuse():
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    assert small_shelf.put(given := levels(20, 20)) is given
