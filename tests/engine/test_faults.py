"""Whatever goes wrong ends in a clear message or a clean next build."""

import errno
import json
import os
import random
import re
import resource
import shutil
import signal
import time

import pytest

from poolbuild import clean_models
from poolbuild.engine import whole_files
from poolbuild.engine.cache import local
from tests.engine.exporting import FOLDER_EXPORT, fill_hub
from tests.support.workspace import (
    PATIENCE,
    POOLBUILD,
    REPOSITORY,
    files_under,
    processes,
    statuses,
    wait_for,
)


def whole_outputs(outputs):
    """Files, grouped by the artifact, manifest or folder of assets that they are part of."""
    grouped = {}
    for path, content in outputs.items():
        grouped.setdefault(re.match(r"[^.]*[^/]*", path)[0], {})[path] = content
    return grouped


@pytest.mark.sweep
def test_fifty_kills_at_random_moments(project):
    def write_version(version):
        for index in range(6):
            project.add_onnx(f"net{index}", 10 * version + index, channels=48)
            project.write(f"labels/{index}.txt", f"{version}" * 100_000)
        fill_hub(project, 10 * version + 6, channels=48)

    project.configure(f'assets = "labels/*"{FOLDER_EXPORT}')
    clean = []
    for version in (0, 1):
        write_version(version)
        clean.append(project.clean_build())
    allowed = [whole_outputs(outputs) for outputs in clean]
    chance, kills, version = random.Random(5), 0, 1
    while kills < 50:
        version = 1 - version
        write_version(version)
        if chance.random() < 0.5:
            shutil.rmtree(project.cache, ignore_errors=True)
        if chance.random() < 0.2:
            clean_models(root=project.root)
        process = project.start(*POOLBUILD, "build", "--jobs", "2")
        # Counted from a sign of work, so that kills fall among the writes on any machine.
        if chance.random() < 0.8:
            for _ in range(chance.randint(1, 7)):
                process.stdout.readline()
        else:
            wait_for(lambda: processes(parent=process.pid) or process.poll() is not None)  # noqa: B023
        time.sleep(chance.random() ** 2 * 0.03)
        process.kill()
        process.communicate(timeout=PATIENCE)
        kills += process.returncode == -signal.SIGKILL
        wait_for(lambda: not processes(group=process.pid))  # noqa: B023
        for name, content in whole_outputs(project.outputs()).items():
            assert content in [outputs[name] for outputs in allowed], name
        result = project.build()
        assert result.ok and not any("didn't write" in str(m.warnings) for m in result.models)
        assert project.outputs() == clean[version]
    assert sorted(os.listdir(project.output / ".poolbuild")) == ["exports", "ledger", "lock"]


def test_a_second_build_in_a_tree_waits(project):
    project.add_caffe("net")
    with whole_files.locked(str(project.output / ".poolbuild/lock")):
        builds = [project.start(*POOLBUILD, "build", "--json") for _ in range(3)]
        for build in builds:
            assert "waiting for another build" in build.stderr.readline()
        assert project.outputs() == {}
        shutil.rmtree(project.output)
    results = [json.loads(build.communicate(timeout=PATIENCE)[0]) for build in builds]
    assert sorted(each["models"][0]["status"] for each in results) == ["built", "fresh", "fresh"]


def test_several_trees_share_a_small_cache_at_once(project, tmp_path):
    for index in range(4):
        project.add_onnx(f"net{index}", index)
    trees = [shutil.copytree(project.root, tmp_path / f"tree{index}") for index in range(3)]
    env = {"POOLBUILD_CACHE_SIZE": "5KB"}
    for build in [project.start(*POOLBUILD, "build", cwd=tree, env=env) for tree in trees]:
        assert (build.communicate(timeout=PATIENCE)[1], build.returncode) == ("", 0)
    assert [files_under(tree / "build") for tree in trees] == [project.clean_build()] * 3


