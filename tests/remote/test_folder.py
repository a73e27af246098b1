"""What holds for every remote, tried on a shared folder."""

import os
import pty
import shutil

import pytest

from poolbuild import UsageError, convert_model
from poolbuild.engine.cache.local import entry_subject
from poolbuild.engine.checksums import parse_checksummed, with_checksum
from tests.support.workspace import files_under, statuses


@pytest.fixture
def shared(team):
    team.use(team.folder / "shared")
    return team.folder / "shared"


def test_a_second_checkout_converts_nothing(team):
    for status in ("built", "restored"):
        team.build(status, settings='remote-cache = "../shared"')
    assert sorted(os.listdir(team.folder / "shared/v1")) == ["entries", "files"]


def test_pools_and_single_files_are_shared_too(team, shared):
    for status in ("built", "restored"):
        project = team.checkout()
        assert set(statuses(project.build(pools_only=True)).values()) == {status}
        assert (
            convert_model(project.root / "models/a.prototxt", project.root / "a.mnn").status
            == status
        )


def test_two_writers_at_once(team, shared):
    team.build_twice_at_once()
    team.build("restored")


def test_read_only_never_writes_and_the_environment_decides(team, shared):
    read_only = "remote-cache-read-only = true"
    team.build("built", "no such folder", settings=read_only)
    shared.mkdir()
    team.build("built", settings=read_only)
    assert files_under(shared) == {}
    team.use(shared, cache_read_only="0")
    team.build("built", settings=read_only)
    team.use(shared, cache_read_only="1")
    team.build("restored")
    team.use("")
    team.build("built", settings=f'remote-cache = "{shared}"')


@pytest.mark.parametrize("kind", ["entries", "files"])
@pytest.mark.parametrize(
    "spoil", [lambda data: data[:-1], lambda data: data[::-1], lambda data: data * 2]
)
def test_damage_is_a_miss_and_is_mended(team, shared, kind, spoil):
    team.build("built")
    for path in shared.glob(f"v1/{kind}/*/*"):
        path.write_bytes(spoil(path.read_bytes()))
    team.build("built")
    team.build("restored")


@pytest.mark.parametrize(
    "forge",
    [
        lambda files: [["../../../../escape", *files[0][1:]]],
        lambda files: [["/escape", *files[0][1:]]],
        lambda files: [["", "../../escape", 1]],
        lambda files: [["a", *files[0][1:]], ["a/b", *files[0][1:]]],
        lambda files: [[1, 2]],
        lambda files: [],
        lambda files: None,
    ],
)
def test_a_forged_entry_writes_nothing_elsewhere(team, shared, forge):
    team.build("built")
    for path in shared.glob("v1/entries/*/*"):
        entry = parse_checksummed(path.read_bytes(), entry_subject(path.name))
        if "files" in entry:
            entry["files"] = forge(entry["files"])
        else:
            entry["sections"]["model"] = "another"
        path.write_bytes(with_checksum(entry, entry_subject(path.name)))
    team.build("built")
    assert list(team.folder.rglob("escape")) == []


def test_a_build_with_nothing_to_do_and_a_dry_run_leave_it_alone(team, shared):
    project = team.checkout()
    project.build()
    other = team.checkout()
    assert set(statuses(other.build(dry_run=True)).values()) == {"restored"}
    assert not other.cache.exists()
    shutil.rmtree(shared)
    shared.write_text("any use of this would warn")
    ran = project.poolbuild("build", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "2 fresh" in ran.stdout and "cache.remote" not in ran.stderr


def test_what_is_restored_locally_is_uploaded_if_the_remote_lacks_it(team):
    project = team.checkout()
    project.build()
    shutil.rmtree(project.output)
    team.use(team.folder / "shared")
    assert set(statuses(project.build()).values()) == {"restored"}
    team.build("restored")


def test_it_works_without_a_local_cache(team, shared, monkeypatch):
    for status in ("built", "restored"):
        project = team.checkout()
        monkeypatch.setenv("POOLBUILD_CACHE_DIR", str(project.write("a-file", "")))
        assert set(statuses(project.build()).values()) == {status}
        assert project.outputs() == team.clean_bytes


def test_verdicts_are_never_taken_from_it(team, shared):
    for status in ("built", "restored"):
        result = team.checkout().build(verify=True, targets=("mlpackage",), models=("a",))
        assert [(m.status, m.verifications[0].cached) for m in result.models] == [(status, False)]


def test_a_mount_that_hangs_is_left_behind(team, shared):
    team.build("built")
    for path in list(shared.glob("v1/files/*/*")):
        path.unlink()
        os.mkfifo(path)
    team.use(shared, timeout="0.2")
    project = team.checkout()
    assert "is too slow" in project.poolbuild("build").stderr
    assert project.outputs() == team.clean_bytes


def test_a_terminal_shows_transfers(team, shared):
    team.build("built")
    ours, theirs = pty.openpty()
    ran = team.checkout().poolbuild("build", stderr=theirs, env={"TERM": "xterm"})
    assert b"kB downloaded)" in os.read(ours, 1 << 16) and "kB downloaded in" in ran.stdout
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("url", ["http://me:hunter2@127.0.0.1/x", "http://127.0.0.1/x?sig=hunter2"])
def test_settings_may_hold_no_credentials(team, url):
    with pytest.raises(UsageError, match="POOLBUILD_REMOTE_TOKEN") as raised:
        team.checkout(f'remote-cache = "{url}"').build()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("variable", ["timeout", "cache_read_only"])
def test_a_bad_variable_is_named(team, shared, variable):
    team.use(shared, **{variable: "perhaps"})
    with pytest.raises(UsageError, match=variable.upper()):
        team.checkout().build()


def test_a_missing_driver_costs_one_warning(team):
    team.use("nosuchstore://bucket")
    team.build("built", "install fsspec and its nosuchstore driver")
