"""The `procsafe` entry point. PYTEST_DONT_REWRITE

pytest refuses one module under two names. This one is only ever `procsafe`, which leaves
`pytest_procsafe` and `pytest_procsafe.plugin` free for `-p` and `pytest_plugins`.
"""

from pytest_procsafe.plugin import pytest_addhooks

__all__ = ["pytest_addhooks"]
