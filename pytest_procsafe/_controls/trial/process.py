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
from typing import NoReturn

from pytest_procsafe._controls.trial.effects import Effect, EffectLog
from pytest_procsafe._controls.trial.plugin import TrialPlugin
from pytest_procsafe._controls.trial.sandbox import memory
from pytest_procsafe._controls.trial.sandbox.sandbox import Sandbox
from pytest_procsafe._controls.trial.trial import (
    Confinement,
    TrialEnd,
    TrialProgress,
    TrialRequest,
    TrialResult,
)
from pytest_procsafe._core.unpatched import os, time
from pytest_procsafe._files import reaper, root
from pytest_procsafe._keeper.keeper import Keeper, fork_keeper, undisturbed
from pytest_procsafe._scratch.scratch import owned_scratch
from pytest_procsafe._system import signals
from pytest_procsafe._tracking.tracker import shared_tracker


class TrialProcess:
    """The fork server's hold on a running trial. Closing `lifeline` tells its keeper to stop."""

    def __init__(
        self, trial: TrialRequest, plugin: TrialPlugin, sandbox: Sandbox, unshared: Sequence[int]
    ) -> None:
        """`unshared` are descriptors of the server's, which no fork may keep open."""
        self._trial = trial
        self._sandbox = sandbox
        self._confinement = sandbox.confinement_of(trial)
        self._unshared = unshared
        self._effects = EffectLog()
        self._took_too_much = False
        # Shared with the trial: its pid, its result if it has to end on the spot, and its progress.
        self._pid, self._early_result = mmap.mmap(-1, 8), mmap.mmap(-1, 2**16)
        self._progress = mmap.mmap(-1, 2**16)
        with ExitStack() as stack:
            has_its_own = self._confinement is Confinement.NAMESPACES
            directory = None if has_its_own else stack.enter_context(owned_scratch())
            # A file, so that neither a large result nor a daemon that inherits it can block anyone.
            self._result = stack.enter_context(tempfile.TemporaryFile(buffering=0))
            self._keeper, self.lifeline, self._answer = self._fork(plugin, directory)
            self._cleanup = stack.pop_all()

    def _fork(self, plugin: TrialPlugin, directory: Path | None) -> tuple[int, int, int]:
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

    def _run(self, plugin: TrialPlugin, directory: Path | None) -> None:
        self._close_unshared()
        self._pid.write(os.getpid().to_bytes(8))
        try:
            kept = [self._result.fileno()]
            site = self._sandbox.enter(self._trial, directory, self._effects.note, kept)
        except (OSError, RuntimeError) as error:
            self._end_early(TrialResult(TrialEnd.NOT_RUN, f"its sandbox failed: {error}"))
        shared_tracker(os.getppid)
        os.setpgid(0, 0)  # a sabotaged pid of 0 means "my group"
        pid, began = os.getpid(), time.monotonic()
        try:
            result = plugin.perform(self._trial, site, self._on_effect, self._on_progress)
        except BaseException as error:
            cause = "".join(traceback.format_exception_only(error)).strip()
            result = TrialResult(TrialEnd.FAILED, f"crashed with {cause}")
        result.seconds = time.monotonic() - began
        if os.getpid() == pid:  # not a fork that the test let fall through
            self._sandbox.leave(site, self._effects.note)
            self._result.write(pickle.dumps(result))
            signals.exit_now(0)

    def _on_effect(self, effect: Effect) -> None:
        allowed = self._trial.allowed_effects
        if allowed is not None and effect.kind not in allowed:
            self._end_early(TrialResult(TrialEnd.CONFINED, str(effect)))
        self._effects.note(effect)

    def _on_progress(self, progress: TrialProgress) -> None:
        data = pickle.dumps(progress)[: len(self._progress)]
        self._progress[: len(data)] = data

    def _hung_at(self) -> TrialProgress | None:
        with suppress(Exception):  # nothing was written, or only a part
            progress: TrialProgress = pickle.loads(self._progress[:])
            return progress
        return None

    def _end_early(self, result: TrialResult) -> NoReturn:
        self._early_result.write(pickle.dumps(result))
        signals.exit_now(1)

    def fileno(self) -> int:
        """Readable when it is over."""
        return self._answer

    def kill(self) -> None:
        """Have the keeper end it now. `finish` is still needed."""
        with suppress(BrokenPipeError):
            os.write(self.lifeline, bytes([Signals.SIGKILL, False]))

    def check_memory(self) -> None:
        is_bounded = self._trial.is_for_search or self._confinement is not Confinement.NONE
        if is_bounded and memory.is_exceeded(self._keeper):
            self._took_too_much = True
            self.kill()

    def finish(self) -> TrialResult:
        result = self._collect()
        result.confinement, result.effects = self._confinement, self._effects.read()
        return result

    def _collect(self) -> TrialResult:
        with self._cleanup:
            try:
                returncode, timed_out = map(int, os.read(self._answer, 64).split() or (1, 0))
            finally:
                os.close(self.lifeline)
                os.close(self._answer)
                os.waitpid(self._keeper, 0)
            self._result.seek(0)
            data = b"" if returncode or timed_out else self._result.read()
        # It ran no teardown, and what it left is evidence of nothing.
        if not data and self._confinement is Confinement.NONE:
            pid = int.from_bytes(self._pid[:])
            reaper.reap_silently(root.location(), lambda owner: owner.pid == pid)
        if self._early_result[0]:  # even if it is a child's, and the test went on
            data = self._early_result[:]
        if data:
            result: TrialResult = pickle.loads(data)
            return result
        if self._took_too_much:
            account = f"was cut off when it had taken {memory.GIB_ALLOWED} GiB of memory"
            return TrialResult(TrialEnd.FAILED, account)
        if timed_out:
            account = f"hung, and was cut off after {self._trial.timeout:.3g} s"
            return TrialResult(TrialEnd.HUNG, account, hung_at=self._hung_at())
        if -returncode in Signals.__members__.values():
            account = f"crashed: it was killed by {Signals(-returncode).name}"
            return TrialResult(TrialEnd.FAILED, account)
        return TrialResult(TrialEnd.FAILED, f"crashed: its process exited with {returncode}")
