"""The keeper: a subreaper above the process that does the work, which we call the runner.

    front      the launched process; see `front`
    └─ keeper  adopts and reaps orphans; in a session of its own, so no signal to the group hits it
       └─ runner  in the front's group, on its terminal

The runner cannot be its own subreaper: its daemons would linger as zombies, and strangers would
answer its waitpid().
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from pytest_procsafe._core.unpatched import os, signal, time
from pytest_procsafe._keeper import channel as board
from pytest_procsafe._keeper import front
from pytest_procsafe._system import signals, subreaper, tree
from pytest_procsafe._system.process import Process


class Keeper:
    """To be made in the keeper's process, with every signal blocked."""

    def __init__(self, runner: int, group: int) -> None:
        self.runner = runner
        self._group = group
        self.returncode: int | None = None

    def _reap(self) -> bool:
        """Whether any child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.runner and self.returncode is None:
                    self.returncode = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def wait(self, requests: int, timeout: float | None) -> bool:
        """Until the runner ends, passing on the signals that are asked for. False on timeout."""
        woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        deadline = None if timeout is None else time.monotonic() + timeout
        watched = [woken, requests]
        while self._reap() and self.returncode is None:
            left = None if deadline is None else deadline - time.monotonic()
            if left is not None and left <= 0:
                return False
            ready = tree.readable(watched, left)
            if woken in ready:
                os.read(woken, 4096)
            if requests in ready and not self._serve(os.read(requests, 2)):
                watched.remove(requests)
        return True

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


def fork_runner(requests: int, result: int, keep: Callable[[Keeper], bytes]) -> None:
    """Turn this process into a keeper, and return in its runner. Every signal must be blocked.

    The keeper writes what `keep` returns to `result`, and exits.
    """
    subreaper.become_one()
    group = os.getpgrp()
    held, release = os.pipe()
    if runner := os.fork():
        _keep(Keeper(runner, group), release, result, keep)
    for descriptor in (requests, result, release):
        os.close(descriptor)
    subreaper.die_with_parent()
    os.read(held, 1)  # start nothing while a KILL to the group could still take the keeper
    os.close(held)


def _keep(keeper: Keeper, release: int, result: int, keep: Callable[[Keeper], bytes]) -> NoReturn:
    try:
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


def go_under_keeper(
    timeout: float | None = None,
    upper: board.Board | None = None,
    before_exit: Callable[[], None] = lambda: None,
) -> board.Board:
    """Split into front, keeper and runner, and return in the runner.

    When the runner has ended or time is up, the keeper sees to the `aftermath`. The front then
    calls `before_exit`, and exits. `upper` is for an xdist worker: its controller's board.
    """
    for stream in (sys.stdout, sys.stderr):
        if stream:
            stream.flush()
    notes = board.Board.create()
    requests, send_request = os.pipe()
    result, send_result = os.pipe()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    # An inherited "ignore" would make the kernel throw exit statuses away.
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if keeper := os.fork():
        os.close(requests)
        os.close(send_result)
        front.stand_in(keeper, send_request, result, before_exit)
    os.close(send_request)
    os.close(result)
    notes.belongs_to_this_process()

    def keep(keeper: Keeper) -> bytes:
        from pytest_procsafe._keeper import (
            cleanup as aftermath,  # now, so the runner need not wait for it
        )

        timed_out = not keeper.wait(requests, timeout)
        return b"%d" % aftermath.conclude(keeper, notes, timed_out, upper)

    fork_runner(requests, send_result, keep)
    board.inherited = notes
    signal.signal(signal.SIGCHLD, on_child or signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return notes
