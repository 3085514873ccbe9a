"""Decides whether an entry's owner is gone. It only looks."""

import re
import stat
from collections.abc import Callable
from typing import Literal, NamedTuple

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._files import owner_file
from pytest_procsafe._files.directory import OPEN_FLAGS, Directory, lock_holder
from pytest_procsafe._files.names import HALF_MADE, RESERVED_NAME
from pytest_procsafe._files.owner_file import OwnerRecord
from pytest_procsafe._files.usage import DirectoryUsage
from pytest_procsafe._system import table

DAY = 24 * 3600


class ReapFinding(NamedTuple):
    """What to do with one entry of a directory, and why. To skip is to say: not ours."""

    decision: Literal["reap", "spare", "skip"]
    reason: str
    could_not_grade: bool = False
    owner: OwnerRecord | None = None


class ExaminedEntry(NamedTuple):
    directory: Directory
    finding: ReapFinding
    created: float


# Judges one of this user's directories, given its name and an open descriptor.
ReapRule = Callable[[str, int], ReapFinding]


def examine(path: str, rule: ReapRule) -> ExaminedEntry | None:
    """What to do with the entry at `path`; None if it has vanished."""
    try:
        status = os.lstat(path)
        finding = _examine(path, status, rule)
    except FileNotFoundError:
        return None
    created = finding.owner.created if finding.owner else status.st_mtime
    return ExaminedEntry(Directory.of(path, status), finding, created)


def _examine(path: str, status: os.stat_result, rule: ReapRule) -> ReapFinding:
    if not stat.S_ISDIR(status.st_mode):
        kind = "a symlink" if stat.S_ISLNK(status.st_mode) else "not a directory"
        return ReapFinding("skip", kind)
    if status.st_uid != os.geteuid():
        return ReapFinding("skip", f"belongs to uid {status.st_uid}")
    try:
        descriptor = os.open(path, OPEN_FLAGS)
        try:
            finding = rule(os.path.basename(path), descriptor)
            unsettled = finding.decision == "reap" or finding.could_not_grade
            if unsettled and (holder := lock_holder(descriptor)):
                return ReapFinding("spare", holder, owner=finding.owner)
            return finding
        finally:
            os.close(descriptor)
    except OSError as error:
        os.lstat(path)  # no error counts if it has merely vanished
        return ReapFinding("spare", f"cannot be examined: {error.strerror}", could_not_grade=True)


def in_use(name: str, usage: DirectoryUsage) -> ReapFinding | None:
    """A reason to spare the entry, whoever owned it."""
    if pid := usage.user_of(name):
        return ReapFinding("spare", f"in use by pid {pid}")
    if socket := usage.bound_socket_in(name):
        return ReapFinding("spare", f"a socket in it is bound: {socket}")
    if mount := usage.mount_in(name):
        return ReapFinding("spare", f"a mount inside: {mount}", could_not_grade=True)
    if usage.is_out_of_sight():
        reason = "processes outside this container may be using it"
        return ReapFinding("spare", reason, could_not_grade=True)
    return None


def leftover(name: str) -> ReapFinding | None:
    """The finding for a reserved name. No test is ever given a path in such an entry."""
    if not re.fullmatch(RESERVED_NAME, name):
        return None
    return ReapFinding("reap", "half-made" if name.startswith(HALF_MADE) else "half-removed")


class OwnerIsGone:
    """The reaper's rule. `examine` adds the test of the lock."""

    def __init__(self, usage: DirectoryUsage) -> None:
        self._usage = usage

    def __call__(self, name: str, descriptor: int) -> ReapFinding:
        finding = self.by_record(name, descriptor)
        if finding.decision == "reap" and (spared := in_use(name, self._usage)):
            return spared._replace(owner=finding.owner)
        return finding

    def by_record(self, name: str, descriptor: int) -> ReapFinding:
        """The cheap half of the rule, which looks at no other process than the owner."""
        if finding := leftover(name):
            return finding
        try:
            owner = owner_file.read(descriptor)
        except owner_file.UnreadableOwnerFile as error:
            return ReapFinding("spare", str(error), could_not_grade=True)
        if owner is None:
            return ReapFinding("skip", "no OWNER: not ours")
        return self.about_owner(owner, descriptor)._replace(owner=owner)

    def about_owner(self, owner: OwnerRecord, descriptor: int) -> ReapFinding:
        process = table.read(owner.pid) if owner.may_be_from_here else None
        if process and process.alive and process.start == owner.start:
            return ReapFinding("spare", f"owner pid {owner.pid} is alive")
        if owner.is_from_here:
            if process and process.alive:
                return ReapFinding("reap", f"owner is gone: pid {owner.pid} is now another process")
            return ReapFinding("reap", f"owner pid {owner.pid} is gone")
        if owner.is_from_another_kernel:  # as in gVisor or a VM, whose locks do not show here
            reason = f"its owner on {owner.host} started under another kernel, after this boot"
            return ReapFinding("spare", reason, could_not_grade=True)
        kind = self._usage.shared_file_system()
        if kind is None:
            return ReapFinding("reap", "owner from another boot or pid namespace holds no lock")
        reason = f"its owner on {owner.host} cannot be seen from here, and {kind} may be shared"
        return ReapFinding("spare", reason, could_not_grade=True)
