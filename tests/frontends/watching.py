"""A watcher as a process, and the builds that it reports."""

import json
import os
import queue
import signal
import threading
import time

from tests.support.workspace import PATIENCE, processes


class Watch:
    def __init__(self, project, *command):
        self.process = project.start(*command, "--json")
        self._lines = queue.SimpleQueue()
        threading.Thread(target=lambda: [*map(self._lines.put, self.process.stdout)]).start()

    def next(self):
        return json.loads(self._lines.get(timeout=PATIENCE))

    def until(self, **expected):
        """Read on to a build that gives these statuses."""
        while True:
            build = self.next()
            if expected.items() <= {m["model"]: m["status"] for m in build["models"]}.items():
                return build

    def is_quiet(self):
        time.sleep(0.7)
        return self._lines.empty()

    def close(self):
        os.killpg(self.process.pid, signal.SIGINT)
        try:
            assert self.process.wait(PATIENCE) == 130
        finally:
            self.process.kill()
        assert processes(group=self.process.pid) == []
        assert "Traceback" not in self.process.stderr.read()
