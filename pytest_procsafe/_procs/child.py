"""A child that runs beside the test: a server, an orphan or a bystander."""

from __future__ import annotations

from typing import NoReturn

from pytest_procsafe._core.unpatched import signal, time
from pytest_procsafe._core.verdict import could_not_grade
from pytest_procsafe._procs import readiness
from pytest_procsafe._procs.starting import Started
from pytest_procsafe._report import leak_text
from pytest_procsafe._system import signals, tree, waiting
from pytest_procsafe._system.process import Identity, Process

# Output and exit wake us. Ports, files and callables give no sign, so they are asked this often.
_ASK_SECONDS = (0.001, 0.05)


class Child:
    def __init__(self, started: Started, stop_signal: int, stop_timeout: float) -> None:
        self._started = started
        self._leader = started.leader
        self._stop_signal = stop_signal
        self._stop_timeout = stop_timeout
        self._is_daemon = False
        self._may_fork_again = False
        self._stopped = False
        started.outputs[0].follow()

    def __repr__(self) -> str:
        return f"<Child {self._leader.pid}: {self._started.transcript.command()}>"

    @property
    def pid(self) -> int:
        """With `daemonizes=True`, the daemon's."""
        return self._find_leader().pid

    @property
    def identity(self) -> Identity:
        return self._find_leader().identity

    @property
    def output(self) -> str:
        """Its stdout and stderr so far, as one text."""
        return self._started.outputs[0].text()

    def require_alive(self) -> None:
        """Could-not-grade, with its output, if it has ended."""
        __tracebackhide__ = True
        if not tree.still_alive(self._find_leader()):
            self._give_up("was stopped" if self._stopped else self._how_it_ended())

    def wait(self, timeout: float = 120) -> int:
        """Its return code (for a daemon, the launcher's). A timeout stops the whole tree."""
        __tracebackhide__ = True
        deadline = time.monotonic() + timeout
        while tree.still_alive(leader := self._find_leader()):
            if not waiting.wait_gone([leader], deadline - time.monotonic()):
                self.stop()
                self._give_up(f"was still running after {timeout:g} s")
        self._started.has_ended()
        if self._started.returncode is None:
            self._give_up(leak_text.ending(None))
        return self._started.returncode

    def stop(self) -> int | None:
        """Stop it, then all that is left of its tree. Returns its return code, if known."""
        __tracebackhide__ = True
        if not self._stopped:
            leader = self._find_leader()
            self._stopped = True
            try:
                self._started.record_tree()
                if signals.send(leader, self._stop_signal, signal.SIGCONT):
                    waiting.wait_gone([leader], self._stop_timeout)
                    self._started.has_ended()
            finally:
                self._started.stop_tree()
        return self._started.returncode

    def _find_leader(self) -> Process:
        if self._may_fork_again and not self._stopped and not tree.still_alive(self._leader):
            self._leader = self._oldest_root() or self._leader
        return self._leader

    def _oldest_root(self) -> Process | None:
        roots = [member.process for member in self._started.members() if member.is_root]
        return min(roots, key=lambda root: (root.start, root.pid), default=None)

    def _how_it_ended(self) -> str:
        if self._is_daemon:
            return "has ended"
        self._started.has_ended()
        return leak_text.ending(self._started.returncode)

    def _give_up(self, what_happened: str) -> NoReturn:
        __tracebackhide__ = True
        transcript = self._started.transcript
        could_not_grade(f"{transcript.command()} {what_happened}\n{transcript.tail()}")

    def _await_ready(self, checks: list[readiness.Check], daemonizes: bool, timeout: float) -> None:
        __tracebackhide__ = True
        began = time.monotonic()
        changed = self._started.outputs[0].changed
        waiting_for = list(checks)
        while True:
            changed.clear()
            # Before the checks, so that they see all that it did before it ended.
            ended = self._ending(daemonizes)
            missing = {check: why for check in waiting_for if (why := check(self._started))}
            waiting_for = list(missing)
            reasons = list(missing.values())
            if daemonizes and (ended or not self._started.ended):
                reasons = reasons or ["its launcher has not left a daemon"]
            if not reasons:
                break
            waited = time.monotonic() - began
            if ended or waited >= timeout:
                self.stop()
                fate = (
                    f"{ended} before it was ready" if ended else f"was not ready in {timeout:g} s"
                )
                self._give_up(f"{fate}: {'; '.join(reasons)}")
            changed.wait(min(max(waited / 50, _ASK_SECONDS[0]), _ASK_SECONDS[1]))
        if daemonizes:
            listeners = (check.listener for check in checks if isinstance(check, readiness.Port))
            self._leader = next(listeners, None) or self._oldest_root() or self._leader
            self._is_daemon = True
            self._may_fork_again = not checks  # we may have caught it between its two forks

    def _ending(self, daemonizes: bool) -> str | None:
        started = self._started
        if not started.has_ended() or (daemonizes and not started.returncode and started.members()):
            return None
        return leak_text.ending(started.returncode)
