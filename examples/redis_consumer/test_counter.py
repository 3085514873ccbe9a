"""A project that has installed example-redis-fixtures, and knows nothing of its server."""

import pytest


@pytest.mark.parametrize("visits", [1, 2, 3, 4])
def test_counts_visits(redis, visits):
    for _ in range(visits):
        redis("INCR visits")
    assert redis("GET visits") == str(visits)
