"""Messages with streamed payloads, against protobuf's own serialiser."""

import math
import random

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from poolbuild.encoding.chunks import Payload, buffers
from poolbuild.encoding.messages import encode

FLOATS = [0.0, -0.0, 0.1, -3.5, 1e-45, math.inf]
SAMPLES = {
    **dict.fromkeys(("double", "float"), FLOATS),
    **{kind: [0, 1, -1, 2**31 - 1, -(2**31)] for kind in ("int32", "sint32", "sfixed32")},
    **{kind: [0, 1, -1, 2**63 - 1, -(2**63)] for kind in ("int64", "sint64", "sfixed64")},
    **{kind: [0, 128, 2**32 - 1] for kind in ("uint32", "fixed32")},
    **{kind: [0, 128, 2**64 - 1] for kind in ("uint64", "fixed64")},
    "bool": [False, True],
    "string": ["", "né"],
    "bytes": [b"", b"\xff" * 200],
}


def message_class(syntax):
    """A message with every type of field, singly and repeated, and with children like itself."""
    file = descriptor_pb2.FileDescriptorProto(name="tree.proto", syntax=syntax)
    tree = file.message_type.add(name="Tree")

    def add(message, name, kind, label="LABEL_OPTIONAL", **more):
        number = len(message.field) + 1
        message.field.add(
            name=name, number=number, type=f"TYPE_{kind.upper()}", label=label, **more
        )

    add(tree, "child", "message", type_name=".Tree")
    for kind in SAMPLES:
        add(tree, kind, kind)
        add(tree, f"{kind}_list", kind, "LABEL_REPEATED")
    add(tree, "weights", "bytes")
    add(tree, "children", "message", "LABEL_REPEATED", type_name=".Tree")
    entry = tree.nested_type.add(name="ScoresEntry", options={"map_entry": True})
    add(entry, "key", "string")
    add(entry, "value", "double")
    add(tree, "scores", "message", "LABEL_REPEATED", type_name=".Tree.ScoresEntry")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Tree"))


def random_tree(chance, depth, weights_from):
    values = {"scores": {key: chance.choice(FLOATS) for key in chance.sample("abcdef", 3)}}
    for kind in chance.sample(list(SAMPLES), 8):
        values[kind] = chance.choice([None, *SAMPLES[kind]])
        values[f"{kind}_list"] = chance.choices(SAMPLES[kind], k=chance.randrange(4))
    if chance.random() < 0.5:
        values["weights"] = weights_from(chance.randbytes(chance.randrange(1, 300)))
    if depth:
        values["child"] = random_tree(chance, depth - 1, weights_from)
        values["children"] = [random_tree(chance, depth - 1, weights_from) for _ in range(2)]
    return values


def streamed(data):
    return Payload(len(data), lambda: [data[:7], data[7:]])


@pytest.mark.parametrize("syntax", ["proto2", "proto3"])
@pytest.mark.parametrize("seed", range(10))
def test_the_bytes_are_those_of_protobuf(syntax, seed):
    tree = message_class(syntax)
    expected = tree(**random_tree(random.Random(seed), 2, bytes))
    chunks = encode(tree, random_tree(random.Random(seed), 2, streamed))
    assert b"".join(buffers(chunks)) == expected.SerializeToString(deterministic=True)


def test_weights_are_not_read_while_encoding():
    unread = Payload(2**30, lambda: pytest.fail("the weights were read"))
    assert unread in encode(message_class("proto3"), {"children": [{"weights": unread}]})
