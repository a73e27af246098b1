"""`exports`: a command makes the source, and is cached like any other step."""

import json
import os
import shutil
import signal
import sys
from contextlib import closing

import pytest

from poolbuild import (
    UsageError,
    check_models,
    clean_models,
    convert_model,
    inspect_model,
    watch_models,
)
from tests.engine.exporting import NAMES, RUN, SCRIPT, SETTINGS, all_are, fill, runs, train
from tests.support.workspace import POOLBUILD, Workspace, processes, statuses, wait_for


@pytest.fixture
def project(project):
    return fill(project)


def test_it_runs_once_for_all_targets_and_variants_and_only_when_something_changed(project):
    result = project.build(verify=True)
    assert all_are(result, "built") and result.models[0].warnings == ()
    assert (runs(project), len(result.models[1].verifications)) == (1, 2)
    assert not (project.root / "models").exists()
    source = project.manifest("vision/net")["source"]
    assert [os.path.basename(file["path"]) for file in source["files"]] == [
        "model.onnx",
        "net.data",
    ]
    assert list(source["export"]["needs"]) == [
        "checkpoints/net.data",
        "checkpoints/net.pt",
        "export.py",
    ]
    before = project.outputs()

    os.utime(project.root / "checkpoints/net.pt")
    assert all_are(project.build(), "fresh") and runs(project) == 1
    train(project, 1)
    result = project.build()
    assert all_are(result, "built") and runs(project) == 2 and project.outputs() != before
    assert result.models[0].reason.startswith("checkpoints/net.data changed")
    train(project, 0)
    assert all_are(project.build(), "restored") and project.outputs() == before
    assert all_are(project.build(force=True), "built") and runs(project) == 3


def test_a_new_command_that_gives_the_same_bytes_converts_nothing(project):
    project.build()
    project.configure(SETTINGS.replace('"{output}"', '"{output}", "--verbose"'))
    result = project.build()
    assert (runs(project), project.executor.jobs) == (2, [])
    assert all_are(result, "built") and "command changed" in result.models[0].reason


@pytest.mark.parametrize("shares", ["local", "remote"])
def test_another_checkout_gets_it_from_the_cache(project, tmp_path, monkeypatch, shares):
    if shares == "remote":
        monkeypatch.setenv("POOLBUILD_REMOTE_CACHE", str(tmp_path / "shared"))
    assert project.build().ok
    if shares == "remote":
        monkeypatch.setenv("POOLBUILD_CACHE_DIR", str(tmp_path / "empty"))
    other = fill(Workspace(tmp_path / "other"))
    assert all_are(other.build(), "restored") and other.outputs() == project.outputs()
    assert other.build(targets=("onnx",), verify=True).ok and runs(other) == 0


def test_a_damaged_source_is_restored_and_without_a_cache_exported_again(project):
    project.build()
    source = project.root / project.manifest("vision/net")["source"]["files"][1]["path"]
    whole = source.read_bytes()
    source.write_bytes(bytes(len(whole)))
    assert all_are(project.build(), "fresh") and (source.read_bytes(), runs(project)) == (whole, 1)
    source.unlink()
    shutil.rmtree(project.cache)
    assert project.build().ok and (source.read_bytes(), runs(project)) == (whole, 2)


def test_a_dry_run_names_the_need_and_runs_nothing(project):
    assert all_are(project.build(dry_run=True), "built")
    assert runs(project) == 0 and not project.output.exists()
    project.build()
    assert all_are(project.build(dry_run=True), "fresh")
    train(project, 1)
    shown = project.poolbuild("build", "--dry-run", "--explain").stdout
    assert "would build vision/net: checkpoints/net.data changed\n" in shown and runs(project) == 1


