"""The process that stands for a child, and how it ended."""

from pytest_procsafe._core.unpatched import os, subprocess
from pytest_procsafe._keeper.channel import Channel
from pytest_procsafe._system import exit_status, tree, waiting
from pytest_procsafe._system.process import Process
from pytest_procsafe._tracking.tracker import Tracker

_REAPING_SECONDS = 0.2  # for a daemon's new parent to wait for it


class Leader:
    """The process that we started, or the daemon that it left."""

    def __init__(
        self,
        tracker: Tracker,
        keeper: Channel | None,
        process: Process,
        popen: "subprocess.Popen[bytes] | None" = None,
    ) -> None:
        self.process = process
        self.returncode: int | None = None  # it stays None if the status was lost
        self._tracker = tracker
        self._keeper = keeper
        self._popen = popen
        self._has_ended = False
        self._pidfd = tree.open_pidfd(process.pid)
        if not popen and (tree.look(process.pid) or process).start != process.start:
            self.close()  # it is a stranger's

    def has_ended(self) -> bool:
        """Reaps it, if it is our child."""
        with self._tracker.lock:
            if not self._has_ended and (self._reap() if self._popen else self._look_at_daemon()):
                self._has_ended = True
                self.close()
        return self._has_ended

    def close(self) -> None:
        if self._pidfd is not None:
            os.close(self._pidfd)
            self._pidfd = None
        if self._popen:  # so that it neither waits nor warns
            self._popen.returncode = self.returncode or 0

    def _reap(self) -> bool:
        """Popen would take a lost exit status for 0."""
        try:
            pid, status = os.waitpid(self.process.pid, os.WNOHANG)
        except ChildProcessError:  # SIGCHLD is ignored, an event loop has reaped it, or we forked
            return self._has_ended_elsewhere()
        if pid:
            self.returncode = os.waitstatus_to_exitcode(status)
        return bool(pid)

    def _look_at_daemon(self) -> bool:
        now = tree.look(self.process.pid)
        if now and now.identity == self.process.identity and now.parent == os.getpid():
            return self._reap()  # this process adopts orphans
        return self._has_ended_elsewhere()

    def _has_ended_elsewhere(self) -> bool:
        if tree.still_alive(self.process):
            return False
        waiting.poll(self._ask_for_status, _REAPING_SECONDS)
        return True

    def _ask_for_status(self) -> bool:
        """Whether there is no use in asking again."""
        now = tree.look(self.process.pid)
        is_reaped = now is None or now.start != self.process.start
        if not is_reaped:
            self.returncode = exit_status.of_zombie(self.process)
        elif self._pidfd is not None:
            self.returncode = exit_status.of_reaped(self._pidfd)
        if self.returncode is None and self._keeper:
            self.returncode = self._keeper.exit_status(self.process)
        return is_reaped or self.returncode is not None
