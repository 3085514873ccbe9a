"""Forks one trial, under a keeper that stops whatever it leaves."""

from __future__ import annotations

import mmap
import pickle
import tempfile
import traceback
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from signal import Signals

from pytest_procsafe._controls.trial.plugin import TrialPlugin
from pytest_procsafe._controls.trial.trial import TrialEnd, TrialRequest, TrialResult
from pytest_procsafe._core.unpatched import os, time
from pytest_procsafe._files import reaper, root
from pytest_procsafe._keeper.keeper import Keeper, fork_keeper, undisturbed
from pytest_procsafe._scratch.scratch import owned_scratch
from pytest_procsafe._system import signals
from pytest_procsafe._tracking.tracker import shared_tracker


class TrialProcess:
    """The fork server's hold on a running trial. Closing `lifeline` tells its keeper to stop."""

    def __init__(self, trial: TrialRequest, plugin: TrialPlugin, unshared: Sequence[int]) -> None:
        """`unshared` are descriptors of the server's, which no fork may keep open."""
        self._trial = trial
        self._unshared = unshared
        # Shared with the trial: its pid, and its result if it has to end on the spot.
        self._pid, self._early_result = mmap.mmap(-1, 8), mmap.mmap(-1, 2**16)
        with ExitStack() as stack:
            directory = stack.enter_context(owned_scratch())
            # A file, so that neither a large result nor a daemon that inherits it can block anyone.
            self._result = stack.enter_context(tempfile.TemporaryFile(buffering=0))
            self._keeper, self.lifeline, self._answer = self._fork(plugin, directory)
            self._cleanup = stack.pop_all()

    def _fork(self, plugin: TrialPlugin, directory: Path) -> tuple[int, int, int]:
        server = os.getpid()
        try:
            with undisturbed():
                link = fork_keeper(self._keep)
            if link is None:
                self._run(plugin, directory)
        finally:
            if os.getpid() != server:
                signals.exit_now(1)
        assert link
        return link

    def _keep(self, keeper: Keeper) -> bytes:
        self._close_unshared()
        keeper.wait(self._trial.timeout)
        signals.stop(keeper.remaining)
        keeper.remaining()  # reaps the trial, if it was stopped just now
        return b"%d %d" % (keeper.returncode or 0, keeper.timed_out)

    def _close_unshared(self) -> None:
        for descriptor in self._unshared:
            os.close(descriptor)

    def _run(self, plugin: TrialPlugin, directory: Path) -> None:
        self._close_unshared()
        shared_tracker(os.getppid)
        os.setpgid(0, 0)  # a sabotaged pid of 0 means "my group"
        pid, began = os.getpid(), time.monotonic()
        self._pid.write(pid.to_bytes(8))
        try:
            result = plugin.perform(self._trial, directory, self._end_early)
        except BaseException as error:
            cause = "".join(traceback.format_exception_only(error)).strip()
            result = TrialResult(TrialEnd.FAILED, f"crashed with {cause}")
        result.seconds = time.monotonic() - began
        if os.getpid() == pid:  # not a fork that the test let fall through
            self._result.write(pickle.dumps(result))
            signals.exit_now(0)

    def _end_early(self, result: TrialResult) -> None:
        self._early_result.write(pickle.dumps(result))
        signals.exit_now(1)

    def fileno(self) -> int:
        """Readable when it is over."""
        return self._answer

    def kill(self) -> None:
        """Have the keeper end it now. `finish` is still needed."""
        with suppress(BrokenPipeError):
            os.write(self.lifeline, bytes([Signals.SIGKILL, False]))

    def finish(self) -> TrialResult:
        with self._cleanup:
            try:
                returncode, timed_out = map(int, os.read(self._answer, 64).split() or (1, 0))
            finally:
                os.close(self.lifeline)
                os.close(self._answer)
                os.waitpid(self._keeper, 0)
            self._result.seek(0)
            data = b"" if returncode or timed_out else self._result.read()
        if not data:  # it ran no teardown, and what it left is evidence of nothing
            pid = int.from_bytes(self._pid[:])
            reaper.reap_silently(root.location(), lambda owner: owner.pid == pid)
        if self._early_result[0]:  # even if it is a child's, and the test went on
            data = self._early_result[:]
        if data:
            result: TrialResult = pickle.loads(data)
            return result
        if timed_out:
            account = f"hung, and was cut off after {self._trial.timeout:.3g} s"
            return TrialResult(TrialEnd.HUNG, account)
        if -returncode in Signals.__members__.values():
            account = f"crashed: it was killed by {Signals(-returncode).name}"
            return TrialResult(TrialEnd.FAILED, account)
        return TrialResult(TrialEnd.FAILED, f"crashed: its process exited with {returncode}")
