import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from suites import ONE_WORKER, XDIST, Suite, wait_for

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# A shell's `&` and nohup ignore these, and the runs that we signal would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

# These keep a worker longest. Begun last, one of them would leave the other workers idle.
SLOW_FILES = {
    "test_destructive_project.py",
    "test_examples.py",
    "test_one_result.py",
    "test_prove.py",
    "test_servers.py",
    "test_suggest.py",
    "test_verdicts.py",
    "test_what_trials_may_do.py",
}


def pytest_configure(config):
    config.option.loadscopereorder = False  # or xdist would begin with the files of most tests


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in SLOW_FILES)


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path)


@pytest.fixture(scope="module")
def new_suite(tmp_path_factory):
    """Makes suites, with `plant` to hand, for runs that several tests share. Any thread may."""
    directory, made = tmp_path_factory.mktemp("shared"), []

    def make():
        made.append(suite := Suite(Path(tempfile.mkdtemp(prefix="", dir=directory))))
        suite.use("plant.py")
        return suite

    yield make
    wait_for(lambda: not any(suite.survivors() for suite in made))


@pytest.fixture(scope="module", params=[(), ONE_WORKER], ids=["serial", "xdist"])
def worker(request):
    """Arguments for a run without xdist, then for one with a single worker."""
    return request.param


@pytest.fixture(params=[(), XDIST], ids=["serial", "xdist"])
def workers(request):
    """Arguments for a run without xdist, then for one with two workers."""
    return request.param
