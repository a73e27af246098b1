"""Our serialiser's output, read by Google's flatbuffers library."""

import numpy as np
import pytest
from flatbuffers import number_types as numbers
from flatbuffers.table import Table

from poolbuild.encoding import flatbuffer as fb
from poolbuild.encoding.chunks import Payload, buffers
from poolbuild.errors import UnsupportedError


def root_of(chunks):
    data = b"".join(buffers(chunks))
    return Table(data, int.from_bytes(data[:4], "little"))


def field(table, slot):
    return table.Offset(4 + 2 * slot)


def test_every_kind_of_value_reads_back_aligned():
    weights = np.arange(5, dtype="<f4")
    streamed = fb.Vector(Payload(20, lambda: [weights[:2], weights[2:]]), 4)
    fields = {0: fb.u8(7), 1: "né", 2: None, 3: fb.i64(-(2**40)), 4: streamed}
    root = root_of(fb.serialise({**fields, 6: [{1: fb.ints([n, -n])} for n in (3, 4)]}, b"TEST"))
    assert root.Bytes[4:8] == b"TEST"
    assert root.Get(numbers.Uint8Flags, root.Pos + field(root, 0)) == 7
    assert root.String(root.Pos + field(root, 1)).decode() == "né"
    assert field(root, 2) == field(root, 5) == field(root, 9) == 0
    assert root.Get(numbers.Int64Flags, root.Pos + field(root, 3)) == -(2**40)
    assert (root.Pos + field(root, 3)) % 8 == 0
    assert root.GetVectorAsNumpy(numbers.Float32Flags, field(root, 4)).tolist() == [0, 1, 2, 3, 4]
    assert root.Vector(field(root, 4)) % 16 == 0
    second = Table(root.Bytes, root.Indirect(root.Vector(field(root, 6)) + 4))
    assert second.GetVectorAsNumpy(numbers.Int32Flags, field(second, 1)).tolist() == [4, -4]


def test_a_file_beyond_2_gib_is_refused_before_any_weight_is_read():
    unread = fb.Vector(Payload(2**30, lambda: pytest.fail("the weights were read")))
    assert fb.serialise({0: unread})
    with pytest.raises(UnsupportedError, match=r"5\.00 GiB, and the format holds less than 2 GiB"):
        fb.serialise(dict.fromkeys(range(5), unread))
