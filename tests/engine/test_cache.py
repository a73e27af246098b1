import hashlib
import os

import pytest

from poolbuild import clean_models
from poolbuild.engine.cache import entries
from poolbuild.engine.cache.local import LocalCache
from poolbuild.jobs import Made, SavedFile
from tests.support.workspace import files_under, statuses


def store(folder, name, size):
    cache, content = LocalCache(str(folder / "cache"), size), name.encode() * 1000
    (folder / "file").write_bytes(content)
    digest = hashlib.sha256(content).hexdigest()
    cache.put(name * 64, {"file": digest}, {digest: str(folder / "file")})
    assert cache.finish() == []
    return cache


def use(cache, folder, name):
    entry = cache.get(name * 64)
    return entry is not None and cache.fetch(
        SavedFile("", entry["file"], 1000), str(folder / "fetched")
    )


def test_the_cap_drops_what_was_used_least_recently(tmp_path):
    for name in "abc":
        cache = store(tmp_path, name, size=4500)
        for path in (tmp_path / "cache").rglob("*"):
            os.utime(path, (0, path.stat().st_mtime - 60))
    assert use(cache, tmp_path, "a")
    cache = store(tmp_path, "d", size=4500)
    assert [name for name in "abcd" if use(cache, tmp_path, name)] == ["a", "c", "d"]


def test_a_cap_smaller_than_one_artifact_still_builds(project):
    project.configure('cache-size = "1KB"')
    project.add_onnx("net", channels=32)
    assert project.build().ok
    assert sum(map(len, files_under(project.cache).values())) < 1200
    assert project.outputs() == project.clean_build()


@pytest.mark.parametrize("kind", ["entries", "files"])
@pytest.mark.parametrize("spoil", [lambda data: b"", lambda data: data[:-2] + b"!" + data[-1:]])
def test_damage_is_a_miss_and_is_mended(project, kind, spoil):
    project.add_onnx("net")
    project.build()
    before = project.outputs()
    for path in project.cache.glob(f"*/{kind}/*/*"):
        path.write_bytes(spoil(path.read_bytes()))
    for status in ("built", "restored"):
        clean_models(root=project.root)
        assert statuses(project.build()) == {"net": status}
        assert project.outputs() == before


def test_editing_an_output_does_not_reach_the_cache(project):
    project.add_onnx("net")
    project.build()
    before = files_under(project.cache)
    with open(project.output / "net.mlpackage/Manifest.json", "r+b") as file:
        file.write(b"!")
    assert files_under(project.cache) == before


def test_an_entry_cannot_name_a_file_outside_its_artifact(tmp_path):
    cache = LocalCache(str(tmp_path))
    contents = {
        "ports": {"inputs": [], "outputs": []},
        "ops": {},
        "fp32_layers": [],
        "weights": {"by_type": {}, "largest": {}},
    }
    sound = Made((SavedFile("inside", "0" * 64, 1),), {}, {}, (), (), "fp32", contents)
    cache.put("sound", sound._asdict(), {})
    assert entries.recall_artifact(cache, "sound").files == sound.files
    made = sound._replace(files=(SavedFile("../escape", "0" * 64, 1),))
    cache.put("key", made._asdict(), {})
    assert cache.get("key") and entries.recall_artifact(cache, "key") is None