def test_only_the_exports_of_the_chosen_models_run(project):
    project.add_onnx("plain")
    assert statuses(project.build(models=("plain",))) == {"plain": "built"} and runs(project) == 0
    assert project.build(models=("vision/net-half",)).ok and runs(project) == 1


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("for n in range(9999): print('step', n)\n1 / 0", ["status 1", "ZeroDivisionError"]),
        ("print('all done')", ["wrote nothing to {output}", "| all done"]),
        ("import sys; open(sys.argv[1], 'w')", ["wrote nothing"]),
        ("import os, sys; os.mkdir(sys.argv[1])", ["made a folder"]),
        ("import os; os.kill(os.getpid(), 9)", ["ended by a signal"]),
        (SCRIPT + "sys.stdout.buffer.write(b'caf\\xe9'); sys.exit(3)", ["status 3", "caf"]),
        (SCRIPT.replace('"/net.data"', '"/other"'), ["external data 'net.data'"]),
        (SCRIPT + "open('checkpoints/net.data', 'ab').write(b'x')", ["net.data changed"]),
    ],
)
def test_a_failure_says_why_and_keeps_the_last_good_artifacts(project, script, words):
    project.add_onnx("plain")
    project.build()
    before = project.outputs()
    project.write("export.py", script)
    for _ in range(2):
        result = project.build()
        assert statuses(result) == {"plain": "fresh", **dict.fromkeys(NAMES, "failed")}
    error = result.models[1].error
    assert error.startswith("poolbuild.toml: the export 'vision/net' ") and len(error) < 2000
    assert all(word in error for word in words), error
    assert project.outputs() == before


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (sys.executable, "no-such-python", "can't start 'no-such-python'"),
        ("checkpoints/*", "checkpoint/*", "needs 'checkpoint/*', which matches no file"),
    ],
)
def test_a_missing_program_or_need_is_named(project, old, new, words):
    project.configure(SETTINGS.replace(old, new))
    assert words in project.build().models[0].error


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('[exports.a]\nrun = "python export.py {output}"', "no shell splits it"),
        ('[exports.a]\nrun = ["python", "export.py"]', "run has no {output}"),
        ('[exports.a]\nrun = ["x", "{output}"]\nneed = []', "needs"),
        ('[exports.a]\nrun = ["x", "{output}"]\nprecision = "fp16"', "go in a models"),
        ('[exports.v1.2]\nrun = ["x", "{output}"]', "put the name in quotes"),
        ('[exports."../a"]\nrun = ["x", "{output}"]', "no leading dot"),
        ('[exports]\nrun = ["x", "{output}"]', 'write [exports."NAME"]'),
    ],
)
def test_bad_settings(project, settings, words):
    project.configure(settings)
    with pytest.raises(UsageError) as caught:
        project.build()
    assert words in str(caught.value)


def test_a_folder_is_a_need_and_what_python_leaves_in_it_is_not(project):
    project.configure(SETTINGS.replace('"export.py", "checkpoints/*"', '"checkpoints"'))
    [warning] = project.build().models[0].warnings
    assert "export.py, which is not in needs" in warning
    project.write("checkpoints/__pycache__/net.pyc", "")
    assert all_are(project.build(), "fresh")
    project.write("checkpoints/deep/config.json", "{}")
    assert project.build().models[0].reason == "checkpoints/deep/config.json is new"


def test_a_file_with_an_exports_name_is_refused(project):
    project.add_onnx("vision/net")
    assert "and the export 'vision/net' share one name" in project.build().models[0].error


