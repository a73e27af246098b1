"""--scheduler, on a Dask scheduler with two worker processes."""

import os
import shutil
import signal
import sys
from contextlib import ExitStack, suppress

import numpy as np
import pytest

from poolbuild.engine.execute.cluster import executor, parcel
from tests.remote.servers import LOOPBACK, Server, free_ports, refusing_port
from tests.support.workspace import INVOKE, REPOSITORY, onnx_net, wait_for

pytestmark = pytest.mark.services

LOCAL_ONLY = ["--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]


class Dask:
    def __init__(self, folder, stack):
        from distributed import Client

        self._folder, self._stack, self._started = folder, stack, 0
        [port] = free_ports(1)
        self.address = f"tcp://{LOOPBACK}:{port}"
        self.scheduler = self._start("scheduler", "--port", str(port), port=port)
        self.client = stack.enter_context(Client(self.address, set_as_default=False))

    def add_workers(self, *sources):
        expected = len(self.client.nthreads()) + len(sources)
        for source in sources:
            self._start("worker", self.address, "--nthreads", "1", "--no-nanny", source=source)
        wait_for(lambda: len(self.client.nthreads()) == expected)

    def _start(self, kind, *arguments, source=REPOSITORY, port=None):
        self._started += 1
        folder = self._folder / f"{kind}{self._started}"
        env = {name: value for name, value in os.environ.items() if "POOLBUILD" not in name}
        env |= {
            "PYTHONPATH": str(source),
            "POOLBUILD_CACHE_DIR": f"{folder}/cache",
            "TMPDIR": str(folder),
        }
        command = [sys.executable, "-m", "dask", kind, *arguments, *LOCAL_ONLY]
        return self._stack.enter_context(Server(command, folder, port, env=env))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        yield Dask(tmp_path_factory.mktemp("dask"), stack)


@pytest.fixture
def dask(cluster, team):
    team.use(team.folder / "shared")
    cluster.add_workers(*[REPOSITORY] * (2 - len(cluster.client.nthreads())))
    return cluster


def kill_during_jobs(marker=None, pid=None):
    """On a worker: end it, or that process, in mid-job. With a marker, only the first to try."""
    run = parcel._COMPILERS.run

    def fatal(job):
        with suppress(FileExistsError):
            if marker:
                os.mkdir(marker)
            os.kill(pid or os.getpid(), signal.SIGKILL)
        return run(job)

    parcel._COMPILERS.run = fatal


def test_the_bytes_are_those_of_a_local_build(team, dask):
    project = team.checkout()
    result = project.build(scheduler=dask.address)
    assert (result.ok, result.warnings, project.executor.jobs) == (True, (), [])
    assert project.outputs() == team.clean_bytes
    shared = [path.read_bytes() for path in team.folder.glob("shared/v1/files/*/*")]
    assert (project.root / "models/deep/b.data").read_bytes() in shared
    team.build("restored")


def test_an_export_runs_here_and_not_on_the_cluster(team, dask):
    project = team.checkout()
    script = (
        "import os, shutil, sys; shutil.copy('net.bin', sys.argv[1]); os.mkdir(str(os.getppid()))"
    )
    project.write("net.bin", onnx_net()[0])
    project.configure(f"[exports.net]\nrun = {[sys.executable, '-c', script, '{output}']}")
    result = project.build(scheduler=dask.address)
    assert (result.ok, project.executor.jobs) == (True, [])
    assert (project.root / str(os.getpid())).is_dir() and "net.manifest.json" in project.outputs()


def test_errors_pools_and_verification_are_as_in_a_local_build(team, dask):
    project = team.checkout()
    project.write("models/bad.prototxt", "layer { strid: 2 }")
    project.poolbuild("init")
    flags = ["--scheduler", dask.address, "--pools-only", "--verify", "--target", "mlpackage"]
    ran = project.run(*INVOKE, "build-models", *flags, status=1)
    assert ran.stderr.startswith("error: models/bad.prototxt:1") and "warning" not in ran.stderr
    assert "3 of 3 artifacts verified" in ran.stdout
    team.use("")
    assert project.outputs() == project.clean_build(pools_only=True, targets=("mlpackage",))


def test_a_worker_is_sent_the_samples_that_shape_its_artifact(team, dask):
    project = team.checkout()
    project.add_onnx("loud")
    sample = project.write("samples/a.npz", b"")
    np.savez(sample, data=np.full((1, 4, 12, 12), 3e4))
    settings = (project.root / "poolbuild.toml").read_text()
    project.configure(f'{settings}\n[models.loud]\nsamples = "samples/*"')
    for target, is_sent in (("onnx", False), ("mlpackage", True)):
        [model] = project.build(models=("loud",), targets=(target,), scheduler=dask.address).models
        shared = [path.read_bytes() for path in team.folder.glob("shared/v1/files/*/*")]
        assert (sample.read_bytes() in shared, project.executor.jobs) == (is_sent, [])
    assert any("on the samples" in warning for warning in model.warnings)


def test_no_link_sends_a_private_file_through_the_remote(team, dask):
    project = team.checkout()
    private = project.write("../private/key", b"not for the team" * 99)
    project.write("models/data.onnx", onnx_net(external="w.bin")[0])
    (project.root / "models/w.bin").symlink_to(private)
    (project.root / "models/graph.onnx").symlink_to(private)
    stored = project.write("../hub/models--a--b/blobs/0a1b", onnx_net(5)[0])
    (project.root / "models/stored.onnx").symlink_to(stored)
    result = project.build(scheduler=dask.address)
    shared = [path.read_bytes() for path in team.folder.glob("shared/v1/files/*/*")]
    assert private.read_bytes() not in shared and stored.read_bytes() in shared
    assert [model.model for model in result.models if not model.ok] == ["data", "graph"]
    [warning] = result.warnings
    assert "models/graph.onnx is a link to a file of another kind" in warning


def test_a_damaged_source_in_the_remote_is_sent_again(team, dask):
    team.channels = 5
    project = team.checkout()
    digest = executor.hash_file(project.root / "models/deep/b.data")
    project.write(f"../shared/v1/files/{digest[:2]}/{digest}", "damaged")
    assert project.build(scheduler=dask.address).warnings == ()
    assert project.executor.jobs == [] and project.outputs() == team.clean_bytes


def test_without_the_remote_the_build_goes_on_here(team, dask):
    with refusing_port() as port:
        team.use(f"http://{LOOPBACK}:{port}")
        team.build("built", "can't be reached", scheduler=dask.address)


def test_a_killed_workers_job_is_retried(team, dask):
    dask.client.run(kill_during_jobs, str(team.folder / "killed"))
    project = team.checkout()
    assert project.build(scheduler=dask.address).warnings == ()
    assert len(dask.client.nthreads()) == 1
    assert project.executor.jobs == [] and project.outputs() == team.clean_bytes


def test_a_different_poolbuild_is_refused_even_as_the_last_worker(team, cluster, monkeypatch):
    team.use(team.folder / "shared")
    shutil.copytree(REPOSITORY / "poolbuild", team.folder / "other/poolbuild")
    (team.folder / "other/poolbuild/more.py").write_text("")
    sound = list(cluster.client.nthreads())
    cluster.add_workers(team.folder / "other", *[REPOSITORY] * (not sound))
    team.build("built", "with a different poolbuild", scheduler=cluster.address)

    ours = [
        w
        for w, tools in cluster.client.run(parcel.installed_tools).items()
        if tools == parcel.installed_tools()
    ]
    cluster.client.run(kill_during_jobs, workers=ours)
    monkeypatch.setattr(executor, "_WORKERLESS_SECONDS", 0.5)
    project = team.checkout()
    refusal, fallback = project.build(scheduler=cluster.address, force=True).warnings
    assert "different poolbuild" in refusal and "no workers left" in fallback
    assert project.outputs() == team.clean_bytes
    ran = project.poolbuild("build", "--force", "--scheduler", cluster.address, status=2)
    assert "different poolbuild" in ran.stderr


def test_a_lost_scheduler(team, dask):
    """Last, as it ends the cluster."""
    dask.client.run(
        kill_during_jobs, str(team.folder / "killed"), dask.scheduler.process.pid, on_error="ignore"
    )
    dask.client.close()
    project = team.checkout()
    ran = project.poolbuild("build", "--scheduler", dask.address)
    assert "converted here, not on the cluster" in ran.stderr
    assert project.outputs() == team.clean_bytes
    ran = project.poolbuild("build", "--force", "--scheduler", dask.address, status=2)
    assert "can't connect to a Dask scheduler" in ran.stderr
