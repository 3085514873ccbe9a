"""Says, from outside, what the runner and its processes are waiting for."""

from pytest_procsafe._core.redact import escape, printable
from pytest_procsafe._core.unpatched import time
from pytest_procsafe._hangs import stacks, waits
from pytest_procsafe._hangs.explanation import Hang
from pytest_procsafe._hangs.waits import Activity
from pytest_procsafe._keeper import cleanup
from pytest_procsafe._keeper.briefing import Briefing
from pytest_procsafe._keeper.keeper import Keeper
from pytest_procsafe._keeper.messages import STACK_SIGNAL, Exiting, LiveThread
from pytest_procsafe._system import signals, table

_STACK_SECONDS = 0.5
_PHASES = {"pytest_runtest_setup": "The set-up of ", "pytest_runtest_teardown": "The teardown of "}


class Explainer:
    """Joins what the kernel tells with the runner's stacks and what it has told its keeper."""

    def __init__(self, keeper: Keeper, briefing: Briefing) -> None:
        self._keeper = keeper
        self._briefing = briefing

    def waits_for_a_lock(self) -> bool:
        return self._main_wait().activity is Activity.LOCK

    def _main_wait(self) -> waits.Wait:
        return waits.wait_of(self._keeper.runner, self._keeper.runner)

    def _hang(self, names: dict[int, str]) -> Hang:
        described = cleanup.describe_all(self._keeper, self._briefing)
        return Hang(described, names, shows_paths=not self._briefing.has_redact_hook)

    def explain(self, with_stack: bool) -> str:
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

    def explain_exit(self, exiting: Exiting) -> tuple[bool, str]:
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
        dump, deadline = b"", time.monotonic() + _STACK_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.02)
            before, dump = dump, self._briefing.channel.unread()
            if dump == before and dump.strip():
                break
        return stacks.parse(dump.decode("ascii", "replace"))


def _phrase(thread: LiveThread) -> str:
    origin = f", which {thread.test} started," if thread.test else ""
    return printable(f"The thread {thread.name}{origin}")
