"""The private names of coreai-core that we lean on, judged through its public ones."""

import re
from pathlib import Path

import numpy as np
import pytest

import poolbuild
from poolbuild.encoding import coreai
from poolbuild.encoding.mlir_bytecode import replace_strings
from poolbuild.writers.aimodel import mlir
from poolbuild.writers.aimodel.asset import save_asset
from tests.support.compiling import needs_runtime, runtime

pytestmark = needs_runtime("aimodel")
RUNTIME = "poolbuild.verify.runtimes.coreai"
X, WEIGHTS, COUNTS, SUM, Y = (mlir.Value(f"%{name}", "float32", (300,)) for name in "abcde")
BOUNDS = [mlir.Value(f"%{number}", "float32", ()) for number in (0, 300, 1)]
# y = x + weights + range(300), whose range is folded into a constant as it is saved.
OPERATIONS = [
    *(
        mlir.operation("constant", (), [x], f"value = dense<{x.name[1:]}.0> : {x.type}")
        for x in BOUNDS
    ),
    mlir.operation("constant", (), [WEIGHTS], f"value = dense_resource<w> : {WEIGHTS.type}"),
    mlir.operation("range", BOUNDS, [COUNTS]),
    mlir.operation("add", [X, WEIGHTS], [SUM], location='loc(fused<"inner">[unknown])'),
    mlir.operation("add", [SUM, COUNTS], [Y]),
]
TEXT = f"module {{ {mlir.graph('main', {'x': X}, {'y': Y}, OPERATIONS)} }} {mlir.NOWHERE}"


@pytest.fixture
def asset(tmp_path):
    save_asset(TEXT, {"w": np.full(300, 2, "f").tobytes()}, {}, tmp_path / "net.aimodel")
    return tmp_path / "net.aimodel"


def test_what_it_saves_runs_and_shows_its_inner_tensors(asset):
    results = runtime(RUNTIME).run(asset, {"x": np.ones(300)}, ["y", "inner", "no such tensor"])
    assert results.keys() == {"y", "inner"}
    assert (results["inner"] == 3).all() and (results["y"] == 3 + np.arange(300)).all()


def test_it_writes_the_versions_that_the_public_api_does(asset, tmp_path):
    from coreai.authoring import AIModelAsset

    theirs = AIModelAsset.load(asset).program.save_asset(tmp_path / "again.aimodel")
    assert (
        AIModelAsset.load(asset).metadata._producer
        == theirs.metadata._producer
        == coreai.producer()
    )
    assert {file.name for file in asset.iterdir()} == {file.name for file in theirs.path.iterdir()}
    # A file starts with the version of the bytecode, and then those of its dialects.
    assert (asset / "main.mlirb").read_bytes()[:48] == (theirs.path / "main.mlirb").read_bytes()[
        :48
    ]


def test_folded_constants_get_steady_names_and_any_name_would_do(asset):
    program = asset / "main.mlirb"
    assert b"folded0\0" in program.read_bytes() and b"resource_" not in program.read_bytes()
    replace_strings(program, lambda name: b"x" * 500 if name == b"folded0" else name)
    assert runtime(RUNTIME).run(asset, {"x": np.zeros(300)}, ["y"])["y"][-1] == 301


def test_no_other_module_uses_its_private_names():
    files = Path(poolbuild.__file__).parent.rglob("*.py")
    users = [
        x.name for x in files if re.search(r"coreai(\.| import )_|\._get_graph", x.read_text())
    ]
    assert users == ["coreai.py"]
