"""Safe tests for code that starts processes. PYTEST_DONT_REWRITE"""

from importlib import import_module
from typing import TYPE_CHECKING

from pytest_procsafe.verdict import (
    CouldNotGrade,
    Verdict,
    could_not_grade,
    expect_could_not_grade,
    require,
)

if TYPE_CHECKING:
    from pytest_procsafe import sabotage
    from pytest_procsafe.files.scratch import owned_scratch
    from pytest_procsafe.processes.child import Child
    from pytest_procsafe.processes.handover import hand_over
    from pytest_procsafe.processes.orphans import is_orphan
    from pytest_procsafe.processes.procs import Procs
    from pytest_procsafe.processes.running import Result
    from pytest_procsafe.processes.secrets import keep_secret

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

pytest_plugins = ["pytest_procsafe.plugin"]

# Imported on first use, so that a suite which uses none of them pays nothing.
_HOMES = {
    "Child": "processes.child",
    "Procs": "processes.procs",
    "Result": "processes.running",
    "is_orphan": "processes.orphans",
    "hand_over": "processes.handover",
    "keep_secret": "processes.secrets",
    "owned_scratch": "files.scratch",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
