"""On a disk that ignores case, as a Mac's does, two spellings of a path are one file."""

import builtins
import os

import pytest

from poolbuild import clean_models
from tests.support.workspace import statuses


@pytest.fixture(autouse=True)
def case_blind_disk(project, monkeypatch):
    """Makes the output folder behave so on any disk, for builds in this process."""
    list_folder, root = os.listdir, str(project.root)

    def stored(path):
        if not (isinstance(path, str) and path.lower().startswith(f"{root}/build".lower())):
            return path
        found = root
        for part in path[len(root) + 1 :].split("/"):
            try:
                alike = [name for name in list_folder(found) if name.lower() == part.lower()]
            except OSError:
                alike = []
            found += f"/{alike[0] if alike else part}"
        return found

    def looking_up(function):
        return lambda path, *rest, **options: function(stored(path), *rest, **options)

    def moving(function):
        def move(old, new):
            # Renaming a file to another spelling of itself is the only way to change its case.
            name = os.path.basename(new if stored(old) == stored(new) else stored(new))
            function(stored(old), f"{stored(os.path.dirname(new))}/{name}")

        return move

    for name in ("stat", "lstat", "listdir", "mkdir", "rmdir", "unlink", "open"):
        monkeypatch.setattr(os, name, looking_up(getattr(os, name)))
    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, moving(getattr(os, name)))
    monkeypatch.setattr(builtins, "open", looking_up(open))


@pytest.mark.parametrize("kernel", [2, 3], ids=["same bytes", "other bytes"])
def test_a_name_may_change_only_in_case(project, kernel):
    settings = 'targets = ["mlpackage", "onnx"]\nmodels.a.name = "{}"'
    project.add_caffe("a")
    project.configure(settings.format("facenet"))
    project.build()
    project.configure(settings.format("FaceNet"))
    project.add_caffe("a", kernel)
    result = project.build()
    assert result.ok and (result.warnings, result.models[0].warnings) == ((), ())
    assert project.outputs() == project.clean_build()
    assert statuses(project.build()) == {"a": "fresh"}
    clean_models(root=project.root)
    assert list(project.output.iterdir()) == []


@pytest.mark.parametrize("models", [(), ("faces/Net",)])
def test_a_source_may_be_renamed_only_in_case(project, models):
    source = project.add_caffe("faces/net")
    project.build()
    source.rename(source.with_name("Net.prototxt"))
    assert project.build(models=models).ok and project.build().ok
    assert project.outputs() == project.clean_build()


def test_two_models_may_not_differ_only_in_case(project):
    project.add_caffe("a")
    project.build()
    before = project.outputs()
    project.add_caffe("b", 3)
    project.configure('models.b.name = "A"')
    assert statuses(project.build()) == {"a": "failed", "b": "failed"}
    assert project.outputs() == before
