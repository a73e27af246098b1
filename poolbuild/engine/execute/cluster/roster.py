"""The connection to a Dask scheduler, and which of its workers may be given a job."""

from __future__ import annotations

import logging
import os
import sys
import threading
import time
import warnings
from concurrent.futures import wait
from contextlib import suppress
from functools import partial

from poolbuild.engine.cache.remote.daemon_pool import DaemonPool
from poolbuild.engine.execute.cluster.parcel import installed_tools
from poolbuild.engine.inputs.tools import tools_digest
from poolbuild.errors import UsageError, listing
from poolbuild.project.remote_address import without_credentials

_CONNECT_SECONDS, _ANSWER_SECONDS = 5, 20
_FRESH_SECONDS = 0.5
SAME_TOOLS = "install the same poolbuild, numpy, protobuf, onnx and coremltools on each machine"


class Roster:
    """Knows which of a scheduler's workers have the same poolbuild and libraries as we do."""

    def __init__(self, address: str) -> None:
        self.label = without_credentials(address)
        is_only_user = "distributed" not in sys.modules
        try:
            from distributed import Client
        except ImportError:
            raise UsageError("--scheduler needs Dask", "install poolbuild's `dask` extra") from None
        if is_only_user and not os.environ.get("POOLBUILD_DEBUG"):
            _silence_dask()
        try:
            with warnings.catch_warnings(action="ignore"):
                self.client = Client(
                    address, timeout=_CONNECT_SECONDS, set_as_default=False, name="poolbuild"
                )
        except Exception as error:
            raise UsageError(
                f"can't connect to a Dask scheduler at {self.label} ({type(error).__name__})",
                "check the address, such as tcp://host:8786, or build without --scheduler",
            ) from None
        self._lock = threading.Lock()
        # Dask's own calls wait for a frozen process without end.
        self._asking = DaemonPool(32)
        self._asked: set[str] = set()
        self._matches: dict[str, bool] = {}
        self._threads: dict[str, int] = {}
        self._asked_at = float("-inf")

    def accepted(self) -> dict[str, int]:
        """The threads of each living worker that would write the same bytes as this process."""
        with self._lock:
            if time.monotonic() - self._asked_at > _FRESH_SECONDS:
                self._threads = self._asking.submit(self.client.nthreads).result(_ANSWER_SECONDS)
                new = self._threads.keys() - self._asked
                self._asked |= new
                wait(
                    [self._asking.submit(partial(self._ask, each)) for each in new], _ANSWER_SECONDS
                )
                self._asked_at = time.monotonic()
            return {
                worker: count
                for worker, count in self._threads.items()
                if self._matches.get(worker)
            }

    def refusal(self) -> str | None:
        refused = sorted(worker for worker, matches in list(self._matches.items()) if not matches)
        return (
            f"refused the Dask workers with a different poolbuild: {listing(refused)}"
            if refused
            else None
        )

    def close(self) -> None:
        with suppress(Exception):
            self.client.close(timeout=_CONNECT_SECONDS)

    def _ask(self, worker: str) -> None:
        """One without poolbuild answers with an error. One that was just lost isn't refused."""
        answer = self.client.run(installed_tools, workers=[worker], on_error="return")[worker]
        if not isinstance(answer, OSError):
            self._matches[worker] = answer == tools_digest()


def _silence_dask() -> None:
    """It logs a traceback for each lost connection. What matters of that becomes a warning."""
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] == "distributed":
            logging.getLogger(name).disabled = True