@pytest.mark.parametrize("jobs", [1, 2])
def test_no_more_run_at_once_than_jobs(project, jobs):
    # With two jobs each waits for the other. With one, each would see the other's marker.
    project.write(
        "export.py",
        SCRIPT
        + f"""
import time
os.makedirs(f"running/{{sys.argv[2]}}")
for _ in range({2000 if jobs == 2 else 10}):
    time.sleep(0.01 * (len(os.listdir("running")) < 2))
assert len(os.listdir("running")) == {jobs}
{"os.rmdir('running/' + sys.argv[2])" if jobs == 1 else ""}
""",
    )
    project.configure("".join(f'[exports.{x}]\nrun = {RUN[:-1]}, "{x}"]\n' for x in "ab"))
    assert statuses(project.build(jobs)) == {"a": "built", "b": "built"}


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_ending_the_build_ends_the_command_and_its_children(project, how):
    project.write(
        "export.py",
        "import os, signal, time\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n"
        "if os.fork():\n    os.symlink(str(os.getpgrp()), 'group')\ntime.sleep(600)",
    )
    build = project.start(*POOLBUILD, "build")
    wait_for((project.root / "group").is_symlink)
    group = int(os.readlink(project.root / "group"))
    assert len(processes(group=group)) >= 2
    build.send_signal(how)
    _, errors = build.communicate(timeout=60)
    assert (build.returncode, "Traceback" in errors) == (
        130 if how == signal.SIGINT else -how,
        False,
    )
    wait_for(lambda: not processes(group=group))
    project.write("export.py", SCRIPT)
    assert all_are(project.build(), "built")


@pytest.mark.parametrize("poll", [False, True])
def test_watch_mode_follows_the_needs(project, poll):
    with closing(watch_models(root=project.root, poll=poll)) as builds:
        assert all_are(next(builds), "built")
        train(project, 1)
        assert "checkpoints/net.data changed" in next(builds).models[0].reason
        project.write("checkpoints/config.json", "{}")
        assert next(builds).models[0].reason == "checkpoints/config.json is new"
    assert runs(project) == 3


def test_the_lock_has_its_inputs_and_its_result(project):
    assert check_models(root=project.root, update=True).ok
    entry = json.loads((project.root / "poolbuild.lock").read_text())["models"]["vision/net"]
    assert entry["export"]["run"][1:] == ["export.py", "{output}"] and len(entry["sources"]) == 2
    assert check_models(root=project.root, rebuild=True).ok and runs(project) == 2
    train(project, 1)
    error = check_models(root=project.root).models[0].error
    assert "checkpoints/net.data changed" in error and "doesn't repeat" not in error


def test_check_says_when_an_exporter_does_not_repeat(project):
    # Field 6 of a model is its doc string.
    stamp = "open(sys.argv[1], 'ab').write(b'\\x32\\x10' + os.urandom(8).hex().encode())"
    project.write("export.py", SCRIPT + stamp)
    assert check_models(root=project.root, update=True).ok and check_models(root=project.root).ok
    model = check_models(root=project.root, rebuild=True).models[0]
    assert "its exporter doesn't repeat its bytes" in model.error
    assert "poolbuild's output changed" not in model.error


def test_inspect_takes_an_exports_name(project):
    with pytest.raises(UsageError, match="hasn't run yet"):
        inspect_model("vision/net", root=project.root)
    project.build()
    assert inspect_model("vision/net", root=project.root)["model"] == "vision/net"


def test_its_source_goes_with_the_export_and_with_clean(project):
    project.build()
    project.add_onnx("plain")
    project.configure("")
    assert project.build().removed == NAMES
    assert os.listdir(project.output / ".poolbuild/exports") == []
    project.configure(SETTINGS)
    project.build()
    clean_models(root=project.root)
    assert os.listdir(project.output) == []


@pytest.mark.parametrize("extension", ["pt", "PT2", "safetensors", "keras"])
def test_a_checkpoint_is_listed_as_skipped_and_never_opened(project, extension):
    project.configure("")
    project.add_onnx("net")
    # Opening a pipe would block.
    os.mkfifo(project.root / f"models/net.{extension}")
    other = project.write(f"models/other.{extension}", b"\x80\x04")
    result = project.build()
    assert statuses(result) == {
        f"models/net.{extension}": "skipped",
        "net": "built",
        "other": "skipped",
    }
    assert result.ok and "add an `exports` table" in result.models[2].reason
    with pytest.raises(UsageError, match="export the model to ONNX"):
        convert_model(other, project.root / "other.mnn")
