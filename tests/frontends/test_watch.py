"""The real watcher, as a process, on events and on polling."""

import errno
import os
import shutil
import signal
import threading
import time
from contextlib import closing

import numpy as np
import pytest
from watchdog.observers.api import BaseObserver

from poolbuild import init_project, watch_models
from poolbuild.engine.watch.events import FileEvents
from tests.frontends.watching import Watch
from tests.support.workspace import (
    INVOKE,
    POOLBUILD,
    caffe_net,
    onnx_net,
    processes,
    statuses,
    wait_for,
)


@pytest.fixture(params=[[], ["--poll"]], ids=["events", "polling"])
def watch(project, request):
    project.add_caffe("a")
    with closing(Watch(project, *POOLBUILD, "watch", *request.param)) as watch:
        watch.until(a="built")
        yield watch
    assert project.outputs() == project.clean_build()


def test_it_follows_models_weights_and_settings(project, watch):
    workers = processes(parent=watch.process.pid)
    os.replace(project.write("models/.a.swp", caffe_net(3)), project.root / "models/a.prototxt")
    assert "kernel [2,2] -> [3,3]" in watch.until(a="built")["models"][0]["changes"][0]
    assert processes(parent=watch.process.pid) == workers
    project.write("models/b.onnx", onnx_net(external="data/b.bin")[0])
    watch.until(b="failed")
    for seed in (1, 2):
        project.write("models/data/b.bin", onnx_net(seed)[1])
        watch.until(b="built")
    project.configure('[models.b]\nprecision = "fp32"')
    watch.until(a="fresh", b="built")
    (project.root / "models/b.onnx").rename(project.root / "models/c.onnx")
    assert watch.until(c="restored")["removed"] == ["b"]
    (project.root / "models/c.onnx").unlink()
    assert watch.next()["removed"] == ["c"]
    project.write("models/notes.txt", "no model's")
    assert watch.is_quiet()


def test_it_survives_broken_models_and_settings_and_a_dead_worker(project, watch):
    project.write("models/a.prototxt", caffe_net()[:-9])
    watch.until(a="failed")
    project.configure("precision =")
    assert "not valid TOML" in watch.next()["error"]
    for worker in processes(parent=watch.process.pid):
        os.kill(worker, signal.SIGKILL)
    project.add_caffe("a", 3)
    project.configure("")
    watch.until(a="built")


def test_it_survives_the_source_folder_being_replaced(project, watch):
    shutil.rmtree(project.root / "models")
    assert "no source folder" in watch.next()["error"]
    for kernel in (3, 4):
        project.add_caffe("a", kernel)
        watch.until(a="built")
    project.write("new/a.prototxt", caffe_net(5))
    (project.root / "models").rename(project.root / "old")
    (project.root / "new").rename(project.root / "models")
    watch.until(a="built")
    project.add_caffe("a", 6)
    watch.until(a="built")


def test_it_waits_out_a_slow_copy_and_merges_a_burst(project, watch):
    model = onnx_net()[0]
    with open(project.root / "models/b.onnx", "wb", buffering=0) as file:
        for start in range(0, len(model), 200):
            file.write(model[start : start + 200])
            time.sleep(0.3)
    assert watch.next()["models"][1]["status"] == "built"
    # Held still, so that the burst is one however the system schedules this test.
    os.kill(watch.process.pid, signal.SIGSTOP)
    for kernel in range(3, 9):
        project.add_caffe("a", kernel)
    os.kill(watch.process.pid, signal.SIGCONT)
    assert "kernel [2,2] -> [8,8]" in watch.next()["models"][0]["changes"][0]
    assert watch.is_quiet()


def test_it_sees_behind_a_link_and_during_a_build(project, watch):
    (project.root / "models/b.prototxt").symlink_to(project.write("store/b", caffe_net(3)))
    watch.until(b="built")
    workers = processes(parent=watch.process.pid)
    for worker in workers:
        os.kill(worker, signal.SIGSTOP)
    project.write("store/b", caffe_net(4))
    wait_for(lambda: any(project.output.glob(".poolbuild/scratch/*")))
    project.write("store/b", caffe_net(5))
    project.add_caffe("a", 6)
    for worker in workers:
        os.kill(worker, signal.SIGCONT)
    watch.until(a="built")


def test_through_invoke_it_never_triggers_itself(project):
    project.configure('sources = ["."]\ntargets = ["onnx"]')
    init_project(project.root)
    project.write("a.prototxt", caffe_net())
    with closing(Watch(project, *INVOKE, "watch-models")) as watch:
        watch.until(a="built")
        assert watch.is_quiet()


@pytest.mark.parametrize("fault", ["lost", "unavailable"])
def test_it_does_without_events(project, monkeypatch, fault):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "inotify watch limit reached")

    if fault == "lost":
        monkeypatch.setattr(FileEvents, "dispatch", lambda *_: None)
    else:
        monkeypatch.setattr(BaseObserver, "schedule", refuse)
    project.add_caffe("a")
    with closing(watch_models(root=project.root)) as builds:
        assert ("polling instead" in str(next(builds).warnings)) == (fault == "unavailable")
        threading.Timer(0.1, project.add_caffe, ("a", 3)).start()
        assert statuses(next(builds)) == {"a": "built"}


def test_it_restores_outputs_that_were_removed(project, watch):
    # The first is what `git clean` does.
    for path in ("", "a.mlpackage", "a.mlpackage/Manifest.json", "a.manifest.json"):
        (project.output / path).rename(project.root / f"removed{len(path)}")
        watch.until(a="restored")
    assert watch.is_quiet()


def test_it_follows_samples_that_are_edited_added_and_removed(project):
    def save(name, value):
        np.savez(project.write(".new.npz", b""), data=np.full((1, 4, 12, 12), value))
        os.renames(project.root / ".new.npz", project.root / f"samples/{name}.npz")

    project.add_onnx("a")
    project.configure('samples = "samples/**/*.npz"')
    with closing(Watch(project, *POOLBUILD, "watch")) as watch:
        assert "matches no file" in watch.until(a="failed")["models"][0]["error"]
        save("one", 1)
        watch.until(a="built")
        save("one", 2)
        assert watch.until(a="built")["models"][0]["reason"] == "samples/one.npz changed"
        save("deep/two", 3)
        assert watch.until(a="built")["models"][0]["reason"] == "samples/deep/two.npz is new"
        shutil.rmtree(project.root / "samples/deep")
        watch.until(a="restored")
        assert watch.is_quiet()
