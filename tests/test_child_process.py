import os
import signal
import sys
from contextlib import closing

import pytest

from poolbuild.child_process import Child, how_it_ended
from poolbuild.verify.runtimes.runtime_process import Runtime, RuntimeFailedError

SERVER = """
import os, time

def serve(greeting, parent):
    while True:
        message = parent.next_message()
        print("noise", flush=True)
        if message == "crash":
            os.abort()
        parent.reply((greeting, message))
        if message == "work":
            time.sleep(600)
"""


@pytest.fixture
def child(tmp_path, monkeypatch):
    (tmp_path / "echoing.py").write_text(SERVER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "echoing", raising=False)
    with open(tmp_path / "log", "wb") as log:
        started = Child(__import__("echoing").serve, "hello", shares_path=True, log=log.fileno())
    yield started
    started.stop()
    started.close_pipes()


def test_what_a_child_prints_is_kept_apart_from_its_replies(child, tmp_path):
    large = bytes(range(256)) * 10_000
    assert [child.ask(1), child.ask(large)] == [("hello", 1), ("hello", large)]
    assert (tmp_path / "log").read_text() == "noise\nnoise\n"


def test_a_crash_is_no_reply_and_keeps_its_signal(child):
    assert child.ask("crash") is None and child.ask("more") is None
    assert how_it_ended(child.stop()) == signal.strsignal(signal.SIGABRT)


def test_a_busy_child_ends_when_its_parents_pipe_closes(child):
    assert child.ask("work") == ("hello", "work")
    child.close_pipes()
    assert child.has_ended(wait=True) and child.stop() == 0


def test_ctrl_c_is_left_to_the_parent(child):
    os.kill(child.pid, signal.SIGINT)
    assert child.ask(1) == ("hello", 1)


def test_a_runtime_imports_nothing_from_the_users_folder(tmp_path, monkeypatch):
    (tmp_path / "users_script.py").write_text("def name(): return 'mine'")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    with closing(Runtime("users_script")) as runtime, pytest.raises(RuntimeFailedError) as caught:
        runtime.name()
    assert "users_script is not installed" in str(caught.value)
