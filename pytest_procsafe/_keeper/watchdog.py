"""Keeps the run's deadlines from outside the interpreter."""

from functools import cached_property
from typing import TYPE_CHECKING

from pytest_procsafe._core.unpatched import os, signal, time
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._keeper.briefing import Briefing
from pytest_procsafe._keeper.enclosure import Enclosure
from pytest_procsafe._keeper.keeper import Keeper
from pytest_procsafe._keeper.messages import Exiting
from pytest_procsafe._report.outputs import say
from pytest_procsafe._report.run_report import THE_RUN, Finding
from pytest_procsafe._system import tree

if TYPE_CHECKING:
    from pytest_procsafe._keeper.explainer import Explainer

_TICK_SECONDS = 0.1
_NAME_THREADS_SECONDS = 2.0


class Watchdog:
    """Waits for the runner. If it gives up, that still lives."""

    def __init__(self, keeper: Keeper, briefing: Briefing, enclosure: Enclosure | None) -> None:
        self._keeper = keeper
        self._enclosure = enclosure
        self._briefing = briefing
        self._spent = 0.0
        self._exiting_for = 0.0
        self._explained_timer = 0.0
        self._has_looked_at_exit = False
        self._stuck_threads = ""

    @cached_property
    def _explainer(self) -> "Explainer":
        from pytest_procsafe._keeper.explainer import Explainer

        return Explainer(self._keeper, self._briefing)

    def wait(self, is_worker: bool) -> Finding | None:
        briefing = self._briefing
        while self._tick():
            briefing.catch_up()
            self._explain_before_pytest_timeout()
            if briefing.exiting and (finding := self._watch_exit(briefing.exiting)):
                return finding
            limit = briefing.terms.timeout
            # A worker's keeper is told by the controller's, once that has ended the controller.
            is_told = signal.SIGALRM in signal.sigpending()
            if is_told if is_worker else limit and self._spent >= limit:
                who = "pytest" if briefing.progress else "the command"
                who = "an xdist worker" if is_worker else who
                return self._finding(Verdict.COULD_NOT_GRADE, f"{who} timed out after {limit:g} s")
        if self._stuck_threads and (self._keeper.returncode or 0) < 0:  # xdist has lost patience
            return Finding(THE_RUN, Verdict.FAIL, f"Python did not exit\n\n{self._stuck_threads}")
        return None

    def _tick(self) -> bool:
        """Whether the runner still lives."""
        began = time.monotonic()
        timer, limit = self._briefing.channel.timer(), self._briefing.terms.timeout
        due = [timer - _TICK_SECONDS - began, (limit or 0) - self._spent]
        self._keeper.wait(min([_TICK_SECONDS, *(each for each in due if each > 0)]))
        is_paused = (limit or self._briefing.exiting) and self._is_front_stopped()
        # Time at a debugger's prompt, or after Ctrl-Z, is the user's.
        if not self._briefing.is_debugged and not is_paused:
            self._spent += time.monotonic() - began
            if self._briefing.exiting:
                self._exiting_for += time.monotonic() - began
        return self._keeper.timed_out

    def _is_front_stopped(self) -> bool:
        """Not the runner: a test that stops itself hangs."""
        if self._enclosure:
            return self._enclosure.is_front_stopped()
        front = tree.look(os.getppid())
        return front is not None and front.state == "stopped"

    def _explain_before_pytest_timeout(self) -> None:
        """Its signal would take the test out of the very wait that we want to see."""
        channel = self._briefing.channel
        timer = channel.timer()
        if timer not in (0, self._explained_timer) and time.monotonic() >= timer - _TICK_SECONDS:
            self._explained_timer = timer
            channel.set_explanation(timer, self._explainer.explain(with_stack=False))

    def _watch_exit(self, exiting: Exiting) -> Finding | None:
        limit = self._briefing.terms.exit_timeout
        if self._exiting_for >= limit:
            headline = f"Python had not exited {limit:g} s after pytest had finished"
            return Finding(
                THE_RUN, Verdict.FAIL, f"{headline}\n\n{self._explainer.explain_exit(exiting)[1]}"
            )
        is_due = self._exiting_for >= _NAME_THREADS_SECONDS and not self._has_looked_at_exit
        # Our signal would cut short any other wait, such as that of a handler in C.
        if is_due and self._explainer.waits_for_a_lock():
            self._has_looked_at_exit = True
            is_for_a_thread, text = self._explainer.explain_exit(exiting)
            if is_for_a_thread:
                self._stuck_threads = text
                say(f"\nprocsafe: Python cannot exit yet, and has {limit:g} s in all\n\n{text}")
        return None

    def is_idle(self) -> bool:
        """Whether an xdist worker only waits for its controller."""
        is_between_tests = not (self._briefing.channel.running() or self._briefing.exiting)
        return is_between_tests and self._explainer.waits_for_a_lock()

    def _finding(self, verdict: Verdict, headline: str) -> Finding:
        # xdist's controller only waits for its workers, whose keepers speak for them.
        details = (
            "" if self._briefing.workers else f"\n\n{self._explainer.explain(with_stack=True)}"
        )
        return Finding(THE_RUN, verdict, headline + details)