@pytest.mark.parametrize(
    ("death", "message"), [(signal.SIGKILL, "was killed"), (signal.SIGBUS, "crashed (Bus error")]
)
def test_a_dead_worker_fails_only_its_model(project, death, message):
    for kernel in (2, 3, 4):
        project.add_caffe(f"net{kernel}", kernel)
    build, worker = start_with_a_stuck_worker(project, "--jobs", "1", "--json")
    os.kill(worker, death)
    models = json.loads(build.communicate(timeout=PATIENCE)[0])["models"]
    assert sorted(model["status"] for model in models) == ["built", "built", "failed"]
    assert message in "".join(model["error"] or "" for model in models)
    assert build.returncode == 1
    assert project.build().ok and project.outputs() == project.clean_build()


def test_ctrl_c_exits_130_and_leaves_nothing(project):
    project.add_caffe("net")
    build, _ = start_with_a_stuck_worker(project)
    os.killpg(build.pid, signal.SIGINT)
    assert build.communicate(timeout=PATIENCE) == ("", "interrupted\n")
    assert build.returncode == 130
    assert processes(group=build.pid) == []
    assert os.listdir(project.output / ".poolbuild") == ["lock"]


def start_with_a_stuck_worker(project, *flags):
    """A build whose first worker has a job, but is held up importing numpy."""
    project.write(
        "hold/numpy.py",
        "import os, sys, time\n"
        "if not os.path.exists('held'):\n"
        "    os.mkdir('held')\n"
        "    time.sleep(600)\n"
        "sys.path.remove(os.path.dirname(__file__))\n"
        "del sys.modules['numpy']\n"
        "import numpy\n",
    )
    path = f"{project.root / 'hold'}{os.pathsep}{REPOSITORY}"
    build = project.start(*POOLBUILD, "build", *flags, env={"PYTHONPATH": path})
    wait_for(lambda: (project.root / "held").exists() and any(project.output.glob("*/scratch/*")))
    time.sleep(0.2)
    [worker] = processes(parent=build.pid)
    return build, worker


def test_a_disk_that_fills_keeps_the_last_good_artifact(project):
    project.add_onnx("big", channels=128)
    project.build()
    before = project.outputs()
    project.add_onnx("big", 1, channels=128)
    project.add_caffe("small")

    def fill_at_100_kb():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    big, small = project.json("build", status=1, preexec_fn=fill_at_100_kb)["models"]
    assert "File too large" in big["error"] and small["status"] == "built"
    assert before.items() <= project.outputs().items()
    assert project.build().ok and project.outputs() == project.clean_build()


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_cache_that_cannot_be_written_is_still_read(project, monkeypatch, code):
    project.add_onnx("old")
    project.build()
    clean_models(root=project.root)
    project.add_onnx("new", 1)
    project.add_onnx("newer", 2)

    def copy_unless_into_the_cache(source, destination):
        if destination.startswith(str(project.cache)):
            raise OSError(code, os.strerror(code))
        whole_files.copy_file(source, destination)

    monkeypatch.setattr(local, "copy_file", copy_unless_into_the_cache)
    result = project.build()
    assert statuses(result) == {"new": "built", "newer": "built", "old": "restored"}
    [warning] = result.warnings
    assert os.strerror(code) in warning


def test_an_edit_during_a_build_never_poisons_the_cache(project):
    project.add_onnx("net", 1)
    first = project.clean_build()
    project.executor.before = lambda job: (
        len(project.executor.jobs) == 1 and project.add_onnx("net", 2)
    )
    assert project.build().ok
    assert project.outputs() == project.clean_build() != first

    project.executor.before = lambda job: None
    project.add_onnx("net", 1)
    assert statuses(project.build()) == {"net": "built"}
    assert project.outputs() == first


def test_a_source_that_never_lies_still_fails(project):
    project.add_onnx("net")
    project.executor.before = lambda job: project.add_onnx("net", len(project.executor.jobs))
    assert "keep changing" in project.build().models[0].error
    assert project.outputs() == files_under(project.cache) == {}


def test_a_bug_is_one_line_for_that_model(project):
    project.add_caffe("a")
    project.add_onnx("b")
    project.executor.before = lambda batch: batch.jobs[0].source.format == "caffe" and {}["key"]
    result = project.build()
    assert statuses(result) == {"a": "failed", "b": "built"}
    assert "internal error: KeyError: 'key'" in result.models[0].error
