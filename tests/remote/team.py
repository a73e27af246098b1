"""Checkouts of one project, each with an empty local cache, and what any remote must do."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from tests.support.workspace import Workspace, statuses

TARGETS = 'targets = ["mlpackage", "onnx"]\n'


class Team:
    def __init__(self, folder, monkeypatch):
        self.folder, self._monkeypatch = folder, monkeypatch
        # Raising it makes files that travel in several pieces.
        self.channels = 4
        self._checkouts = 0

    def use(self, remote, **variables):
        self._monkeypatch.setenv("POOLBUILD_REMOTE_CACHE", str(remote))
        for name, value in variables.items():
            self._monkeypatch.setenv(f"POOLBUILD_REMOTE_{name.upper()}", value)

    def checkout(self, settings=""):
        self._checkouts += 1
        project = Workspace(self.folder / f"checkout{self._checkouts}")
        project.configure(TARGETS + settings)
        project.add_caffe("a", 2, 3)
        project.add_onnx("deep/b", external="b.data", channels=self.channels)
        self._monkeypatch.setenv("POOLBUILD_CACHE_DIR", f"{project.root}.cache")
        return project

    @cached_property
    def clean_bytes(self):
        with self._monkeypatch.context() as patch:
            patch.setenv("POOLBUILD_REMOTE_CACHE", "")
            cache = os.environ["POOLBUILD_CACHE_DIR"]
            project = self.checkout()
            assert project.build().ok
        self._monkeypatch.setenv("POOLBUILD_CACHE_DIR", cache)
        return project.outputs()

    def build(self, status, warning=None, settings="", **request):
        """A new checkout ends with the clean bytes, and with no warning but that one."""
        project = self.checkout(settings)
        result = project.build(**request)
        assert result.ok and project.outputs() == self.clean_bytes
        assert status is None or set(statuses(result).values()) == {status}
        assert [warning in each for each in result.warnings] == [True] * bool(warning), (
            result.warnings
        )
        assert status != "restored" or project.executor.jobs == []
        return result

    def build_twice_at_once(self):
        def run(project):
            ran = project.poolbuild(
                "build", "--force", env={"POOLBUILD_CACHE_DIR": f"{project.root}.cache"}
            )
            assert "uploaded" in ran.stdout and "remote cache" not in ran.stderr
            return project.outputs()

        with ThreadPoolExecutor(2) as pool:
            outputs = list(pool.map(run, [self.checkout(), self.checkout()]))
        assert outputs == [self.clean_bytes] * 2

    def stop_mid_transfer(self, store, method, stop):
        """Calls `stop` between the first two pieces of the first file that has several."""
        original, stops = getattr(store, method), []

        def interrupted(chunks):
            for index, chunk in enumerate(chunks):
                yield chunk
                if index == 0 and len(chunk) > 30_000 and not stops:
                    stops.append(stop())

        def read(self, name):
            return interrupted(original(self, name))

        def write(self, name, size, body):
            return original(self, name, size, lambda length: interrupted(body(length)))

        self._monkeypatch.setattr(store, method, {"read": read, "write": write}[method])
        return stops
