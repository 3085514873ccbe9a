"""The one module that sends signals. It takes identities, never names or patterns."""

import errno
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from pytest_procsafe._core.unpatched import os, resource, signal, time
from pytest_procsafe._system import tree, waiting
from pytest_procsafe._system.process import Identity, Process

TERM_SECONDS = 0.2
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


def stop(find: Callable[[], list[Process]]) -> list[Process]:
    """Stop what `find` gives until it gives nothing. Returns what we could not stop."""
    found = find()
    if not found:
        return []
    untouchable = _untouchable()
    refused: set[Identity] = set()

    def signal_all(processes: list[Process], *numbers: int) -> list[Process]:
        for process in processes:
            if process.identity not in refused and not _send(process, numbers, untouchable):
                refused.add(process.identity)
        return [process for process in processes if process.identity not in refused]

    # CONT, or a stopped process would never see the TERM.
    signal_all(found, signal.SIGTERM, signal.SIGCONT)
    found = waiting.wait_until_none(
        lambda: [process for process in find() if process.identity not in refused], TERM_SECONDS
    )
    deadline = time.monotonic() + _LONGEST_CHASE_SECONDS
    while found and time.monotonic() < deadline:
        killed = signal_all(found, signal.SIGKILL)
        if not waiting.wait_gone(killed, KILL_SECONDS):
            refused.update(process.identity for process in killed if tree.still_alive(process))
        found = [process for process in find() if process.identity not in refused]
    return find() if found or refused else []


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


def exit_now(status: int) -> NoReturn:
    import posix  # coverage patches os._exit, and would save its data from each of our forks

    posix._exit(status)
