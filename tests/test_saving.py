import hashlib
import resource

import pytest

from poolbuild.compiler.saving import save_all
from poolbuild.encoding.chunks import Payload
from poolbuild.writers.base import Draft

BLOCKS = [bytes([index]) * 300_000 for index in range(20)]


def plan_of(blocks):
    return Draft(
        {"": [b"head", Payload(6_000_000, blocks), b"tail"]}, {}, {}, {}, {}, [], {}, "", [], None
    )


@pytest.mark.parametrize(("artifacts", "threads"), [(1, 1), (1, 2), (3, 2), (2, 8)])
def test_threads_change_neither_the_bytes_nor_their_digest(artifacts, threads, tmp_path):
    paths = [tmp_path / str(index) for index in range(artifacts)]
    saved = save_all([(plan_of(lambda: BLOCKS), path) for path in paths], threads)
    expected = b"".join([b"head", *BLOCKS, b"tail"])
    assert [path.read_bytes() == expected for path in paths] == [True] * artifacts
    assert saved == [(("", hashlib.sha256(expected).hexdigest(), len(expected)),)] * artifacts


@pytest.mark.parametrize("written", [0, 10])
@pytest.mark.parametrize("threads", [1, 2])
def test_a_failed_write_is_raised_and_leaves_no_thread_waiting(threads, written, tmp_path):
    def blocks():
        yield from BLOCKS[:written]
        raise OSError(28, "No space left on device")

    with pytest.raises(OSError, match="No space"):
        save_all([(plan_of(blocks), tmp_path / "artifact")], threads)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_file_that_cannot_grow_stops_the_conversion(threads, tmp_path):
    remaining, limits = iter(BLOCKS), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            save_all([(plan_of(lambda: remaining), tmp_path / "artifact")], threads)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(remaining)
