"""What a release stored still opens whole. Nothing here expects an artifact's bytes to stay."""

import json
import shutil
import tomllib
from hashlib import sha256

import jsonschema
import pytest

from poolbuild import Observer, build_models, check_models, clean_models, verify_models
from poolbuild.engine.cache import entries
from poolbuild.engine.cache.local import LocalCache
from poolbuild.engine.cache.tiers import with_remote
from poolbuild.engine.outputs.last_verdicts import last_verdicts
from poolbuild.engine.outputs.tree import Tree
from poolbuild.project.remote_address import chosen_remote
from poolbuild.project.root import load_project
from tests.release.interface import field_paths
from tests.support.workspace import REPOSITORY, files_under, statuses

pytestmark = pytest.mark.usefixtures("warm_workers")

_PROMISED_OF_AN_ARTIFACT = {"target", "path", "precision", "inputs", "outputs", "ports", "settings"}


@pytest.fixture
def models(root):
    """The names of those that the release built."""
    return sorted(json.loads((root / "poolbuild.lock").read_bytes())["models"])


def manifests(root):
    found = (json.loads(path.read_bytes()) for path in root.glob("out/**/*.manifest.json"))
    return {manifest["model"]: manifest for manifest in found}


def whole_artifacts(manifest):
    return [each for each in manifest["artifacts"] if "pool" not in each]


