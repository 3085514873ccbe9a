"""The keeper: a subreaper above the process that does the work, which we call the runner.

    front      the launched process; see `front`
    └─ keeper  adopts and reaps orphans; in a session of its own, so no signal to the group hits it
       └─ runner  in the front's group, on its terminal

The runner cannot be its own subreaper: its daemons would linger as zombies, and strangers would
answer its waitpid().
"""

import _signal  # type: ignore[import-not-found]
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, NoReturn

from pytest_procsafe._core.unpatched import os, signal, time
from pytest_procsafe._keeper.channel import Channel
from pytest_procsafe._system import signals, subreaper, tree
from pytest_procsafe._system.process import Process

_LONGEST_CAUSE = 2048  # which any pipe can hold


class Keeper:
    """Reaps whatever ends below it, passes signals on to the runner, and lists what is left."""

    def __init__(self, runner: int, group: int, requests: int | None) -> None:
        self.runner = runner
        self.returncode: int | None = None
        self.timed_out = False
        self.channel: Channel | None = None  # where to note how each orphan ended
        self.strangers: Callable[[Process], bool] = lambda _: False
        self._group = group
        self._requests = [] if requests is None else [requests]
        self._interrupts = 0
        self._woken: int | None = None

    def _reap(self) -> bool:
        """Whether any child is left."""
        try:
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                returncode = ended.si_status * (1 if ended.si_code == os.CLD_EXITED else -1)
                if ended.si_pid == self.runner and self.returncode is None:
                    self.returncode = returncode
                elif self.channel and (orphan := tree.look(ended.si_pid)):
                    self.channel.note_exit(orphan, returncode)
                os.waitpid(ended.si_pid, 0)
        except ChildProcessError:
            return False
        return True

    def wait(self, timeout: float | None) -> None:
        """Until the runner ends, passing on the signals that are asked for."""
        if self._woken is None:
            self._woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
            signal.signal(signal.SIGCHLD, lambda *_: None)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        deadline = None if timeout is None else time.monotonic() + timeout
        self.timed_out = False
        while self._reap() and self.returncode is None:
            left = None if deadline is None else deadline - time.monotonic()
            if left is not None and left <= 0:
                self.timed_out = True
                return
            if self._woken in tree.readable([self._woken, *self._requests], left):
                os.read(self._woken, 4096)
            self._serve()

    def _serve(self) -> None:
        while self._requests and tree.readable(self._requests, 0):
            if not (request := os.read(self._requests[0], 2)):
                self._requests.clear()  # the front was killed, and so would the runner have been
            number, went_to_group = request or (signal.SIGKILL, False)
            is_running = self.returncode is None
            if number == signal.SIGINT:
                self._interrupts += 1 if is_running else 2
            if is_running and (not went_to_group or os.getpgid(self.runner) != self._group):
                signals.signal_child(self.runner, number)

    def is_hurried(self) -> bool:
        """By a second Ctrl-C, or by one that came when only our cleaning up was left."""
        self._serve()
        return self._interrupts > 1

    def remaining(self, skip: Callable[[Process], bool] = lambda _: False) -> list[Process]:
        """The live processes below us, less the branches that `skip` picks."""
        previous = None
        while self._reap():
            children = tree.children_reader()
            listed = children(os.getpid())
            found = [
                process
                for root in filter(None, map(tree.look, listed))
                if not skip(root) and not self.strangers(root)
                for process in tree.walk(root, children, skip)
                if process.alive
            ]
            # A child that has just died may have left one which the listing came too early for.
            if found or listed == previous:
                return found
            previous = listed
        return []


class KeeperLink(NamedTuple):
    """A keeper, as its parent sees it."""

    pid: int
    requests: int  # takes a signal's number and whether it went to the group; closing it kills
    result: int  # gives what `keep` returned


@contextmanager
def undisturbed() -> Iterator[None]:
    """With every signal blocked, as a keeper needs from its first moment."""
    # `signal` would make an enum of every number, which each trial would have to wait for.
    mask = _signal.pthread_sigmask(signal.SIG_BLOCK, _signal.valid_signals())
    # An inherited "ignore" would make the kernel throw exit statuses away.
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGCHLD, on_child or signal.SIG_DFL)
        _signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def fork_keeper(
    keep: Callable[[Keeper], bytes], settle_in: Callable[[], None] = lambda: None
) -> KeeperLink | None:
    """Fork a keeper, which forks a runner and calls `keep`. In the runner, this returns None.

    To be called `undisturbed`. The keeper calls `settle_in` before all else. An error from that,
    or from either fork, is raised in the caller as an OSError.
    """
    requests, send_request = os.pipe()
    result, send_result = os.pipe()
    try:
        keeper = os.fork()
    except OSError:
        _close(requests, send_request, result, send_result)
        raise
    if keeper:
        _close(requests, send_result)
        if error := int.from_bytes(os.read(result, 1)):
            os.waitpid(keeper, 0)
            cause = os.fsdecode(os.read(result, _LONGEST_CAUSE))
            _close(send_request, result)
            raise OSError(error, cause)
        return KeeperLink(keeper, send_request, result)
    try:
        _close(send_request, result)
        settle_in()
        subreaper.become_one()
        group = os.getpgrp()
        held, release = os.pipe()
        runner = os.fork()
    except BaseException as error:
        _give_up(send_result, error)
    if runner:
        _keep(Keeper(runner, group, requests), release, send_result, keep)
    _close(requests, send_result, release)
    os.read(held, 1)  # start nothing while a KILL to the group could still take the keeper
    os.close(held)
    return None


def _give_up(result: int, error: BaseException) -> NoReturn:
    try:
        number, cause = 1, repr(error)
        if isinstance(error, OSError) and error.errno:
            number = error.errno
            cause = f"{error.filename}: {error.strerror}" if error.filename else f"{error.strerror}"
        os.write(result, bytes([number]) + os.fsencode(cause)[:_LONGEST_CAUSE])
    finally:
        signals.exit_now(1)


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def _keep(keeper: Keeper, release: int, result: int, keep: Callable[[Keeper], bytes]) -> NoReturn:
    try:
        gc.freeze()  # or each collection would copy the heap that we share with the runner
        os.setsid()  # a group of its own is not enough: Ctrl-Z would hang a session leader
        # So that whoever kills pytest, Python or procsafe by name leaves us to clean up.
        subreaper.rename("keeper", f"keeper of pid {keeper.runner}")
        # These went to the group, perhaps before the runner was in it. If not, the two merge.
        for number in signal.sigpending() - {signal.SIGCHLD}:
            signals.signal_child(keeper.runner, number)
        os.close(release)
        with suppress(BrokenPipeError):
            os.write(result, b"\0")  # no error
        answer = keep(keeper)
        with suppress(BrokenPipeError):
            os.write(result, answer)
    except BaseException:
        import traceback

        os.write(2, traceback.format_exc().encode(errors="replace"))
        signals.stop(keeper.remaining)
    finally:
        signals.exit_now(0)
