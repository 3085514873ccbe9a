import pytest
from litter import OwningProcess


@pytest.fixture
def root(tmp_path, monkeypatch):
    """The scratch root, both of this process and of the `suite` fixture's runs."""
    monkeypatch.setenv("PROCSAFE_ROOT", str(tmp_path / "root"))
    return tmp_path / "root"


@pytest.fixture
def owner(root):
    """Starts owners, and ends those that are left."""
    started = []

    def start():
        started.append(OwningProcess())
        return started[-1]

    yield start
    for each in started:
        each.end()
