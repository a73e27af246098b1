"""What a command did, as the API returns it."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

from poolbuild.errors import PoolbuildError
from poolbuild.jobs import Json

Status: TypeAlias = Literal["built", "fresh", "restored", "failed", "skipped"]


class Artifact(NamedTuple):
    """One file or package of a model, and whether this build had to make it."""

    target: str
    # From the project root.
    path: str
    sha256: str
    status: Status


class Verification(NamedTuple):
    """How one artifact compared with its source."""

    target: str
    path: str
    passed: bool
    source_runtime: str
    artifact_runtime: str
    # The largest difference over the largest output. None if the artifact didn't run.
    error: float | None
    tolerance: float
    layer: str | None
    detail: str
    cached: bool
    # Between its outputs and the source's: the mean over the inputs, for the worst output.
    cosine: float | None = None
    # For a classifier, the share of the inputs for which the top class is the source's.
    top_class_agreement: float | None = None
    # For a quantised artifact, the layers that cost most accuracy, worst first.
    costliest_layers: tuple[str, ...] = ()

    def __str__(self) -> str:
        words = f"{self.artifact_runtime} against {self.source_runtime}"
        if self.error is not None:
            words += f": error {self.error:.1e}, tolerance {self.tolerance:.1e}"
        if self.layer:
            words += f"; first diverges at layer {self.layer!r}"
        return f"{words}; {self.detail}" if self.detail else words


class Difference(NamedTuple):
    """One way in which a model differs from a lock."""

    # Such as "port" or "size". docs/make-and-ci.md lists them.
    kind: str
    # Our own words, with {} for each of `names`. Those are the user's, and must stay text.
    wording: str
    names: tuple[str, ...] = ()
    # Whether an app that was written for the lock's artifact would fail with this one.
    breaks_app: bool = False
    before: Any = None
    after: Any = None
    model: str = ""
    # None if it is about the model as a whole.
    target: str | None = None

    def worded(self, quote: Callable[[str], str] = str) -> str:
        return self.wording.format(*map(quote, self.names))

    @property
    def mark(self) -> str:
        return " (breaks an app)" if self.breaks_app else ""

    def __str__(self) -> str:
        return (f"{self.target}: " if self.target else "") + self.worded() + self.mark

    def to_json(self) -> Json:
        fields = ("model", "target", "kind", "breaks_app", "before", "after")
        return {field: getattr(self, field) for field in fields} | {"text": self.worded()}


class ModelResult(NamedTuple):
    """What a command did with one model."""

    model: str
    status: Status
    reason: str = ""
    warnings: tuple[str, ...] = ()
    error: str | None = None
    # The file of its graph, and the line there that the error is about.
    source: str = ""
    line: int | None = None
    # How its pools differ from the last build's, or in a check or a diff, all that differs.
    changes: tuple[str, ...] = ()
    artifacts: tuple[Artifact, ...] = ()
    verifications: tuple[Verification, ...] = ()
    seconds: float = 0.0
    # The copies of its assets, from the project root.
    assets: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.status != "failed"

    def failing(self, *errors: PoolbuildError) -> "ModelResult":
        """The same result, failed with these errors too."""
        located = [error.at(file=self.source or None) for error in errors]
        messages = [self.error] if self.error else []
        lines = (error.line for error in located if error.file == self.source)
        return self._replace(
            status="failed",
            error="\n".join(dict.fromkeys([*messages, *map(str, located)])),
            line=self.line or next(lines, None),
        )

    def to_json(self) -> Json:
        verifications = [item._asdict() for item in self.verifications]
        for item in verifications:
            # JSON has no NaN or infinity.
            if item["error"] is not None and not item["error"] < float("inf"):
                item["error"] = None
        return {
            **self._asdict(),
            "artifacts": [artifact._asdict() for artifact in self.artifacts],
            "verifications": verifications,
            "seconds": round(self.seconds, 3),
        }


class BuildResult(NamedTuple):
    """What a command did with a project."""

    models: tuple[ModelResult, ...] = ()
    # The models whose outputs were removed, as their sources are gone.
    removed: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # What went wrong with the command as a whole.
    error: str | None = None
    dry_run: bool = False
    # The path of the HTML report from the project root, if that was asked for.
    report: str | None = None
    # From a check or a diff, by model and then by target.
    differences: tuple[Difference, ...] = ()
    # The git revision whose lock a diff compared with, as it was given.
    revision: str | None = None
    # Whether `check --update` had to write the lock.
    wrote_lock: bool = False

    @property
    def ok(self) -> bool:
        return self.error is None and all(model.ok for model in self.models)

    def to_json(self) -> Json:
        return {
            **self._asdict(),
            "models": [model.to_json() for model in self.models],
            "differences": [each.to_json() for each in self.differences],
        }


class Observer:
    """Hears of a build as it goes, always on the thread that called it. This one stays silent."""

    def waiting(self) -> None:
        """Another build holds the tree."""

    def progress(self, done: int, total: int, running: list[str]) -> None:
        """Called several times a second while models are being built or verified."""

    def calibrating(self, model: str, done: int, total: int) -> None:
        """A model has been run on this many of its samples, to calibrate `int8-full`."""

    def verifying(self, model: str, stage: str) -> None:
        """Verifying a model has come to another input, such as "input 3 at [1, 3, 64, 64]"."""

    def built(self, result: ModelResult) -> None:
        """A model was built or restored, or failed to be."""

    def transferred(self, downloaded: int, uploaded: int) -> None:
        """The bytes that this build has moved from and to the remote cache so far."""
