import os

import pytest


@pytest.fixture(autouse=True)
def no_outer_repository(monkeypatch, tmp_path):
    """A git hook that runs these tests must not have them write to its repository."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