def holds(today, stored):
    """Whether they are equal, but for fields that were added since."""
    if isinstance(stored, dict):
        return all(key in today and holds(today[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(today) == len(stored) and all(map(holds, today, stored))
    return today == stored


def test_its_settings_mean_what_they_did_and_its_ports_stay(root, models):
    stored = manifests(root)
    shutil.rmtree(root / "out")
    result = verify_models(root=root)
    assert result.ok and result.warnings == () and list(statuses(result)) == models
    for name, today in manifests(root).items():
        for field in ("source", "settings", "inputs", "outputs"):
            assert today[field] == stored[name][field], (name, field)
        for new, old in zip(whole_artifacts(today), whole_artifacts(stored[name]), strict=True):
            for field in _PROMISED_OF_AN_ARTIFACT & old.keys():
                assert holds(new[field], old[field]), (old["path"], field)


def test_its_manifests_fit_the_schema_and_lose_no_field(root, models):
    schema = json.loads((REPOSITORY / "poolbuild/manifest.schema.json").read_bytes())
    stored = manifests(root)
    assert build_models(root=root).ok and build_models(["blur"], root=root, pools_only=True).ok
    for name in models:
        jsonschema.validate(stored[name], schema)
        assert set(field_paths(stored[name])) <= set(field_paths(manifests(root)[name]))


def test_its_lock_differs_at_most_in_poolbuilds_own_output(root, models):
    result = check_models(root=root)
    assert result.error is None and list(statuses(result)) == models
    for model in result.models:
        assert all(": sha256 " in change for change in model.changes)
        assert model.ok or "poolbuild's output changed" in model.error
    assert check_models(root=root, update=True).ok and check_models(root=root).ok


def test_its_lock_still_catches_an_edit(root):
    source = root / "models/faces/deploy.prototxt"
    source.write_text(source.read_text().replace("kernel_size: 2", "kernel_size: 3"))
    [error] = [x.error for x in check_models(root=root).models if x.model == "faces/deploy"]
    assert "deploy.prototxt changed" in error and "kernel [2,2] -> [3,3]" in error
    assert "poolbuild's output" not in error


def lose_the_ledger(root):
    (root / "out/.poolbuild/ledger").unlink()


def leave_only_a_journal(root):
    """As a first build of version 0.1.0 did when it was killed."""
    ledger = root / "out/.poolbuild/ledger"
    owned = json.loads(ledger.read_text().partition("\n")[2])["owned"]
    lines = (f"\n{json.dumps([1, stem, outputs])}" for stem, outputs in owned.items())
    ledger.with_name("journal").write_text("".join(lines))
    ledger.unlink()


@pytest.mark.parametrize("mishap", [lambda root: None, lose_the_ledger, leave_only_a_journal])
def test_clean_removes_all_that_it_wrote(root, models, mishap):
    mishap(root)
    result = clean_models(root=root)
    removed = [name for name in result.removed if not name.endswith(".assets")]
    assert (removed, result.warnings) == (sorted([*models, "report.html"]), ())
    assert list((root / "out").iterdir()) == []


def test_a_build_replaces_its_outputs_and_keeps_the_users(root):
    (root / "vendor/blur.json").unlink()
    (root / "out/Pets.mnn").write_text("mine")
    result = build_models(root=root)
    assert result.ok and result.removed == ("blur",)
    assert files_under(root / "out/.poolbuild/set-aside") == {"1/Pets.mnn": b"mine"}
    upgraded = files_under(root / "out")
    del upgraded["report.html"]
    shutil.rmtree(root / "out")
    build_models(root=root, force=True)
    assert upgraded == files_under(root / "out")


def test_its_verdicts_are_read(root):
    verdicts = last_verdicts(Tree(load_project(str(root))))
    paths = [a["path"] for manifest in manifests(root).values() for a in whole_artifacts(manifest)]
    assert len(paths) >= 10 and all(verdicts[path]["passed"] for path in paths)


@pytest.mark.parametrize("kind", ["local", "remote"])
def test_every_artifact_comes_out_of_its_caches(root, tmp_path, kind):
    """By the stored keys. A build asks for others, as a key covers poolbuild's code."""
    cache, folder = LocalCache(str(root / "local-cache")), root / "local-cache/store-v1"
    if kind == "remote":
        settings = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["poolbuild"]
        address = chosen_remote(settings, str(root))
        cache = with_remote(LocalCache(str(tmp_path / "empty")), address, Observer())
        folder = root / "team-cache/v1"
    restored, described = set(), 0
    sources = {manifest["source"]["files"][0]["path"] for manifest in manifests(root).values()}
    for key in (path.name for path in folder.glob("entries/*/*")):
        entry = cache.get(key)
        assert entry is not None
        described += entries.recall_description(cache, key) is not None
        if "lowering" in entry:
            files = entries.files_named_by(entry)
            # Version 0.1.0 stored no contents, without which a build has no use for the entry.
            assert "contents" not in entry or entries.recall_artifact(cache, key).files == files
            assert entries.restore_files(cache, files, str(tmp_path / key / "artifact"))
            restored |= {sha256(data).digest() for data in files_under(tmp_path / key).values()}
    assert cache.finish() == [] and described >= len(sources)
    outputs = files_under(root / "out").items()
    assert restored == {
        sha256(data).digest()
        for path, data in outputs
        if not path.endswith((".manifest.json", ".html")) and ".assets/" not in path
    }


def test_a_build_adds_to_its_caches_and_spoils_nothing_there(root):
    before = files_under(root / "team-cache")
    with open(root / "models/faces/deploy.prototxt", "a") as source:
        source.write("# edited\n")
    assert build_models(root=root).warnings == ()
    assert before.items() < files_under(root / "team-cache").items()
    for folder in ("out", "local-cache"):
        shutil.rmtree(root / folder)
    assert set(statuses(build_models(root=root)).values()) == {"restored"}


@pytest.mark.parametrize(
    "lost", [("local-cache", "team-cache"), ("out", "team-cache"), ("out", "local-cache")]
)
def test_no_export_of_its_runs_again(root, tmp_path, monkeypatch, lost):
    """Any one of the three places that hold the result is enough."""
    if not load_project(str(root)).exports:
        pytest.skip("this release had no exports")
    for folder in lost:
        shutil.rmtree(root / folder)
    monkeypatch.setenv("PATH", str(tmp_path / "no-programs"))
    assert build_models(["text/scorer"], root=root).ok
    assert not build_models(["text/scorer"], root=root, force=True).ok
