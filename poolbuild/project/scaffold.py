"""Adds poolbuild to an existing project. Files are created or appended to, never rewritten."""

from __future__ import annotations

import ast
import codecs
from collections.abc import Iterator
from pathlib import Path

from poolbuild.errors import UsageError
from poolbuild.project.root import OWN_FILE, is_within, load_project, read_settings
from poolbuild.targets import DEFAULT_TARGET

TASKS = (
    "build_models",
    "check_models",
    "clean_models",
    "diff_models",
    "inspect_model",
    "report_models",
    "verify_models",
    "watch_models",
)
_SETTINGS = f"""\
sources = ["models"]
output = "build"
targets = ["{DEFAULT_TARGET}"]

# Settings for some models, by a glob on their names:
# [models."vision/*"]
# input-shapes = {{ data = [1, 3, 224, 224] }}
"""


def add_to_project(root: Path) -> Iterator[str]:
    """Yields a line for each thing done or left to do."""
    tasks_file = root / "tasks/__init__.py"
    if not tasks_file.exists():
        tasks_file = root / "tasks.py"
    task_lines, taken = _task_lines(tasks_file)
    if read_settings(str(root)) is None:
        yield _append(root, root / OWN_FILE, _SETTINGS)
    project = load_project(str(root))
    for source in project.sources:
        if not Path(source).exists():
            Path(source).mkdir(parents=True)
            yield f"created {project.label(source)}/"
    if task_lines:
        yield _append(root, tasks_file, task_lines)
    for name in taken:
        yield f"left out the task {name}: {tasks_file.name} uses that name"
    output, ignore_file = project.label(project.output), root / ".gitignore"
    ignored = {line.strip(b"/* ") for line in _content(ignore_file).splitlines()}
    if is_within(project.output, str(root)) and output.encode() not in ignored:
        yield _append(root, ignore_file, f"/{output}/\n")


def _task_lines(file: Path) -> tuple[str, list[str]]:
    """The code to add, and the tasks that would have hidden a name of the user's."""
    try:
        module = ast.parse(_content(file))
    except (SyntaxError, ValueError) as error:
        cause = f"not valid Python: {error}"
        raise UsageError(cause, "fix it, and run init again", file=file.name) from None
    bound = set()
    for node in ast.walk(module):
        if isinstance(node, ast.ImportFrom) and node.module == "poolbuild.tasks":
            return "", []
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            bound.add(node.name)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bound.add(node.id)
    free = [name for name in TASKS if name not in bound]
    code = ""
    if free:
        names = "".join(f"    {name},\n" for name in free)
        code = f"from poolbuild.tasks import (  # noqa: E402, F401\n{names})\n"
    # Where a module has its own collection, Invoke sees only what is added to that.
    top_level = {
        target.id
        for statement in module.body
        if isinstance(statement, ast.Assign | ast.AnnAssign)
        for target in ast.walk(statement)
        if isinstance(target, ast.Name) and isinstance(target.ctx, ast.Store)
    }
    collection = next((name for name in ("ns", "namespace") if name in top_level), None)
    if collection:
        code += "\n" + "".join(f"{collection}.add_task({name})\n" for name in free)
    return code, [name for name in TASKS if name in bound]


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""


def _append(root: Path, file: Path, text: str) -> str:
    label, existing = file.relative_to(root), _content(file)
    if existing.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return f"left {label} alone, as it is UTF-16; add this to it: {text.strip()}"
    if existing:
        text = ("\n" if existing.endswith(b"\n") else "\n\n") + text
    with file.open("a", encoding="utf-8", newline="\r\n" if b"\r\n" in existing else "\n") as out:
        out.write(text)
    return f"{'added to' if existing else 'created'} {label}"
