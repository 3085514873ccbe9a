"""The keeper: a subreaper above the process that does the work, which we call the runner.

    front      the launched process; see `front`
    └─ keeper  adopts and reaps orphans; in a session of its own, so no signal to the group hits it
       └─ runner  in the front's group, on its terminal

The runner cannot be its own subreaper: its daemons would linger as zombies, and strangers would
answer its waitpid().
"""

import gc
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, NoReturn

from pytest_procsafe._core.unpatched import os, signal, time
from pytest_procsafe._system import signals, subreaper, tree
from pytest_procsafe._system.process import Process


class Keeper:
    """Reaps whatever ends below it, passes signals on to the runner, and lists what is left."""

    def __init__(self, runner: int, group: int, requests: int) -> None:
        self.runner = runner
        self._group = group
        self._requests = requests
        self.returncode: int | None = None
        self.timed_out = False

    def _reap(self) -> bool:
        """Whether any child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.runner and self.returncode is None:
                    self.returncode = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def wait(self, timeout: float | None) -> None:
        """Until the runner ends, passing on the signals that are asked for."""
        woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        deadline = None if timeout is None else time.monotonic() + timeout
        requests = self._requests
        watched = [woken, requests]
        while self._reap() and self.returncode is None:
            left = None if deadline is None else deadline - time.monotonic()
            if left is not None and left <= 0:
                self.timed_out = True
                return
            ready = tree.readable(watched, left)
            if woken in ready:
                os.read(woken, 4096)
            if requests in ready and not self._serve(os.read(requests, 2)):
                watched.remove(requests)

    def _serve(self, request: bytes) -> bool:
        if not request:  # the front was killed, and so would the runner have been
            signals.signal_child(self.runner, signal.SIGKILL)
            return False
        number, went_to_group = request
        if not went_to_group or os.getpgid(self.runner) != self._group:
            signals.signal_child(self.runner, number)
        return True

    def remaining(self, skip: Callable[[Process], bool] = lambda _: False) -> list[Process]:
        """The live processes below us, less the branches that `skip` picks."""
        previous = None
        while self._reap():
            children = tree.children_reader()
            listed = children(os.getpid())
            found = [
                process
                for root in filter(None, map(tree.look, listed))
                if not skip(root)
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
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    # An inherited "ignore" would make the kernel throw exit statuses away.
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGCHLD, on_child or signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def fork_keeper(keep: Callable[[Keeper], bytes]) -> KeeperLink | None:
    """Fork a keeper, which forks a runner and calls `keep`. In the runner, this returns None.

    To be called `undisturbed`.
    """
    requests, send_request = os.pipe()
    result, send_result = os.pipe()
    if keeper := os.fork():
        os.close(requests)
        os.close(send_result)
        return KeeperLink(keeper, send_request, result)
    os.close(send_request)
    os.close(result)
    subreaper.become_one()
    group = os.getpgrp()
    held, release = os.pipe()
    if runner := os.fork():
        _keep(Keeper(runner, group, requests), release, send_result, keep)
    for descriptor in (requests, send_result, release):
        os.close(descriptor)
    subreaper.die_with_parent()
    os.read(held, 1)  # start nothing while a KILL to the group could still take the keeper
    os.close(held)
    return None


def _keep(keeper: Keeper, release: int, result: int, keep: Callable[[Keeper], bytes]) -> NoReturn:
    try:
        gc.freeze()  # or each collection would copy the heap that we share with the runner
        os.setsid()  # a group of its own is not enough: Ctrl-Z would hang a session leader
        # These went to the group, perhaps before the runner was in it. If not, the two merge.
        for number in signal.sigpending() - {signal.SIGCHLD}:
            signals.signal_child(keeper.runner, number)
        os.close(release)
        answer = keep(keeper)
        with suppress(BrokenPipeError):
            os.write(result, answer)
    except BaseException:
        os.write(2, traceback.format_exc().encode(errors="replace"))
        signals.stop(keeper.remaining)
    finally:
        signals.exit_now(0)
