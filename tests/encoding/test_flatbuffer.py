"""Our serialiser's output, read by Google's flatbuffers library."""

import numpy as np
import pytest
from flatbuffers import number_types as numbers
from flatbuffers.table import Table

from poolbuild.encoding import flatbuffer as fb
from poolbuild.encoding.chunks import Payload, buffers
from poolbuild.errors import UnsupportedError

Part = fb.TableType("Part", old=fb.UNUSED, numbers=fb.Vector(fb.INT))
Whole = fb.TableType(
    "Whole",
    small=fb.UBYTE,
    name=fb.STRING,
    absent=fb.INT,
    wide=fb.LONG,
    weights=fb.Vector(fb.FLOAT),
    old=fb.UNUSED,
    parts=fb.Vector(Part),
)


def root_of(chunks):
    data = b"".join(buffers(chunks))
    return Table(data, int.from_bytes(data[:4], "little"))


def field(table, slot):
    return table.Offset(4 + 2 * slot)


def test_every_kind_of_value_reads_back_aligned():
    weights = np.arange(5, dtype="<f4")
    streamed = Payload(20, lambda: [weights[:2], weights[2:]])
    parts = [Part(numbers=[n, -n]) for n in (3, 4)]
    whole = Whole(small=7, name="né", absent=None, wide=-(2**40), weights=streamed, parts=parts)
    root = root_of(fb.serialise(whole, b"TEST"))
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


def test_a_union_takes_two_slots_and_says_which_member_it_holds():
    shapes = fb.Union()
    circle = shapes.member("Circle", 3, radius=fb.INT)
    drawing = fb.TableType("Drawing", shape=shapes, layer=fb.INT)
    root = root_of(fb.serialise(drawing(shape=circle(radius=5), layer=9)))
    member = Table(root.Bytes, root.Indirect(root.Pos + field(root, 1)))
    assert root.Get(numbers.Uint8Flags, root.Pos + field(root, 0)) == 3
    assert member.Get(numbers.Int32Flags, member.Pos + field(member, 0)) == 5
    assert root.Get(numbers.Int32Flags, root.Pos + field(root, 2)) == 9


@pytest.mark.parametrize("name", ["numbres", "old"])
def test_an_unknown_or_unused_field_is_an_error(name):
    with pytest.raises(TypeError, match=f"Part has no field {name}"):
        Part(**{name: [1]})


def test_a_file_beyond_2_gib_is_refused_before_any_weight_is_read():
    unread = [Part(numbers=Payload(2**30, lambda: pytest.fail("it was read"))) for _ in range(5)]
    # Tables that hold one payload point to one copy of it.
    assert fb.serialise(Whole(parts=unread[:1] * 5))
    with pytest.raises(UnsupportedError, match=r"5\.00 GiB, and the format holds less than 2 GiB"):
        fb.serialise(Whole(parts=unread))
