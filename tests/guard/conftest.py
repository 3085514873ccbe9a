import pytest


@pytest.fixture
def suite(suite):
    """With `plant` to hand. Whatever happens in it, nothing may be left working there."""
    suite.use("plant.py")
    yield suite
    assert suite.survivors() == []
