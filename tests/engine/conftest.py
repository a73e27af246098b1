import pytest

from tests.support.workspace import Workspace


@pytest.fixture
def project(tmp_path):
    return Workspace(tmp_path / "project")
