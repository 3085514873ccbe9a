import signal

import pytest
from hypothesis import HealthCheck, settings
from suites import XDIST, Suite

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# A shell's `&` and nohup ignore these, and the runs that we signal would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path)


@pytest.fixture(params=[(), XDIST], ids=["serial", "xdist"])
def workers(request):
    """Arguments for a run without xdist, then for one with it."""
    return request.param
