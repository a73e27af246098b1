"""After any history, every model that builds equals a clean build, and no user's file is lost."""

import random
import re
import shutil

import pytest

from poolbuild import clean_models
from tests.engine.exporting import FOLDER_EXPORT, fill_hub
from tests.support.workspace import onnx_net

NAMES = ("a", "b", "sub/a", "sub/deep/c")


def sources(project):
    return sorted(
        p for p in (project.root / "models").rglob("*") if p.suffix in (".onnx", ".prototxt")
    )


def edit(project, chance):
    name = chance.choice(NAMES)
    if chance.random() < 0.9:
        for extension in ("onnx", "prototxt"):
            (project.root / f"models/{name}.{extension}").unlink(missing_ok=True)
    if chance.random() < 0.5:
        project.add_caffe(name, *chance.choices((2, 3), k=chance.randint(1, 2)))
    else:
        project.add_onnx(name, chance.randrange(3), external=chance.choice(("", "shared.data")))


def spoil_source(project, chance):
    for path in chance.sample(sources(project), k=len(sources(project)[:1])):
        path.write_bytes(path.read_bytes()[:50])


def rename(project, chance):
    for path in sources(project)[:1]:
        new = project.root / "models" / (chance.choice(NAMES) + path.suffix)
        new.parent.mkdir(parents=True, exist_ok=True)
        path.rename(new)


def delete(project, chance):
    for path in chance.sample(sources(project), k=len(sources(project)[:1])):
        path.unlink()


def configure(project, chance):
    targets = chance.sample(["mlpackage", "mlmodel"], k=chance.randint(1, 2))
    table = chance.choice(["", 'precision = "fp32"', 'precision = "fp16"', 'outputs = ["out1"]'])
    table += chance.choice(["", '\nassets = "labels/**"', '\nassets = "labels"'])
    models = f'[models."{chance.choice(["*", "*", *NAMES])}"]\n{table}'
    project.configure(f"targets = {targets}\n{models}{chance.choice(['', *[FOLDER_EXPORT] * 3])}")


def begin(project):
    project.damaged = set()
    fill_hub(project)
    project.write("labels/kept.txt", "cat")
    project.configure(f'assets = "labels/*"{FOLDER_EXPORT}')


def edit_assets(project, chance):
    """Those of the settings, or those of the export. A file may become a folder."""
    path = project.root / chance.choice(["labels/x", "labels/y", "hub/x", "hub/tokenizer.json"])
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    if chance.random() < 0.7:
        project.write(path / chance.choice(["", "inner"]), str(chance.randrange(3)))


def edit_export(project, chance):
    path = chance.choice(["hub/encoder.onnx", "hub/other.onnx"])
    (project.root / path).unlink(missing_ok=True)
    if chance.random() < 0.6:
        project.write(path, onnx_net(chance.randrange(3))[0][: chance.choice([50, *[None] * 4])])


def of_failures(result):
    """How the paths start that may be from an earlier build."""
    failed = [model.model for model in result.models if model.status == "failed"]
    exported = [model for model in result.models if model.model.startswith("speech/")]
    shared = ["speech.assets"] if exported and not any(model.ok for model in exported) else []
    return (*shared, *(name if name.endswith("/") else f"{name}." for name in failed))


def damage(project, chance):
    paths = sorted(chance.choice([project.output, project.cache]).rglob("*"))
    # The cache's paths follow from poolbuild's code, which must not shape the rest of the history.
    chance = random.Random(chance.random())
    for path in chance.sample(paths, k=min(3, len(paths))):
        project.damaged.add(path)
        if path.is_dir():
            shutil.rmtree(path)
        elif path.exists() and chance.random() < 0.5:
            path.unlink()
        elif path.exists() and path.name != "ledger":
            path.write_bytes(path.read_bytes()[::-1])


def build_part(project, chance):
    edit(project, chance)
    return project.build(models=("*a",) if list(project.root.glob("models/**/a.*")) else ())


