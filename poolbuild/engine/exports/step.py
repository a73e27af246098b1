"""The step of a build that comes before planning: giving each exported model its source."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from poolbuild.engine.differences import export_changes
from poolbuild.engine.exports.export_state import ExportState, last_contents, read_export_state
from poolbuild.engine.outcomes import as_model_error, in_brief
from poolbuild.engine.outputs.tree import Tree
from poolbuild.engine.request import Request
from poolbuild.engine.session import Session
from poolbuild.errors import ModelError
from poolbuild.jobs import CompileBatch
from poolbuild.project.exports import Export, FolderContents
from poolbuild.project.model import Model
from poolbuild.project.root import Project
from poolbuild.results import ModelResult

if TYPE_CHECKING:
    from poolbuild.engine.cache.protocol import Cache
    from poolbuild.engine.exports.exporter import Exported

# A guess at an exporter's peak memory: a framework, and a few copies of the checkpoint.
_FRAMEWORK_BYTES, _COPIES = 500_000_000, 3


class ExportStep:
    """Each export runs once for all its models and their variants, and always on this machine."""

    def __init__(self, project: Project, tree: Tree, request: Request) -> None:
        self._project, self._tree, self._request = project, tree, request
        # All three are by the export's name.
        self._states: dict[str, ExportState] = {}
        self._stale: dict[str, ExportState] = {}
        self._outcomes: dict[str, Exported | ModelError] = {}

    def run(self, models: list[Model], session: Session, cache: Callable[[], Cache]) -> None:
        """`cache` opens the cache, which is needed only if an export is stale."""
        digests = self._tree.ledger.digests
        for export in dict.fromkeys(model.export for model in models if model.export):
            try:
                state = read_export_state(self._project, export, self._tree)
            except ModelError as error:
                self._outcomes[export.name] = error
                continue
            self._states[export.name] = state
            if self._request.force or not state.is_current(digests):
                self._stale[export.name] = state
        if self._stale and not self._request.dry_run:
            self._export_stale(session, cache())

    def contents_of(self, export: Export) -> FolderContents | None:
        """What its `{folder}` holds. If it failed or is yet to run, what that held last."""
        if self._request.models and not self._has_source(export):
            # A name that was asked for may be missing only for that reason.
            return None
        return last_contents(self._project, export)

    def ready(self, model: Model) -> Model | ModelResult:
        """The model, if its source is there to build from. Otherwise, its result."""
        assert model.export
        name, result = model.export.name, ModelResult(model.name, "built", source=model.graph.label)
        if model.stands_for_a_folder:
            result = result._replace(source=self._project.settings_file or "")
        if isinstance(error := self._outcomes.get(name), ModelError):
            return result._replace(reason="its export failed").failing(error)
        if name in self._stale and self._request.dry_run:
            return result._replace(reason=in_brief(self._reasons(model, self._stale[name])))
        return model._replace(exported_from=self._states[name].inputs)

    def added_to(self, result: ModelResult, model: Model) -> ModelResult:
        """A model's result, with the time and the warnings of its export."""
        done = self._outcomes.get(model.export.name) if model.export else None
        if done is None or isinstance(done, ModelError):
            return result
        if done.was_run and result.status in ("fresh", "restored"):
            reason = "its exported source was gone" if result.status == "fresh" else result.reason
            result = result._replace(status="built", reason=reason)
        return result._replace(
            seconds=result.seconds + done.seconds, warnings=(*done.warnings, *result.warnings)
        )

    def _has_source(self, export: Export) -> bool:
        if isinstance(self._outcomes.get(export.name), ModelError):
            return False
        return not (self._request.dry_run and export.name in self._stale)

    def _export_stale(self, session: Session, cache: Cache) -> None:
        from poolbuild.engine.execute.scheduler import Task
        from poolbuild.engine.exports.exporter import Exporter

        exporter = Exporter(
            self._project, self._tree, cache, session.export_monitor, force=self._request.force
        )

        def export(state: ExportState) -> list[ModelResult]:
            try:
                self._outcomes[state.export.name] = exporter.export(state)
            except (ModelError, OSError) as error:
                self._outcomes[state.export.name] = as_model_error(error)
            return []

        if not self._request.force:
            cache.expect(state.key for state in self._stale.values())
        tasks = [
            Task([name], _memory(state), partial(export, state), needs_worker=False)
            for name, state in self._stale.items()
        ]
        session.run(tasks, CompileBatch, lambda result: None, background=exporter)

    def _reasons(self, model: Model, state: ExportState) -> list[str]:
        if (record := self._tree.ledger.records.get(model.stem)) is None:
            return ["not built yet"]
        changes = export_changes(record["basis"].get("export"), state.inputs)
        reasons = [*(["forced"] if self._request.force else []), *changes]
        return reasons or ["its exported source is gone"]


def _memory(state: ExportState) -> int:
    return _FRAMEWORK_BYTES + _COPIES * sum(file.status.st_size for file in state.needs.values())
