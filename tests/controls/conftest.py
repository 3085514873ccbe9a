import os
import pickle

import pytest
from filelock import FileLock
from suites import Suite, as_pid_1


@pytest.fixture(autouse=True)
def no_outer_repository(monkeypatch, tmp_path):
    """A git hook that runs these tests must not have them write to its repository."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """`once(name, run)` gives `run(suite)`, which only the first xdist worker to ask works out."""
    base = tmp_path_factory.getbasetemp()
    shared = base if worker_id == "master" else base.parent

    def result_of(name, run):
        kept = shared / f"controls-{name}.pickle"
        with FileLock(kept.with_suffix(".lock")):
            if not kept.exists():
                kept.write_bytes(pickle.dumps(run(Suite(tmp_path_factory.mktemp(name)))))
            return pickle.loads(kept.read_bytes())

    return result_of


@pytest.fixture(scope="session")
def namespaces():
    """Skips where the host allows no sandbox."""
    as_pid_1()
