"""Safe tests for code that starts processes. PYTEST_DONT_REWRITE"""

from importlib import import_module
from typing import TYPE_CHECKING

from pytest_procsafe._core import plain_imports
from pytest_procsafe._core.verdict import (
    CouldNotGrade,
    Verdict,
    could_not_grade,
    expect_could_not_grade,
    require,
)

if TYPE_CHECKING:
    from pytest_procsafe import sabotage
    from pytest_procsafe._keeper.secrets import keep_secret
    from pytest_procsafe._procs.child import Child
    from pytest_procsafe._procs.procs import Procs
    from pytest_procsafe._procs.running import Result
    from pytest_procsafe._scratch.scratch import owned_scratch
    from pytest_procsafe._tracking.hand_over import hand_over
    from pytest_procsafe._tracking.orphans import is_orphan

__all__ = [
    "Child",
    "CouldNotGrade",
    "Procs",
    "Result",
    "Verdict",
    "could_not_grade",
    "expect_could_not_grade",
    "hand_over",
    "is_orphan",
    "keep_secret",
    "owned_scratch",
    "require",
    "sabotage",
]

plain_imports.install()

pytest_plugins = ["pytest_procsafe.plugin"]

# Imported on first use, so that a suite which uses none of them pays nothing.
_HOMES = {
    "Child": "_procs.child",
    "Procs": "_procs.procs",
    "Result": "_procs.running",
    "is_orphan": "_tracking.orphans",
    "hand_over": "_tracking.hand_over",
    "keep_secret": "_keeper.secrets",
    "owned_scratch": "_scratch.scratch",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
