"""A project in a temporary folder, small models for it, and ways to build and watch it."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from poolbuild.engine.project_build import built_tree
from poolbuild.engine.request import Request
from poolbuild.engine.session import Session
from poolbuild.jobs import VerifyJob
from poolbuild.project.root import load_project
from poolbuild.results import BuildResult

POOLBUILD = [sys.executable, "-m", "poolbuild"]
INVOKE = [sys.executable, "-m", "invoke"]
REPOSITORY = Path(__file__).parents[2]
# Long enough for a loaded machine. A test that passes never waits for it.
PATIENCE = 60


def caffe_net(*kernels: int, names: tuple[str, ...] = (), size: int = 16) -> str:
    """A max pool per kernel, each on the input. It needs no weights."""
    lines = [f'input: "data"\ninput_shape {{ dim: 1 dim: 2 dim: {size} dim: {size} }}']
    for index, kernel in enumerate(kernels or (2,)):
        name = names[index] if names else f"pool{index + 1}"
        lines.append(
            f'layer {{ name: "{name}" type: "Pooling" bottom: "data" top: "out{index + 1}"\n'
            f"  pooling_param {{ pool: MAX kernel_size: {kernel} stride: 2 }} }}"
        )
    return "\n".join(lines) + "\n"


def onnx_net(
    seed: int = 0, *, kernel: int = 2, channels: int = 4, external: str = "", size: int | str = 12
) -> tuple[bytes, bytes]:
    """A convolution and a pool. Returns the model and its weights, which may be external."""
    values = np.random.default_rng(seed).standard_normal((channels, channels, 3, 3), np.float32)
    weights = numpy_helper.from_array(values, "w")
    if external:
        weights.ClearField("raw_data")
        weights.data_location = TensorProto.EXTERNAL
        weights.external_data.add(key="location", value=external)
    window = {"kernel_shape": [kernel, kernel], "strides": [2, 2]}
    nodes = [
        helper.make_node("Conv", ["data", "w"], ["features"], "conv1"),
        helper.make_node("MaxPool", ["features"], ["out"], "pool1", **window),
    ]
    data = helper.make_tensor_value_info("data", TensorProto.FLOAT, [1, channels, size, size])
    out = helper.make_tensor_value_info("out", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "net", [data], [out], [weights])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return model.SerializeToString(), values.tobytes()


def files_under(folder: Path) -> dict[str, bytes]:
    """All that a user sees there."""
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if path.is_file() and ".poolbuild" not in path.relative_to(folder).parts
    }


def statuses(result: BuildResult) -> dict[str, str]:
    return {model.model: model.status for model in result.models}


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def processes(*, parent: int | None = None, group: int | None = None) -> list[int]:
    """The living children of a process, or members of a process group."""
    if os.path.isdir("/proc/self"):
        rows = []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            try:
                rows.append(
                    [pid, *Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()]
                )
            except OSError:
                continue
    else:
        listing = subprocess.check_output(["ps", "-axo", "pid=,stat=,ppid=,pgid="], text=True)
        rows = [line.split() for line in listing.splitlines()]
    return [
        int(pid)
        for pid, state, its_parent, its_group, *_ in rows
        if not state.startswith("Z") and (int(its_parent) == parent or int(its_group) == group)
    ]


class InProcess:
    """Runs the real compiler in this process, which is quicker, and records its jobs."""

    def __init__(self) -> None:
        self.jobs: list = []
        self.before: Callable[[object], object] = lambda job: None

    def prepare(self, kind: type, count: int, hint=None) -> None:
        pass

    def run(self, job, report=None):
        self.jobs.append(job)
        self.before(job)
        if isinstance(job, VerifyJob):
            from poolbuild.verify.verdicts import verify_artifacts

            return verify_artifacts(job)
        from poolbuild.compiler.compile import compile_batch

        return compile_batch(job, report or (lambda progress: None))

    def close(self) -> None:
        pass

    @property
    def single_jobs(self) -> list:
        return [each for job in self.jobs for each in getattr(job, "jobs", [job])]

    @property
    def requests(self) -> list:
        return [request for job in self.single_jobs for request in job.requests]


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.output = self.root / "build"
        self.executor = InProcess()
        (self.root / "models").mkdir(parents=True)
        self.configure("")

    @property
    def cache(self) -> Path:
        return Path(os.environ["POOLBUILD_CACHE_DIR"])

    def write(self, path: str, content: str | bytes) -> Path:
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def configure(self, settings: str) -> None:
        self.write("poolbuild.toml", settings)

    def add_caffe(self, name: str, *kernels: int, **options) -> Path:
        return self.write(f"models/{name}.prototxt", caffe_net(*kernels, **options))

    def add_onnx(self, name: str, seed: int = 0, *, external: str = "", **options) -> Path:
        model, weights = onnx_net(seed, external=external, **options)
        if external:
            self.write(f"models/{os.path.dirname(name)}/{external}", weights)
        return self.write(f"models/{name}.onnx", model)

    def build(self, jobs: int = 2, **request) -> BuildResult:
        self.executor.jobs.clear()
        with (
            Session(jobs, executor=self.executor) as session,
            built_tree(load_project(str(self.root)), Request(**request), session) as built,
        ):
            return built.result

    def outputs(self) -> dict[str, bytes]:
        return files_under(self.output)

    def manifest(self, name: str) -> dict:
        return json.loads((self.output / f"{name}.manifest.json").read_bytes())

    def clean_build(self, **request) -> dict[str, bytes]:
        """The outputs of these sources in another folder, with an empty cache."""
        with tempfile.TemporaryDirectory() as folder:
            twin = Workspace(Path(folder, "twin"))
            for name, content in files_under(self.root).items():
                if not name.startswith("build/"):
                    twin.write(name, content)
            with mock.patch.dict(os.environ, POOLBUILD_CACHE_DIR=f"{folder}/cache"):
                twin.build(jobs=1, **request)
            return twin.outputs()

    def start(self, *command: str, env: dict | None = None, **options) -> subprocess.Popen:
        """In a process group of its own, free of any make or CI system around the tests."""
        outside = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL", "GITHUB_")
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(outside)}
        defaults = {"cwd": self.root, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            command,
            env={**inherited, "PYTHONPATH": str(REPOSITORY), **(env or {})},
            stdin=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
            **{**defaults, **options},
        )

    def run(
        self, *command: str, status: int = 0, timeout: int = PATIENCE, **options
    ) -> subprocess.CompletedProcess:
        process = self.start(*command, **options)
        try:
            out, err = process.communicate(timeout=timeout)
        finally:
            process.kill()
        assert process.returncode == status, f"{out}\n{err}"
        assert "Traceback" not in (err or "") and "internal error" not in (err or ""), err
        return subprocess.CompletedProcess(command, status, out, err)

    def commit(self, path: str) -> None:
        who = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        self.run("git", "add", path)
        self.run("git", *who, "commit", "--no-gpg-sign", "--message", f"Change {path}")

    def poolbuild(self, *arguments: str, **options) -> subprocess.CompletedProcess:
        return self.run(*POOLBUILD, *arguments, **options)

    def json(self, *arguments: str, **options) -> dict:
        return json.loads(self.poolbuild(*arguments, "--json", **options).stdout)
