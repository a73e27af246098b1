"""A program written against a release keeps working: the interface may only grow."""

from tests.release import interface
from tests.support.workspace import REPOSITORY


def lost(pinned, today):
    return [
        (name, item)
        for name, items in pinned.items()
        for item in items
        if item not in today.get(name, ())
    ]


def test_every_call_still_binds_as_it_did(pinned):
    today = interface.python_api()
    assert pinned["python_api"].keys() <= today.keys()
    assert lost(pinned["python_api"], today) == []
    for name, parameters in pinned["python_api"].items():
        positional = [each for each in parameters if each[1] != "KEYWORD_ONLY"]
        assert today[name][: len(positional)] == positional, name
        added = [each for each in today[name] if each not in parameters]
        assert [each for each in added if each[2] == "required"] == [], name


def test_every_task_takes_its_flags(pinned):
    assert lost(pinned["task_flags"], interface.task_flags()) == []


def test_every_command_takes_its_flags(pinned, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY))
    assert lost(pinned["command_flags"], interface.command_flags()) == []


def test_every_json_field_is_printed(pinned, root, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY))
    assert lost(pinned["json_fields"], interface.json_fields(root)) == []
