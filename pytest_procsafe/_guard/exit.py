"""Sees to what is still alive when pytest has finished: the run's own, and what is shared."""

from contextlib import suppress

from pytest_procsafe._core.scope import Scope
from pytest_procsafe._core.unpatched import thread, time
from pytest_procsafe._guard.exiting import as_exit_begins, finalize
from pytest_procsafe._guard.judge import Judge
from pytest_procsafe._keeper.messages import Known
from pytest_procsafe._report import outputs
from pytest_procsafe._report.leak import SHARED_SECONDS, Cause
from pytest_procsafe._session import private
from pytest_procsafe._session.run_state import Role, RunState
from pytest_procsafe._system import multiprocessing, signals, tree
from pytest_procsafe._tracking import holders, spawns, survivors
from pytest_procsafe._tracking.owners import Owner
from pytest_procsafe._tracking.tracker import Tracker


class Exit:
    """A keeper judges them once the interpreter has gone. Without one, we do, at its exit."""

    def __init__(self, run: RunState, tracker: Tracker, judge: Judge, the_run: Owner) -> None:
        self._run = run
        self._tracker = tracker
        self._judge = judge
        self._the_run = the_run
        self._owners = [the_run, judge.shared, *judge.sharers]
        self._keeper = run.keeper

    def begin(self, first_mark: int, is_the_program: bool) -> None:
        tracker, postponed = self._tracker, self._judge.postponed
        self._gather(first_mark)
        postponed.of_the_run = {each.process.identity for each in tracker.members([self._the_run])}
        if self._keeper:
            # Only we know their lines, and only we can call the redaction hooks.
            described = self._judge.describe(survivors.now(tracker, self._owners))
            self._keeper.send(Known(described, is_reported=False), postponed)
        elif self._run.role is Role.MAIN and not is_the_program:
            self._judge_those_that_nothing_will_stop()
        if self._run.role is Role.WORKER:
            # Now it is the end of the whole run: xdist lets no worker exit before the last one.
            as_exit_begins(self._stop_leaks)
        if self._keeper or self._run.role is Role.MAIN:
            self._watch_the_last_join()

    @property
    def _last_chance(self) -> float:
        return SHARED_SECONDS if self._judge.postponed.shared else self._run.settings.grace

    def _gather(self, first_mark: int) -> None:
        tracker = self._tracker
        if not self._keeper and not self._judge.postponed.shared:
            # A worker without a keeper leaves its shared processes to us.
            self._judge.postponed.shared = [*self._run.report.shared]
            for each in (each for leak in self._run.report.shared for each in leak.processes):
                if (process := tree.look(each.pid)) and process.start == each.start:
                    tracker.pin(process, self._judge.shared)
        # The children of a `Procs` that nobody has closed. An exit handler still may.
        for member in tracker.members(lambda each: each.born > first_mark):
            if (starter := member.claim.owner.starter) and member.is_root and member.process.alive:
                self._judge.postpone(starter, [member], None)

    def _judge_those_that_nothing_will_stop(self) -> None:
        """At once, while `pytest.main()` can still return that."""
        members = survivors.now(self._tracker, self._owners)
        may_end = holders.within_reach_of_exit(holders.handles_of(members))
        forgotten = Owner(Scope.RUN)
        for process, claim, is_root in members:
            # Nothing tells which exit handler may know an orphan's pid.
            has_a_chance = process.pid in may_end or (claim.orphan and spawns.exit_calls)
            if is_root and process.alive and not has_a_chance:
                self._tracker.transfer(process, forgotten, claim.spawn)
        self._judge.judge_postponed([forgotten], self._run.settings.grace)
        self._judge.stop_leaks()

    def _stop_leaks(self) -> None:
        self._run.keeper = None  # it has had the final result, so what follows is late
        self._judge.stop_leaks()
        self._tell()

    def _watch_the_last_join(self) -> None:
        """Python waits at exit for each multiprocessing child that is no daemon, maybe for ever."""
        exiting, about_to_join = thread.allocate_lock(), thread.allocate_lock()

        def watch() -> None:
            exiting.acquire()
            # Before that, it waits for a busy executor. A keeper has its own limit on that.
            if about_to_join.acquire(True, -1 if self._keeper else self._run.settings.exit_timeout):
                time.sleep(self._last_chance)
            blocking = Owner(Scope.RUN)
            for process, claim, _ in self._tracker.members(self._owners):
                if process.pid in multiprocessing.children():
                    self._tracker.transfer(process, blocking, claim.spawn)
            self._run.keeper = None
            self._judge.judge_postponed([blocking], 0, Cause.BLOCKED_EXIT)
            self._tell()  # first: once they are stopped, the interpreter exits without us
            self._judge.stop_leaks()

        def release() -> None:
            with suppress(RuntimeError):  # each copy of multiprocessing calls this
                about_to_join.release()

        if multiprocessing.children():
            exiting.acquire()
            about_to_join.acquire()
            as_exit_begins(exiting.release)
            thread.start_new_thread(watch, ())  # now: none can be started during the exit
            for util in multiprocessing.modules("util"):
                util.Finalize(None, release, exitpriority=0)

    def judge_at_exit(self, sets_exit_code: bool) -> None:
        """Without a keeper, after every exit handler."""
        run, members = self._run, survivors.now(self._tracker, self._owners)
        for handle in holders.handles_of(members).values():  # as the exit is about to
            finalize(holders.with_finalizers(handle), SHARED_SECONDS)
            with suppress(AttributeError, OSError):
                handle.stdin.close()  # type: ignore[attr-defined]
        self._judge.judge_postponed(self._owners, self._last_chance)
        self._judge.stop_leaks()
        self._tell()
        session = private.session_of(run.config)
        if sets_exit_code and session and run.report.exit_code() != session.exitstatus:
            signals.exit_finally_with(run.report.exit_code())

    def _tell(self) -> None:
        run = self._run
        untold, run.untold = run.untold, []
        if untold and self._keeper:
            self._keeper.forward(untold)
        elif untold:
            outputs.publish(run.report, run.files if run.role is Role.MAIN else None, untold)
