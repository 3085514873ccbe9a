"""Finds out what the host allows, and confines each trial as well as that.

keeper     the trial's, as without a sandbox
└─ usher   joins the namespaces, in which only its children can be
   └─ process 1  mounts the view, and compares it with the real files afterwards
      └─ the trial
"""

from __future__ import annotations

import mmap
import site
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from pytest_procsafe._controls.trial.effects import Effect, EffectKind, use_of_the_network
from pytest_procsafe._controls.trial.sandbox.inherited import InheritedFiles
from pytest_procsafe._controls.trial.sandbox.view import FileView
from pytest_procsafe._controls.trial.trial import Confinement, TrialHost, TrialRequest, TrialSite
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._files.names import random_name
from pytest_procsafe._isolation import landlock, namespaces
from pytest_procsafe._keeper.keeper import undisturbed
from pytest_procsafe._system import signals

# What root keeps: its power over files and users (0 to 7), and over the trial's own network.
_ROOTS_CAPABILITIES = 0xFF | 1 << 10 | 1 << 13


class Sandbox:
    """Made once, in the fork server."""

    def __init__(self, project: Iterable[str | Path], is_on: bool) -> None:
        """`project` are the directories that a test may write to, besides the usual ones."""
        without_namespaces = Confinement.LANDLOCK if landlock.is_available() else Confinement.NONE
        self.host = TrialHost(without_namespaces)
        self._inherited = InheritedFiles()
        if not is_on:
            return
        self._namespaces: list[int] = []
        self._temporary = os.path.realpath(tempfile.gettempdir())
        self._view = FileView(
            _directories([*project, ".", os.path.expanduser("~"), *site.getsitepackages()]),
            _directories([self._temporary, "/tmp", "/var/tmp", "/dev/shm"]),
        )
        # The whole of it is tried: a host may grant a namespace, and refuse a later step.
        obstacle = _in_a_fork(self._build, self._hold) or _in_a_fork(self._rehearse)
        self.host = TrialHost(without_namespaces if obstacle else Confinement.NAMESPACES, obstacle)

    def _build(self) -> None:
        namespaces.own_mounts()
        self._view.build()

    def _hold(self, builder: int) -> None:
        """Its namespaces last as long as these descriptors."""
        for kind in ("user", "mnt"):
            theirs = f"/proc/{builder}/ns/{kind}"
            if os.readlink(theirs) != os.readlink(f"/proc/self/ns/{kind}"):
                self._namespaces.append(os.open(theirs, os.O_RDONLY))

    def _rehearse(self) -> None:
        self._enter_namespaces(lambda _: None, kept=self._inherited.names())

    def confinement_of(self, trial: TrialRequest) -> Confinement:
        best = self.host.confinement
        takes_it = trial.is_sandboxed and (best is Confinement.NAMESPACES or trial.is_for_search)
        return best if takes_it else Confinement.NONE

    def enter(
        self,
        trial: TrialRequest,
        directory: Path | None,
        note: Callable[[Effect], None],
        kept: Collection[int],
    ) -> TrialSite:
        """In a fork. Returns in the process that is to run the test, which may be a further one.

        `directory` is an empty real one, which a trial in namespaces does without. Of the
        descriptors, only those `kept` stay what they are.
        """
        confinement = self.confinement_of(trial)
        if confinement is Confinement.NAMESPACES:
            self._enter_namespaces(note, kept)
            # In the real root, every owner would seem dead from here.
            os.environ["PROCSAFE_ROOT"] = f"{self._temporary}/procsafe-{random_name()}"
            made = tempfile.mkdtemp(prefix="trial-", dir=self._temporary)
            return TrialSite(Path(made), confinement, self._view.writable)
        assert directory
        if confinement is Confinement.LANDLOCK:
            _make_the_temporary_one(directory)
            may_connect = EffectKind.CONNECTS in (trial.allowed_effects or ())
            landlock.confine(str(directory), may_connect)
            self._inherited.cut_off(self._inherited.names(), kept)
        return TrialSite(directory, confinement, ())

    def leave(self, site: TrialSite, note: Callable[[Effect], None]) -> None:
        """In the process that `enter` returned in, when the test is over."""
        if site.confinement is not Confinement.NONE and self._inherited.was_sent_anything():
            note(Effect(EffectKind.CONNECTS, "by a socket or pipe that was opened on import"))

    def _enter_namespaces(self, note: Callable[[Effect], None], kept: Collection[int]) -> None:
        here, usher, names = os.getcwd(), os.getpid(), self._inherited.names()
        with undisturbed():
            for descriptor in self._namespaces:
                namespaces.join(descriptor)
            namespaces.unshare(
                namespaces.MOUNTS | namespaces.PIDS | namespaces.IPC | namespaces.NETWORK
            )
            ending = mmap.mmap(-1, 1)  # process 1 cannot end by a signal, as the trial may have
            if first := os.fork():
                status = os.waitpid(first, 0)[1]
                signals.exit_as(-ending[0] or os.waitstatus_to_exitcode(status))
            namespaces.die_with_parent()
            self._view.add_layers()
            namespaces.number_pids_from(usher)
            if trial := os.fork():
                while (ended := os.wait())[0] != trial:
                    pass
                for effect in (*self._view.changes(), *use_of_the_network()):
                    note(effect)
                ending[0] = os.WTERMSIG(ended[1])
                signals.exit_now(os.WEXITSTATUS(ended[1]))
        namespaces.switch_root()
        os.chdir(here)
        namespaces.keep_capabilities(0 if os.geteuid() else _ROOTS_CAPABILITIES)
        self._inherited.cut_off(names, kept)


def _directories(paths: Iterable[str | Path]) -> list[str]:
    return [os.path.realpath(path) for path in paths if os.path.isdir(path)]


def _make_the_temporary_one(directory: Path) -> None:
    tempfile.tempdir = os.environ["TMPDIR"] = str(directory)
    os.environ["PROCSAFE_ROOT"] = f"{directory}/r"
    sys.dont_write_bytecode = True
    # Root may give a scratch directory in it to another user, who must be able to get there.
    for path in (directory, *directory.parents[:2]) if os.geteuid() == 0 else ():
        os.chmod(path, os.stat(path).st_mode | 0o011)


def _in_a_fork(step: Callable[[], None], then: Callable[[int], None] = lambda _: None) -> str:
    """Why `step` failed, if it did. If not, `then` is given the fork while that still lives."""
    (answer, send_answer), (released, release) = os.pipe(), os.pipe()
    with undisturbed():
        if (fork := os.fork()) == 0:
            try:
                os.close(release)
                os.write(send_answer, _outcome_of(step).encode(errors="replace"))
                os.read(released, 1)
            finally:
                signals.exit_now(0)
        try:
            os.close(send_answer)
            said = os.read(answer, 4096).decode(errors="replace")
            said = _outcome_of(lambda: then(fork)) if said == "." else said
            return "" if said == "." else said or "the process that tried the namespaces died."
        finally:
            for descriptor in (answer, released, release):
                os.close(descriptor)
            with suppress(ChildProcessError):
                os.waitpid(fork, 0)


def _outcome_of(step: Callable[[], None]) -> str:
    try:
        step()
    except OSError as error:
        return namespaces.explain(error)
    except Exception as error:
        return f"the sandbox could not be set up: {error!r}."
    return "."
