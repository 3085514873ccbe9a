"""A plugin, to be loaded before procsafe, that takes away what $WITHOUT names."""

import os
import signal

without = os.environ["WITHOUT"].split()
if "pidfd" in without:
    vars(os).pop("pidfd_open", None)
    vars(signal).pop("pidfd_send_signal", None)

from pytest_procsafe._system import portable, subreaper, table  # noqa: E402
from pytest_procsafe._tracking import marks  # noqa: E402

if "children" in without:
    table.lists_children = lambda: False
    table.last_pid = lambda: None
if "marks" in without or "linux" in without:
    marks.in_limit = False
if "linux" in without:
    subreaper.unavailable = lambda: "only Linux has subreapers"
    for name, function in vars(portable).items():
        if callable(function) and hasattr(table, name):
            setattr(table, name, function)