def remove_what_was_left(project, result):
    """A damaged output that no model needs any more stays, with a warning."""
    for label in re.findall(r"left (\S+) alone, as it isn", str(result)):
        left = project.root / label
        assert any(path.is_relative_to(left) for path in project.damaged)
        shutil.rmtree(left) if left.is_dir() else left.unlink()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.sweep
@pytest.mark.damages_packages
def test_incremental_equals_clean(project, seed):
    chance = random.Random(seed)
    steps = [edit, edit, edit, spoil_source, rename, delete, configure, damage, damage, build_part]
    steps += [edit_assets, edit_assets, edit_export, configure]
    compared, copies = 0, 0
    begin(project)
    for _ in range(40):
        remove_what_was_left(project, chance.choice(steps)(project, chance))
        result = project.build(jobs=chance.randint(1, 3))
        remove_what_was_left(project, result)
        assert "internal error" not in str(result)
        failed = of_failures(result)
        ours, clean = (
            {path: content for path, content in outputs.items() if not path.startswith(failed)}
            for outputs in (project.outputs(), project.clean_build())
        )
        assert ours == clean
        compared += len(ours)
        copies += sum(".assets/" in path for path in ours)
    assert compared > 40 and copies > 10


class User:
    """Puts files in the outputs and in their places, each with a content of its own."""

    def __init__(self):
        self.contents = set()

    def put_inside(self, project, chance):
        for package in self._pick(project, chance, chance.choice(["*.mlpackage", "*.assets"])):
            if package.is_dir():
                folder = chance.choice(["", "Data", "notes/old"])
                self._write(package / folder / f"file{len(self.contents)}")

    def put_in_place(self, project, chance):
        for path in self._pick(project, chance, chance.choice(["*.ml*", "*.json", "*.assets"])):
            if not self.contents & contents_at(path):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
                self._write(path / "file" if chance.random() < 0.5 else path)

    def put_ahead(self, project, chance):
        """Where an output once was, or will be."""
        suffix = chance.choice(["mlpackage", "mlmodel", "manifest.json", "assets"])
        if not (path := project.output / f"{chance.choice([*NAMES, 'speech'])}.{suffix}").exists():
            self._write(path)

    def _pick(self, project, chance, pattern):
        paths = sorted(p for p in project.output.rglob(pattern) if ".poolbuild" not in p.parts)
        return chance.sample(paths, k=len(paths[:1]))

    def _write(self, path):
        content = f"the user's file {len(self.contents)}".encode()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        self.contents.add(content)


def contents_at(path):
    return {each.read_bytes() for each in (path, *path.rglob("*")) if each.is_file()}


def clean(project, chance):
    clean_models(root=project.root)


def lose_ledger(project, chance):
    (project.output / ".poolbuild/ledger").unlink(missing_ok=True)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.sweep
@pytest.mark.damages_packages
def test_no_file_of_a_users_is_ever_lost(project, seed):
    chance, user = random.Random(seed), User()
    steps = [edit, edit, edit, spoil_source, rename, delete, configure, build_part]
    steps += [clean, lose_ledger, *[user.put_inside, user.put_in_place, user.put_ahead] * 2]
    steps += [edit_assets, edit_export]
    compared = 0
    begin(project)
    for _ in range(30):
        for step in chance.choices(steps, k=3):
            step(project, chance)
            assert user.contents <= contents_at(project.output)
        result = project.build(jobs=chance.randint(1, 3))
        assert "internal error" not in str(result)
        assert user.contents <= contents_at(project.output)
        failed = of_failures(result)
        expected = {p: c for p, c in project.clean_build().items() if not p.startswith(failed)}
        # What was left alone lies beside the outputs, but never inside one.
        folders = (re.match(r".*\.(mlpackage|assets)/", path) for path in expected)
        packages = tuple(folder[0] for folder in folders if folder)
        ours = {
            p: c for p, c in project.outputs().items() if p in expected or p.startswith(packages)
        }
        assert ours == expected
        compared += len(ours)
    assert compared > 40 and len(user.contents) > 10
