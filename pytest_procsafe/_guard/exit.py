"""Judges the run's own processes, where a keeper cannot simply wait for the interpreter to go."""

import sys
import threading
from collections.abc import Callable

from pytest_procsafe._core.scope import Scope
from pytest_procsafe._core.unpatched import time
from pytest_procsafe._guard.plugin import Guard
from pytest_procsafe._session.run_state import RunState


def judge_the_run(guard: Guard) -> None:
    tracker = guard.tracker
    # The children of a `Procs` that nobody closed.
    for member in tracker.members(
        lambda each: each.owner.scope is Scope.PROCS and each.born > guard.first_mark
    ):
        if member.is_root and member.process.alive:
            tracker.transfer(member.process, guard.the_run)
    guard.judge.judge([guard.the_run], None)


def watch_the_last_join(run: RunState, guard: Guard) -> None:
    """Python waits at exit for every multiprocessing child that is not daemonic, maybe for ever."""
    util, keeper = sys.modules.get("multiprocessing.util"), run.keeper
    if util is None or keeper is None:
        return
    about_to_join = threading.Event()
    children: Callable[[], list[object]] = sys.modules["multiprocessing"].active_children

    def watch() -> None:
        about_to_join.wait()
        time.sleep(run.settings.grace)
        if children():
            run.keeper = None  # it has had the final result, so these go as late ones
            judge_the_run(guard)
            keeper.forward(run.untold)  # first: once they are stopped, the interpreter exits
            guard.judge.stop_leaks()

    # Now, for a thread cannot be started once the interpreter is exiting.
    threading.Thread(target=watch, daemon=True).start()
    util.Finalize(None, about_to_join.set, exitpriority=0)
