import os

import pytest

from tests.remote.team import Team


@pytest.fixture
def team(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    # A busy machine must not pass for a slow server.
    monkeypatch.setenv("POOLBUILD_REMOTE_TIMEOUT", "60")
    return Team(tmp_path, monkeypatch)
