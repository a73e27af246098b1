"""Verifying many artifacts of one source at once, so that each runtime is started only once."""

import numpy as np

from poolbuild.errors import ModelError
from poolbuild.jobs import SourceFile, VerifyJob
from poolbuild.targets import TARGETS
from poolbuild.verify.verdicts import verify_artifacts
from tests.support.compiling import FLEXIBLE_TARGETS, RUNNABLE_TARGETS, Artifact

# The other quantised precisions have tests of their own.
EVERY_KIND = [
    (target, precision)
    for target in RUNNABLE_TARGETS
    for precision in ("fp16", "fp32", "int8")
    if precision in TARGETS[target].precisions
]


def samples(folder, *arrays):
    files = {}
    for index, array in enumerate(arrays):
        np.savez(path := folder / f"s{index:03}.npz", x=np.asarray(array, np.float32))
        files[f"sample:{path.name}"] = SourceFile(path, path.name)
    return files


def verdicts_of(artifacts, paths=None):
    """With `paths`, the files there are judged in place of the artifacts' own."""
    job = artifacts[0].job
    requests = [artifact.request for artifact in artifacts]
    if paths is not None:
        requests = [r._replace(path=path) for r, path in zip(requests, paths, strict=True)]
    return verify_artifacts(VerifyJob(job.source, job.read_options, tuple(requests)))


def false_alarms(
    path, folder, record=lambda name, value: None, may_refuse=False, lacked="flexible", **options
):
    """The sound artifacts that fail, in any target and precision that can hold the model.

    The targets of fixed sizes may refuse it, with an error that names what is `lacked`.
    """
    artifacts = {}
    for target, precision in EVERY_KIND:
        try:
            artifact = Artifact(path, target, folder, precision=precision, **options)
            artifacts[f"{target} in {precision}"] = artifact
        except ModelError as error:
            if not may_refuse and (target in FLEXIBLE_TARGETS or lacked not in str(error)):
                raise
    verdicts = dict(zip(artifacts, verdicts_of(list(artifacts.values())), strict=True))
    record("errors", {kind: verdict.error for kind, verdict in verdicts.items()})
    return {kind: verdict for kind, verdict in verdicts.items() if not verdict.passed}
