"""`Procs`: starts, checks and stops whole trees of processes."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pytest

# Neither of these two plugins is imported for the other's sake, so they meet by name.
CHILDREN_PLUGIN = "procsafe-children"
EVIDENCE_PLUGIN = "procsafe-evidence"


def uncaptured(config: "pytest.Config") -> AbstractContextManager[None]:
    """Meanwhile, descriptors 1 and 2 are pytest's real ones."""
    capture: Any = config.pluginmanager.get_plugin("capturemanager")
    return capture.global_and_fixture_disabled() if capture else nullcontext()
