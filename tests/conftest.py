import gc
import os
import signal
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import settings

from poolbuild.engine.execute import worker_pool
from tests.support.packages import check_packages_in

# onnxruntime reports its use unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Tests already run one per core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# A shell ignores Ctrl-C in a background job, and the processes that tests interrupt would too.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("POOLBUILD_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    for name in [name for name in os.environ if name.startswith("POOLBUILD_REMOTE_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def warm_workers():
    """A module's builds share their worker processes, as a watcher's do, and start much sooner."""
    with closing(worker_pool.LocalWorkers()) as workers, pytest.MonkeyPatch.context() as patch:
        shared = SimpleNamespace(prepare=workers.prepare, run=workers.run, close=lambda: None)
        patch.setattr(worker_pool, "LocalWorkers", lambda: shared)
        yield


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "damages_packages: leaves one that Apple's loader may reject"
    )


def pytest_collection_finish():
    # The modules and the cases last for the whole run, so no collection needs to look at them.
    gc.freeze()


@pytest.fixture(autouse=True)
def apple_loads_every_package(request):
    folder = request.getfixturevalue("tmp_path") if "tmp_path" in request.fixturenames else None
    yield
    if folder and not request.node.get_closest_marker("damages_packages"):
        check_packages_in(folder)
