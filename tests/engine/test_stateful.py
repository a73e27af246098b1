"""After any history, every model that builds equals a clean build, byte for byte."""

import random
import shutil

import pytest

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
    project.configure(f'targets = {targets}\n[models."{chance.choice(["*", *NAMES])}"]\n{table}')


def damage(project, chance):
    paths = sorted(chance.choice([project.output, project.cache]).rglob("*"))
    for path in chance.sample(paths, k=min(3, len(paths))):
        if path.is_dir():
            shutil.rmtree(path)
        elif path.exists() and chance.random() < 0.5:
            path.unlink()
        elif path.exists() and path.name != "ledger":
            path.write_bytes(path.read_bytes()[::-1])


def build_part(project, chance):
    edit(project, chance)
    project.build(models=("*a",) if list(project.root.glob("models/**/a.*")) else ())


@pytest.mark.parametrize("seed", range(6))
def test_incremental_equals_clean(project, seed):
    chance = random.Random(seed)
    steps = [edit, edit, edit, spoil_source, rename, delete, configure, damage, damage, build_part]
    compared = 0
    for _ in range(40):
        chance.choice(steps)(project, chance)
        result = project.build(jobs=chance.randint(1, 3))
        assert "internal error" not in str(result)
        failed = tuple(f"{model.model}." for model in result.models if model.status == "failed")
        ours, clean = (
            {path: content for path, content in outputs.items() if not path.startswith(failed)}
            for outputs in (project.outputs(), project.clean_build())
        )
        assert ours == clean
        compared += len(ours)
    assert compared > 40
