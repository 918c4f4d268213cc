import gc
import os
import runpy
from hashlib import sha256
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The tests start hundreds of processes, side by side. None should spin as it waits, or collect in vain.
STARTUP = Path(__file__).parent / "support" / "startup"
runpy.run_path(str(STARTUP / "sitecustomize.py"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(STARTUP)]))
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ["COLUMNS"] = "80"  # or text would wrap by the terminal, and differently under xdist

# Every run draws the same examples and leaves nothing behind. A first call compiles, so none is too slow.
settings.register_profile(
    "opscope",
    derandomize=True,
    database=None,
    deadline=None,
    print_blob=True,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("opscope")


@pytest.fixture(autouse=True, scope="module")
def _small_heap():
    """Or each full collection, and each traced region, would walk all of torch, numba and transformers."""
    gc.collect()
    gc.freeze()


def engine_digest():
    """A seed for which a change to the engine tries other cases, and a rerun never does."""
    sources = sorted((Path(__file__).parents[1] / "engine").rglob("*.py"))
    return sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]


def pytest_terminal_summary(terminalreporter, config):
    reports = [report for reports in terminalreporter.stats.values() for report in reports]
    if any("test_records.py" in (getattr(report, "nodeid", "") or "") for report in reports):
        terminalreporter.write_line(f"op cases: --op-seed {config.getoption('--op-seed')}")


def pytest_addoption(parser):
    group = parser.getgroup("opscope")
    group.addoption(
        "--op-cases",
        default="3",
        metavar="N|all",
        help="how many cases of each op the generic op test takes; `all` runs the full product",
    )
    group.addoption(
        "--op-seed",
        default=engine_digest(),
        metavar="TEXT",
        help="chooses those cases; by default a digest of the engine's source",
    )
