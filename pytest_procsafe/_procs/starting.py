"""Starts a child that bears a mark of its own, so that all its descendants can be found."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from typing import IO, Any, TypedDict

from pytest_procsafe._core import redact
from pytest_procsafe._core.scope import Scope
from pytest_procsafe._core.unpatched import os, subprocess
from pytest_procsafe._core.verdict import could_not_grade
from pytest_procsafe._procs.output import Output, Transcript
from pytest_procsafe._report import leak_text
from pytest_procsafe._system import signals, table, tree
from pytest_procsafe._system.process import Process
from pytest_procsafe._tracking import describe, marks, spawns, survivors
from pytest_procsafe._tracking.owners import Claim, Member, Owner
from pytest_procsafe._tracking.tracker import Tracker

Path = str | PathLike[str]
Argv = Sequence[str | bytes | PathLike[str] | PathLike[bytes]]


class SpawnOptions(TypedDict, total=False):
    cwd: Path | None
    env: Mapping[str, str] | None
    user: str | int | None
    group: str | int | None


def checked(argv: Argv) -> list[str]:
    __tracebackhide__ = True
    if isinstance(argv, (str, bytes, PathLike)):
        raise TypeError(
            "argv must be a list, not one string: no shell reads it. "
            'For a shell, write ["sh", "-c", "..."]'
        )
    arguments = [os.fsdecode(argument) for argument in argv]
    if not arguments:
        raise ValueError("argv is empty")
    return arguments


def _popen_options(
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    user: str | int | None = None,
    group: str | int | None = None,
) -> dict[str, Any]:
    options: dict[str, Any] = {
        "cwd": cwd,
        "env": env,
        "user": user,
        "group": group,
        "extra_groups": None,
    }
    if user is not None and os.geteuid() == 0:
        import pwd

        # Left to itself, Popen would keep all of root's groups.
        options["extra_groups"] = []
        if group is None:
            account = pwd.getpwnam(user) if isinstance(user, str) else pwd.getpwuid(user)
            options["group"] = account.pw_gid
    return options


class Started:
    """A child, and the tree that grows from it."""

    def __init__(
        self,
        tracker: Tracker,
        argv: Argv,
        spawn_options: SpawnOptions,
        stdin: IO[bytes] | None = None,
        streams: int = 1,
    ) -> None:
        __tracebackhide__ = True
        self.tracker = tracker
        self.owner = Owner(Scope.PROCS)
        self.owner.width = tracker.current.width  # for an orphan that proves nothing
        self.ended = False
        self.returncode: int | None = None  # it stays None if the status was lost
        arguments, env = checked(argv), spawn_options.get("env")
        self.outputs = [Output() for _ in range(streams)]
        try:
            self._process = self._popen(arguments, _popen_options(**spawn_options), stdin)
        except BaseException as error:
            self._release()
            if not isinstance(error, (OSError, KeyError)):  # KeyError: no such user or group
                raise
            could_not_grade(f"cannot start {redact.command_line(arguments, env)[:300]}: {error}")
        finally:
            for output in self.outputs:
                os.close(output.writer)
        self.transcript = Transcript(arguments, env, self._process.pid, *self.outputs)
        # Only an ignored SIGCHLD lets a child vanish before we have reaped it.
        self.leader = tree.look(self._process.pid) or Process(
            self._process.pid, 0, 0, 0, "", "", False
        )
        tracker.pin(self.leader, self.owner)

    def _popen(
        self, argv: list[str], options: dict[str, Any], stdin: IO[bytes] | None
    ) -> subprocess.Popen[Any]:
        mark = self.tracker.new_mark(self.owner)
        # An environment that the user spelt out is left alone, if the limit can carry the mark.
        if options["env"] is None or not marks.in_limit:
            inherited = os.environ if options["env"] is None else options["env"]
            options["env"] = {**inherited, marks.VARIABLE: self.tracker.variable(mark)}
        start = partial(
            subprocess.Popen,
            argv,
            stdin=stdin or subprocess.DEVNULL,
            stdout=self.outputs[0].writer,
            stderr=self.outputs[-1].writer,
            start_new_session=True,  # so that its `kill 0` cannot reach the tests
            **options,
        )
        with spawns.marked_by_caller():
            if spawns.only_spawner():
                with marks.wearing(mark):
                    return start()
            # Slower, for it rules out vfork; but another thread's child cannot get the mark.
            return start(preexec_fn=partial(marks.give, 0, mark) if marks.in_limit else None)

    def owns(self, claim: Claim) -> bool:
        return claim.owner is self.owner

    def members(self) -> list[Member]:
        return [each for each in survivors.now(self.tracker, self.owns) if each.process.alive]

    def has_ended(self) -> bool:
        """Reaps it. Popen would take a lost exit status for 0."""
        with self.tracker.lock:
            if not self.ended:
                try:
                    pid, status = os.waitpid(self._process.pid, os.WNOHANG)
                    if not pid:
                        return False
                    self.returncode = os.waitstatus_to_exitcode(status)
                except ChildProcessError:
                    pass
                self.ended = True
                self._process.returncode = self.returncode or 0  # so that Popen leaves it alone
        return True

    def was_childless(self) -> bool:
        """True is certain, and spares a search."""
        return self.ended and table.last_pid() == self._process.pid

    def record_tree(self) -> None:
        """Before its leader is stopped: the orphans may have lost both marks."""
        for member in self.members():
            if not member.is_root and not self.tracker.bears_our_mark(member.process.pid):
                self.tracker.pin(member.process, self.owner)

    def stop_tree(self) -> None:
        __tracebackhide__ = True
        stuck = []
        if not self.was_childless():
            self.record_tree()
            stuck = signals.stop(lambda: survivors.alive(self.members()))
        self.has_ended()
        self._release()
        if stuck:
            could_not_grade(leak_text.unstoppable(describe.processes(stuck, {})))

    def _release(self) -> None:
        self.tracker.forget(self.owner)
        for output in self.outputs:
            output.close()
