"""The kernel features that we can use, and what we do without each."""

from __future__ import annotations

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._files.sweep import why_processes_are_hidden
from pytest_procsafe._system import subreaper, table, tree
from pytest_procsafe._tracking import marks


def survey() -> list[tuple[str, bool, str]]:
    no_keeper = subreaper.unavailable()
    pidfd = tree.open_pidfd(os.getpid())
    if pidfd is not None:
        os.close(pidfd)
    hidden = why_processes_are_hidden()
    return [
        ("subreapers", not no_keeper, f"{no_keeper}, so the portable backend is used"),
        ("pidfds", pidfd is not None, "signals go by pid and start time, and waiting polls"),
        ("lists of children", table.lists_children(), "looking reads every process on the host"),
        ("the last pid", table.last_pid() is not None, "we look after every test"),
        ("inherited marks", marks.in_limit, "an orphan's owner may have to be guessed"),
        ("sight of other users' processes", not hidden, f"{hidden}, so procsafe sweep refuses"),
    ]
