"""The import rules that keep data flowing one way. docs/architecture.md explains them."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "poolbuild"
EVERYONE = {
    "child_process",
    "errors",
    "file_roles",
    "jobs",
    "limits",
    "sources",
    "targets",
    "threads",
}
BUILD_TOOL = {"project", "engine", "report", "results", "__version__"}
# By layer, what else it may import. The front ends are the modules that aren't listed.
MAY_IMPORT = {
    **{name: set() for name in EVERYONE},
    "encoding": set(),
    "ir": set(),
    "readers": {"ir", "encoding"},
    "passes": {"ir"},
    "writers": {"ir", "encoding", "passes"},
    "compiler": {"ir", "encoding", "readers", "passes", "writers"},
    "verify": {
        "ir",
        "encoding",
        "readers",
        "passes.decoder",
        "passes.quantize",
        "writers",
        "compiler",
    },
    "results": set(),
    "project": {"encoding.text", "readers.survey"},
    "engine": {
        "project",
        "results",
        "encoding.text",
        "readers.survey",
        "readers.setting_matches",
        "__version__",
    },
    "report": {"engine", "project", "results", "__version__"},
}
HEAVY = {"numpy", "google", "onnx", "coremltools"}
RUNTIMES = {"onnxruntime", "cv2", "MNN", "ai_edge_litert", "onert", "coremltools"}
MODULES = sorted(path.relative_to(PACKAGE).with_suffix("").parts for path in PACKAGE.rglob("*.py"))


def imports_of(module, root=PACKAGE):
    for node in ast.walk(ast.parse(root.joinpath(*module).with_suffix(".py").read_text())):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from ((*node.module.split("."), alias.name) for alias in node.names)


def own_imports(module):
    return [name[1:] for name in imports_of(module) if name[0] == "poolbuild" and name[1:]]


def violations(is_allowed, modules=MODULES, imports=own_imports):
    found = ((m, name) for m in modules for name in imports(m) if not is_allowed(m, name))
    return [f"{'.'.join(module)} imports {'.'.join(name)}" for module, name in found]


def test_each_layer_imports_only_those_below_it():
    def is_allowed(module, name):
        if module[0] not in MAY_IMPORT:
            return name[0] in EVERYONE | BUILD_TOOL or name[0] not in MAY_IMPORT
        allowed = {module[0], *EVERYONE, *MAY_IMPORT[module[0]]}
        return name[0] in allowed or ".".join(name[:2]) in allowed

    assert violations(is_allowed) == []


@pytest.mark.parametrize("layer", ["readers", "writers"])
def test_no_format_imports_another(layer):
    folders = {module[1] for module in MODULES if module[0] == layer and len(module) > 2}
    formats = folders - {"common", "coreml"}

    def is_allowed(module, name):
        return name[0] != layer or name[1] not in formats - {module[1]}

    modules = [m for m in MODULES if m[0] == layer]
    assert violations(is_allowed, modules) == []


def test_every_target_has_the_same_parts():
    folders = [x for x in (PACKAGE / "writers").iterdir() if (x / "writer.py").exists()]
    parts = ("builder.py", "emitters/table.py", "passes/__init__.py", "faults/records.py")
    assert len(folders) == 6
    assert [x / part for x in folders for part in parts if not (x / part).exists()] == []


def test_heavy_libraries_stay_where_they_are_needed():
    def is_allowed(module, name):
        if name[0] in RUNTIMES:
            return module[:2] in (("verify", "runtimes"), ("verify", "kernels"))
        if module[0] in ("ir", "passes"):
            return name[0] not in HEAVY - {"numpy"}
        is_compiler = module[0] in MAY_IMPORT and module[0] not in EVERYONE | BUILD_TOOL
        return is_compiler or name[0] not in HEAVY

    assert violations(is_allowed, imports=imports_of) == []


def test_the_core_ml_evaluator_shares_no_computation_with_what_it_judges():
    modules = [module for module in MODULES if module[:2] == ("verify", "coreml")]
    plumbing = [("encoding", "schemas"), ("encoding", "mapping"), ("ir", "tensors")]
    allowed = [("verify", "coreml"), ("verify", "kernels"), *plumbing]
    assert violations(lambda _, name: name[:2] in allowed, modules) == []


def test_each_room_of_verify_imports_only_those_before_it():
    rooms = [
        "kernels",
        "coreml",
        "runtimes",
        "reference",
        "inputs",
        "rounding",
        "judge",
        "decoding",
        "verdicts",
    ]

    def is_allowed(module, name):
        return name[0] != "verify" or rooms.index(name[1]) <= rooms.index(module[1])

    assert violations(is_allowed, [module for module in MODULES if module[0] == "verify"]) == []


@pytest.mark.parametrize(
    ("folder", "may_import"),
    [
        ("tests/support", [("tests", "support")]),
        ("scripts", [("tests", "support"), ("scripts",)]),
        ("benchmarks", [("tests", "support"), ("benchmarks",)]),
        ("tests", [("tests",), ("scripts",)]),
    ],
)
def test_the_support_package_is_all_that_tests_and_benchmarks_share(folder, may_import):
    def is_allowed(_, name):
        is_ours = name[0] in ("tests", "scripts", "benchmarks")
        return not is_ours or any(name[: len(start)] == start for start in may_import)

    root = PACKAGE.parent
    modules = [x.relative_to(root).with_suffix("").parts for x in (root / folder).rglob("*.py")]
    assert modules and violations(is_allowed, modules, lambda x: imports_of(x, root)) == []
