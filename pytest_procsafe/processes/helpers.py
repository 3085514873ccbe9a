"""The helper processes that Python and loky keep until the interpreter ends."""

import sys

# Asked of the modules themselves: a fork server's workers have its very command line.
_KEPT_IN = [
    ("multiprocessing.resource_tracker", "_resource_tracker", "_pid"),
    ("multiprocessing.forkserver", "_forkserver", "_forkserver_pid"),
    ("loky.backend.resource_tracker", "_resource_tracker", "_pid"),
    ("joblib.externals.loky.backend.resource_tracker", "_resource_tracker", "_pid"),
]


def helper_pids() -> set[int]:
    found = (
        getattr(getattr(sys.modules.get(module), holder, None), attribute, None)
        for module, holder, attribute in _KEPT_IN
    )
    return {pid for pid in found if type(pid) is int}
