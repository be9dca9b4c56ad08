"""The fast tier, `pytest --fast`. It refuses torch and new processes, and skips the tests that need them."""

import gc
import os
import sys
import tempfile
from datetime import datetime
from unittest.mock import Mock

import pytest

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # As in cli/main.py: routers in this process fork too.
_STATE = tempfile.TemporaryDirectory()  # The routers that tests start keep their responses here.
os.environ["XDG_STATE_HOME"] = _STATE.name

# Under tests/. Each needs a process or torch throughout, or takes too long.
SLOW = (
    "compatibility",
    "embedded",
    "fleet/test_blame.py",
    "fleet/test_clean_ends.py",
    "fleet/test_constrained.py",
    "fleet/test_failover.py",
    "fleet/test_pools.py",
    "model/test_encoder.py",
    "model/test_history.py",
    "model/test_same_as_transformers.py",
    "model/test_users_text.py",
    "parsers/test_properties.py",
)
PROCESS_EVENTS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system", "os.exec"}
REFUSAL = "the fast tier allows neither torch nor a subprocess"


class FastTier:
    def __init__(self):
        self._refused = False  # since the last report
        sys.addaudithook(self._refuse)

    def _refuse(self, event, arguments):
        if event in PROCESS_EVENTS or (event == "import" and arguments[0].partition(".")[0] == "torch"):
            self._refused = True
            raise PermissionError(REFUSAL)

    def pytest_ignore_collect(self, collection_path, config):
        return collection_path in [config.rootpath / "tests" / name for name in SLOW] or None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector):
        self._refused = False
        report = yield
        if report.failed and self._refused:
            report.outcome, report.longrepr = "skipped", (str(collector.path), 0, REFUSAL)
        self._refused = False
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call):
        # A shared fixture is refused once, and then raises the same error in each of its tests.
        if call.excinfo and (self._refused or REFUSAL in str(call.excinfo.value)):
            with pytest.raises(pytest.skip.Exception) as call.excinfo:
                pytest.skip(REFUSAL)
        self._refused = False
        return (yield)

    def pytest_runtest_setup(self, item):
        if item.get_closest_marker("slow"):
            pytest.skip("it is slow: run make test")


@pytest.fixture
def no_collections():
    """Only reference counts free anything."""
    gc.disable()
    yield
    gc.enable()


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="only quick tests, with no torch and no subprocess")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: it takes seconds, so the fast tier leaves it out")
    # With xdist, the first process runs no test, and has to start those that do.
    if config.getoption("fast") and config.getoption("dist", "no") == "no":
        config.pluginmanager.register(FastTier())


@pytest.fixture
def stopped_clock(monkeypatch):
    """For tests that compare two prompts, since a template may print the time to the second."""
    now = datetime.now()
    monkeypatch.setattr("thinkrelay.model.template.jinja.datetime", Mock(now=lambda: now))
