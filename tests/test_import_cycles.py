import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "poolbuild"


def import_order(package):
    """Raises CycleError. An import counts inside a function too, or only for type checking."""
    files = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for path in package.rglob("*.py")
    }
    files = {module.removesuffix(".__init__"): path for module, path in files.items()}
    imports = {module: set() for module in files}
    for module, path in files.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imports[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                imports[module] |= {name if name in files else node.module for name in names}
    # The package itself loads nothing. It lists the public names, and holds the version.
    imports[package.name] = set()
    return list(TopologicalSorter(imports).static_order())


def test_the_package_has_no_import_cycle():
    order = import_order(PACKAGE)
    assert order.index("poolbuild.errors") < order.index("poolbuild.cli")


def test_a_cycle_through_a_function_is_found(tmp_path):
    (package := tmp_path / "package").mkdir()
    (package / "a.py").write_text("from package.b import late\n")
    (package / "b.py").write_text("def late():\n    from package import a\n")
    with pytest.raises(CycleError):
        import_order(package)
