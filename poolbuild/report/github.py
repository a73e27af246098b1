"""What GitHub Actions shows of a job: errors and warnings on their lines, and its summary."""

from __future__ import annotations

import os
from collections.abc import Iterator

from poolbuild.project.file_names import to_path, to_text
from poolbuild.project.root import find_root
from poolbuild.results import BuildResult


def annotation_lines(result: BuildResult, file: str | None, line: int | None) -> Iterator[str]:
    """The file and line are those of the result's own error."""
    for model in result.models:
        if model.error:
            yield _command("error", model.error, model.source, model.line, model.model)
        for warning in model.warnings:
            yield _command("warning", warning, model.source, None, model.model)
    for warning in result.warnings:
        yield _command("warning", warning, None, None, "poolbuild")
    if result.error:
        yield _command("error", result.error, file, line, "poolbuild")


def add_to_job_summary(lines: list[str]) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(path, "a", encoding="utf-8") as summary:
            # The blank line ends whatever the step has written already.
            summary.write("\n".join(["", *lines, ""]))


def _command(level: str, message: str, file: str | None, line: int | None, title: str) -> str:
    properties = {"file": file and _from_workspace(file), "line": line, "title": title}
    listed = ",".join(
        f"{name}={_escape(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
        if value
    )
    return f"::{level} {listed}::{_escape(message)}"


def _from_workspace(label: str) -> str:
    """GitHub wants paths from the repository's root, and the project may lie below that."""
    root = find_root()
    workspace = os.path.realpath(os.environ.get("GITHUB_WORKSPACE") or root)
    path = os.path.join(root, to_path(label))
    if not (path.startswith(f"{workspace}/") and os.path.lexists(path)):
        return label
    return to_text(os.path.relpath(path, workspace))


def _escape(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
