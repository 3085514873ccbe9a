"""A plugin, to be loaded before procsafe, that takes away what $WITHOUT names."""

import os
import signal

without = os.environ["WITHOUT"]
if without == "pidfd":
    vars(os).pop("pidfd_open", None)
    vars(signal).pop("pidfd_send_signal", None)

from pytest_procsafe._system import portable, subreaper, table  # noqa: E402
from pytest_procsafe._tracking import marks  # noqa: E402

if without == "children":
    table.lists_children = lambda: False
    table.last_pid = lambda: None
if without in ("marks", "linux"):
    marks.in_limit = False
if without == "linux":
    subreaper.unavailable = lambda: "only Linux has subreapers"
    for name, function in vars(portable).items():
        if callable(function) and hasattr(table, name):
            setattr(table, name, function)
