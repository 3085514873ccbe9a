"""Keeps the run's deadlines from outside the interpreter, and explains why one was missed."""

from pytest_procsafe._core.redact import escape, printable
from pytest_procsafe._core.unpatched import os, signal, time
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._hangs import stacks, waits
from pytest_procsafe._hangs.explanation import Hang
from pytest_procsafe._hangs.waits import Activity
from pytest_procsafe._keeper import cleanup
from pytest_procsafe._keeper.briefing import Briefing
from pytest_procsafe._keeper.enclosure import Enclosure
from pytest_procsafe._keeper.keeper import Keeper
from pytest_procsafe._keeper.messages import STACK_SIGNAL, Exiting, LiveThread
from pytest_procsafe._report.outputs import say
from pytest_procsafe._report.run_report import THE_RUN, Finding
from pytest_procsafe._system import signals, table, tree

_TICK_SECONDS = 0.1
_NAME_THREADS_SECONDS = 2.0
_STACK_SECONDS = 0.5
_PHASES = {"pytest_runtest_setup": "The set-up of ", "pytest_runtest_teardown": "The teardown of "}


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
            channel.set_explanation(timer, self._explain(with_stack=False))

    def _watch_exit(self, exiting: Exiting) -> Finding | None:
        limit = self._briefing.terms.exit_timeout
        if self._exiting_for >= limit:
            headline = f"Python had not exited {limit:g} s after pytest had finished"
            return Finding(THE_RUN, Verdict.FAIL, f"{headline}\n\n{self._explain_exit(exiting)[1]}")
        is_due = self._exiting_for >= _NAME_THREADS_SECONDS and not self._has_looked_at_exit
        # Our signal would cut short any other wait, such as that of a handler in C.
        if is_due and self._main_wait().activity is Activity.LOCK:
            self._has_looked_at_exit = True
            is_for_a_thread, text = self._explain_exit(exiting)
            if is_for_a_thread:
                self._stuck_threads = text
                say(f"\nprocsafe: Python cannot exit yet, and has {limit:g} s in all\n\n{text}")
        return None

    def _main_wait(self) -> waits.Wait:
        return waits.wait_of(self._keeper.runner, self._keeper.runner)

    def _hang(self, names: dict[int, str]) -> Hang:
        described = cleanup.describe_all(self._keeper, self._briefing)
        return Hang(described, names, shows_paths=not self._briefing.has_redact_hook)

    def is_idle(self) -> bool:
        """Whether an xdist worker only waits for its controller."""
        is_between_tests = not (self._briefing.channel.running() or self._briefing.exiting)
        return is_between_tests and self._main_wait().activity is Activity.LOCK

    def _finding(self, verdict: Verdict, headline: str) -> Finding:
        # xdist's controller only waits for its workers, whose keepers speak for them.
        details = "" if self._briefing.workers else f"\n\n{self._explain(with_stack=True)}"
        return Finding(THE_RUN, verdict, headline + details)

    def _explain(self, with_stack: bool) -> str:
        briefing, runner = self._briefing, self._keeper.runner
        if briefing.progress is None:
            hang = self._hang({})
            return "\n\n".join([*hang.others(), hang.tree()])
        test = escape(briefing.channel.running() or "pytest")
        wait = self._main_wait()  # at once: pytest-timeout's signal or ours will interrupt it
        hang = self._hang({runner: test})
        main, others = hang.sentence(test, runner, wait), hang.others()
        if wait.activity is Activity.LOCK:
            others[:0] = hang.stuck_threads(runner)
        stack = next(reversed(self._stacks().values()), []) if with_stack else []
        if phase := next(
            (_PHASES[each.function] for each in stack if each.function in _PHASES), ""
        ):
            main = phase + main
        parts = [main, *others, stacks.render(stack, *self._how_to_show), hang.tree()]
        return "\n\n".join(filter(None, parts))

    def _explain_exit(self, exiting: Exiting) -> tuple[bool, str]:
        """With whether it is a thread that Python waits for."""
        runner = self._keeper.runner
        hang = self._hang({runner: "pytest"})
        threads = {
            each: hang.sentence(_phrase(each), runner, waits.wait_of(runner, each.native_id))
            for each in exiting.threads
        }
        main, others = hang.sentence("Python's exit", runner, self._main_wait()), hang.others()
        dumped = self._stacks()
        of_main = next(reversed(dumped.values()), [])
        joins = bool(of_main) and of_main[0].file.endswith("/threading.py")
        alive = [each for each in threads if each.ident in dumped] if joins else []
        # Python waits for no daemon thread, but multiprocessing does for its own.
        feeders = [each for each in alive if each.name == "QueueFeederThread"]
        awaited = [each for each in alive if not each.is_daemon] or feeders
        stuck = [(threads[each], dumped[each.ident]) for each in awaited[:5]] or [(main, of_main)]
        parts = [
            part
            for text, stack in stuck
            for part in (text, stacks.render(stack, *self._how_to_show))
        ]
        return bool(awaited), "\n\n".join(filter(None, [*parts, *others, hang.tree()]))

    @property
    def _how_to_show(self) -> tuple[str, bool]:
        """A suite's hook may know secrets in its source, and we cannot call it."""
        return self._briefing.terms.root, not self._briefing.has_redact_hook

    def _stacks(self) -> dict[int, list[stacks.Frame]]:
        """The main thread's comes last."""
        self._briefing.catch_up()
        if not table.catches(self._keeper.runner, STACK_SIGNAL):
            return {}
        signals.signal_child(self._keeper.runner, STACK_SIGNAL)
        dump, deadline = "", time.monotonic() + _STACK_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.02)
            before, dump = dump, self._briefing.channel.unread()
            if dump == before and dump.strip():
                break
        return stacks.parse(dump)


def _phrase(thread: LiveThread) -> str:
    origin = f", which {thread.test} started," if thread.test else ""
    return printable(f"The thread {thread.name}{origin}")
