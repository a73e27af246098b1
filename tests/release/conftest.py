import json
import tarfile
from pathlib import Path

import pytest

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/project.tar.xz"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def pinned(release):
    return json.loads((release / "interface.json").read_bytes())


@pytest.fixture
def root(release, tmp_path, monkeypatch):
    """The project as that release left it, with the caches that it filled."""
    with tarfile.open(release / "project.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setenv("POOLBUILD_CACHE_DIR", str(tmp_path / "project/local-cache"))
    return tmp_path / "project"
