"""Verifying many artifacts of one source at once, so that each runtime is started only once."""

from poolbuild.jobs import VerifyJob
from poolbuild.targets import TARGETS
from poolbuild.verify.compare import verify_artifacts
from tests.support.compiling import FLEXIBLE_TARGETS, RUNNABLE_TARGETS, Artifact

EVERY_KIND = [(t, precision) for t in RUNNABLE_TARGETS for precision in TARGETS[t].precisions]


def verdicts_of(artifacts, paths=None):
    """With `paths`, the files there are judged in place of the artifacts' own."""
    job = artifacts[0].job
    requests = [artifact.request for artifact in artifacts]
    if paths is not None:
        requests = [r._replace(path=path) for r, path in zip(requests, paths, strict=True)]
    return verify_artifacts(VerifyJob(job.source, job.read_options, tuple(requests)))


def false_alarms(path, folder, record=lambda name, value: None, **options):
    """The sound artifacts that fail, in any target and precision that can hold the model."""
    is_flexible = any(
        isinstance(shape, list) or not all(isinstance(size, int) for size in shape)
        for shape in options.get("shapes", {}).values()
    )
    kinds = [kind for kind in EVERY_KIND if kind[0] in FLEXIBLE_TARGETS or not is_flexible]
    artifacts = [Artifact(path, t, folder, precision=p, **options) for t, p in kinds]
    verdicts = dict(zip(kinds, verdicts_of(artifacts), strict=True))
    record("errors", {"/".join(kind): verdict.error for kind, verdict in verdicts.items()})
    return {kind: verdict for kind, verdict in verdicts.items() if not verdict.passed}
