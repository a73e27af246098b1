"""Real servers, bound to loopback. A missing program fails the tests."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

from tests.support.workspace import wait_for

LOOPBACK = "127.0.0.1"


def program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert path, f"{name} is not installed; .ci/install-servers shows how"
    return path


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def refusing_port():
    """Bound, so that nothing else can take it, but not listening."""
    with socket.socket() as bound:
        bound.bind((LOOPBACK, 0))
        yield bound.getsockname()[1]


class Server:
    def __init__(self, command, folder, port=None, **options):
        folder.mkdir(exist_ok=True)
        self.log = folder / "output.log"
        with open(self.log, "ab") as log:
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )
        self._port = port

    def __enter__(self):
        try:
            wait_for(self._is_listening)
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def _is_listening(self):
        assert self.process.poll() is None, self.log.read_text()
        with socket.socket() as probe:
            return self._port is None or probe.connect_ex((LOOPBACK, self._port)) == 0
