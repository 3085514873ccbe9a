"""Judges the run's own processes, where a keeper cannot simply wait for the interpreter to go."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable

from pytest_procsafe._core.unpatched import time
from pytest_procsafe._guard.plugin import Guard
from pytest_procsafe._keeper import cleanup as aftermath
from pytest_procsafe._keeper.channel import Board


def judge_the_run(guard: Guard) -> aftermath.Aftermath:
    tracker = guard.tracker
    # The children of a `Procs` that nobody closed.
    for member in tracker.members(
        lambda each: each.owner.scope == "procs" and each.born > guard.began
    ):
        if member.is_root and member.process.alive:
            tracker.transfer(member.process, guard.run)
    return aftermath.Aftermath(list(guard.judge.judge([guard.run], None).values()), [])


def watch_the_last_join(guard: Guard, board: Board, grace: float) -> None:
    """Python waits at exit for every multiprocessing child that is not daemonic, maybe for ever."""
    util = sys.modules.get("multiprocessing.util")
    if util is None:
        return
    about_to_join = threading.Event()
    children: Callable[[], list[object]] = sys.modules["multiprocessing"].active_children

    def watch() -> None:
        about_to_join.wait()
        time.sleep(grace)
        if children():
            # Told first: once they are stopped, the interpreter exits without us.
            board.post("aftermath", judge_the_run(guard))
            guard.judge.stop_leaks()

    # Now, for a thread cannot be started once the interpreter is exiting.
    threading.Thread(target=watch, daemon=True).start()
    util.Finalize(None, about_to_join.set, exitpriority=0)
