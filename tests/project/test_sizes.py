"""The `sizes` setting, and ranges with a step."""

import pytest

from poolbuild.errors import UsageError
from poolbuild.jobs import SizeList, SizeRange, SizeSum
from poolbuild.project.settings import parse_table, resolve
from poolbuild.project.size_values import input_shape_flags, size_flags

OTHERS = {"past": "1..9", "seq": 4, "p2o.Dim.0": 2, "cache + 1": 3}


def settings(**table):
    return resolve(parse_table({k.replace("_", "-"): v for k, v in table.items()}, "model"))


@pytest.mark.parametrize(
    ("written", "parsed", "shown"),
    [
        (3, 3, 3),
        (" 3 ", 3, 3),
        ("1..64", SizeRange(1, 64), "1..64"),
        ("1..64:1", SizeRange(1, 64), "1..64"),
        ("64 .. 1000 : 32", SizeRange(64, 992, 32), "64..992:32"),
        ("64..70:32", 64, 64),
        ([512, 256, 512], SizeList((512, 256)), [512, 256]),
        ([256], 256, 256),
        ("past+seq", SizeSum(("past", "seq")), "past + seq"),
        ("1 + past + past + 2", SizeSum(("past", "past"), 3), "past + past + 3"),
        ("p2o.Dim.0", SizeSum(("p2o.Dim.0",)), "p2o.Dim.0"),
        ("cache + 1", SizeSum(("cache + 1",)), "cache + 1"),
    ],
)
def test_a_size_is_parsed_and_shown_in_its_normal_form(written, parsed, shown):
    found = settings(sizes={**OTHERS, "n": written})
    size = dict(found.read_options.sizes)["n"]
    assert (size, type(size)) == (parsed, type(parsed))
    assert found.shown["sizes"]["n"] == shown
    assert settings(sizes=found.shown["sizes"]) == found


def test_an_axis_named_as_a_sum_can_be_that_sum():
    found = settings(sizes={"past": "1..9", "past + 1": "past + 1"})
    assert dict(found.read_options.sizes)["past + 1"] == SizeSum(("past",), 1)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"n": 0}, "'n': expected a size above 0"),
        ({"n": True}, "expected a size above 0"),
        ({"n": 1.5}, "expected a size above 0"),
        ({"n": ""}, "expected a size above 0"),
        ({"n": "9..1"}, "rising range"),
        ({"n": "1..max"}, "rising range"),
        ({"n": "1..8:0"}, "a step of 0"),
        ({"n": []}, "a list of fixed sizes"),
        ({"n": [1, "2..4"]}, "a list of fixed sizes"),
        ({"p2o": {"Dim": 1}}, "put the name in quotes"),
        ({"past": 1, "n": "pats + 1"}, "no size named 'pats'.*\n.*past"),
        ({"past": 1, "n": "past +"}, "a sum such as"),
        ({"n": "n + 1"}, "'n' needs 'n'"),
        ({"a": "b", "b": "c + 1", "c": "a"}, "'a' needs 'b' needs 'c' needs 'a'"),
        ([1, 2], "a table such as"),
    ],
)
def test_a_bad_size_is_refused_with_the_reason(table, message):
    with pytest.raises(UsageError, match=message):
        settings(sizes=table)


def test_flags_give_what_the_table_gives():
    flags = ["seq=1..64:7", "w=256,512", "h=[8, 4]", "c=1", "c=3", "a=b=2", "t=seq + 1"]
    table = {"seq": "1..64:7", "w": [256, 512], "h": [8, 4], "c": [1, 3], "a=b": 2, "t": "seq+1"}
    assert settings(sizes=size_flags(flags)) == settings(sizes=table)
    with pytest.raises(UsageError, match="names no axis"):
        size_flags(["64"])


def test_input_shapes_take_a_step():
    found = settings(input_shapes=input_shape_flags(["x=1,3,32..100:32"]))
    assert found.read_options.input_shapes == (("x", ((1, 3, SizeRange(32, 96, 32)),)),)
    assert found.shown == {"input-shapes": {"x": [1, 3, "32..96:32"]}}
