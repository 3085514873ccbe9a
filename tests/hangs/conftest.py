import pytest
from suites import wait_for


@pytest.fixture
def suite(suite):
    """With `plant` to hand. Whatever happens in it, nothing may be left working there."""
    suite.use("plant.py")
    yield suite
    # multiprocessing's helpers end just after the interpreter, and only a keeper waits for them.
    wait_for(lambda: not suite.survivors(), 20)
