import os

import pytest
from suites import Suite, as_pid_1


@pytest.fixture(autouse=True, scope="module")
def no_outer_repository(tmp_path_factory):
    """A git hook that runs these tests must not have them write to its repository."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("GIT_")]:
            patch.delenv(name)
        patch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path_factory.getbasetemp()))
        yield


@pytest.fixture(scope="module")
def new_suite(tmp_path_factory, no_outer_repository):
    """Makes a suite for a run that several tests look at."""
    return lambda: Suite(tmp_path_factory.mktemp("shared"))


@pytest.fixture(scope="session")
def namespaces():
    """Skips where the host allows no sandbox."""
    as_pid_1()
