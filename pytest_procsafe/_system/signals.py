"""The one module that sends signals. It takes identities, never names or patterns."""

import errno
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from pytest_procsafe._core.unpatched import os, resource, signal, time
from pytest_procsafe._system import libc, multiprocessing, shells, table, tree, waiting
from pytest_procsafe._system.process import Identity, Process

HANDLER_SECONDS = 5.0  # for one that handles TERM to finish
_TERM_SECONDS = 0.2  # for any other
# How long one that was sent KILL may take, say to unmap much memory, before we give it up.
KILL_SECONDS = 2.0
_LONGEST_CHASE_SECONDS = 10.0


def send(process: Process, *numbers: int) -> bool:
    """Signal this very process, if it still lives. False if we are not allowed to."""
    return _send(process, numbers, _untouchable())


def _untouchable() -> set[int]:
    return {os.getpid(), *tree.ancestors()}


def _send(process: Process, numbers: tuple[int, ...], untouchable: set[int]) -> bool:
    if type(process) is not Process or type(process.pid) is not int:
        raise TypeError(f"refusing to signal {process!r}: it is no verified process")
    if process.pid <= 1 or process.pid in untouchable:
        raise ValueError(f"refusing to signal pid {process.pid}: it cannot be a process of ours")
    # Opened before the check, so that the process which we check is the one that we signal.
    pidfd = tree.open_pidfd(process.pid)
    try:
        if tree.still_alive(process):
            for number in numbers:
                if pidfd is None or not _sent_by_pidfd(pidfd, number):
                    os.kill(process.pid, number)
    except ProcessLookupError:
        pass
    except PermissionError:
        return False
    finally:
        if pidfd is not None:
            os.close(pidfd)
    return True


def _sent_by_pidfd(pidfd: int, number: int) -> bool:
    try:
        signal.pidfd_send_signal(pidfd, number)
    except AttributeError:
        return False
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOSYS):  # what seccomp filters answer
            raise
        return False
    return True


def ask_to_stop(leader: Process, number: int) -> list[Process]:
    """Returns those to wait for."""
    asked = shells.whom_to_ask(shells.with_what_it_runs(leader), number)
    return [each for each in asked if send(each, number, signal.SIGCONT)]


def stop(
    find: Callable[[], list[Process]],
    seconds: float = HANDLER_SECONDS,
    is_hurried: Callable[[], bool] = lambda: False,
) -> list[Process]:
    """Stop what `find` gives, parents first, until it gives nothing. Returns what would not stop.

    A process that handles TERM has `seconds` to finish, and so has all that is below it.
    """
    found = find()
    if not found:
        return []
    stopping = _Stopping(find, found)
    try:
        stopping.ask(seconds, is_hurried)
    except KeyboardInterrupt:
        stopping.kill(spare_trackers=False)
        raise
    if stopping.trackers:
        stopping.kill(spare_trackers=True)
        waiting.wait_until_none(lambda: [] if is_hurried() else stopping.left(), HANDLER_SECONDS)
    stopping.kill(spare_trackers=False)
    return find() if stopping.found or stopping.refused else []


class _Stopping:
    """The state of one `stop`."""

    def __init__(self, find: Callable[[], list[Process]], found: list[Process]) -> None:
        self.found = found
        self.refused: set[Identity] = set()
        self._find = find
        self._untouchable = _untouchable()
        self._listening = {
            each.identity for each in found if not table.ignores(each.pid, signal.SIGTERM)
        }
        # They end by themselves when the others have, and must, or shared memory stays behind.
        self.trackers = {
            each.identity for each in found if multiprocessing.is_resource_tracker(each.pid)
        }

    def left(self) -> list[Process]:
        self.found = [each for each in self._find() if each.identity not in self.refused]
        return self.found

    def _others(self, processes: list[Process]) -> list[Process]:
        return [each for each in processes if each.identity not in self.trackers]

    def _signal(self, processes: list[Process], *numbers: int) -> list[Process]:
        for process in processes:
            if not _send(process, numbers, self._untouchable):
                self.refused.add(process.identity)
        return [process for process in processes if process.identity not in self.refused]

    def ask(self, seconds: float, is_hurried: Callable[[], bool]) -> None:
        began = time.monotonic()
        # CONT, or a stopped process would never see the TERM.
        self._signal(self._others(self.found), signal.SIGTERM, signal.SIGCONT)

        def finishing() -> list[Process]:
            left = self._others(self.left())
            if time.monotonic() - began < _TERM_SECONDS:
                return left
            busy: dict[int, Process] = {}
            for each in left:
                if each.identity in self._listening or each.parent in busy:
                    busy[each.pid] = each
            self._signal([each for each in left if each.pid not in busy], signal.SIGKILL)
            return [] if is_hurried() else [*busy.values()]

        waiting.wait_until_none(finishing, max(seconds, _TERM_SECONDS))

    def kill(self, spare_trackers: bool) -> None:
        deadline = time.monotonic() + _LONGEST_CHASE_SECONDS
        while doomed := self._others(self.found) if spare_trackers else self.found:
            killed = self._signal(doomed, signal.SIGKILL)
            if not waiting.wait_gone(killed, KILL_SECONDS):
                self.refused.update(each.identity for each in killed if tree.still_alive(each))
            if not self.left() or time.monotonic() > deadline:
                return


def signal_child(pid: int, number: int) -> None:
    """Signal a child that the caller has not reaped, whose pid therefore is still its own."""
    with suppress(ChildProcessError, PermissionError):
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # raises for any other
        os.kill(pid, number)


def exit_as(returncode: int) -> NoReturn:
    """End this process with an exit status, or by the signal that a negative one names."""
    if returncode < 0:
        number = -returncode
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the real core has been dumped already
        with suppress(OSError):  # KILL has no handler to reset
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        os.kill(os.getpid(), number)
        returncode = 128 + number  # only pid 1 gets here: it cannot kill itself
    exit_now(returncode)


def exit_finally_with(status: int) -> None:
    """Once the interpreter is exiting, Python has no way to set a status and still finish."""
    try:
        c = libc.library()
        c.__cxa_atexit(c._exit, status, None)
    except (ImportError, AttributeError):
        sys.stdout.flush()
        exit_now(status)


def exit_now(status: int) -> NoReturn:
    import posix  # coverage patches os._exit, and would save its data from each of our forks

    posix._exit(status)
