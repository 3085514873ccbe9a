"""Decides whether an entry's owner is gone. It only looks."""

from __future__ import annotations

import stat
from collections.abc import Callable
from typing import Literal, NamedTuple

from pytest_procsafe._core.unpatched import os, time
from pytest_procsafe._files import owner_file
from pytest_procsafe._files.directory import OPEN_FLAGS, Directory, lock_holder
from pytest_procsafe._files.names import HALF_MADE, RESERVED_NAME
from pytest_procsafe._files.owner_file import Owner
from pytest_procsafe._files.usage import Surroundings
from pytest_procsafe._system import table

DAY = 24 * 3600


class Finding(NamedTuple):
    decision: Literal["reap", "spare", "skip"]
    reason: str
    could_not_grade: bool = False
    owner: Owner | None = None


class Entry(NamedTuple):
    directory: Directory
    finding: Finding
    created: float


# Judges one of this user's directories, given its name and an open descriptor.
Rule = Callable[[str, int], Finding]


def examine(path: str, rule: Rule) -> Entry | None:
    """What to do with the entry at `path`; None if it has vanished."""
    try:
        status = os.lstat(path)
        finding = _examine(path, status, rule)
    except FileNotFoundError:
        return None
    created = finding.owner.created if finding.owner else status.st_mtime
    return Entry(Directory.of(path, status), finding, created)


def _examine(path: str, status: os.stat_result, rule: Rule) -> Finding:
    if not stat.S_ISDIR(status.st_mode):
        return Finding("skip", "a symlink" if stat.S_ISLNK(status.st_mode) else "not a directory")
    if status.st_uid != os.geteuid():
        return Finding("skip", f"belongs to uid {status.st_uid}")
    try:
        descriptor = os.open(path, OPEN_FLAGS)
        try:
            finding = rule(os.path.basename(path), descriptor)
            unsettled = finding.decision == "reap" or finding.could_not_grade
            if unsettled and (holder := lock_holder(descriptor)):
                return Finding("spare", holder, owner=finding.owner)
            return finding
        finally:
            os.close(descriptor)
    except OSError as error:
        os.lstat(path)  # no error counts if it has merely vanished
        return Finding("spare", f"cannot be examined: {error.strerror}", could_not_grade=True)


def in_use(name: str, surroundings: Surroundings) -> Finding | None:
    """A reason to spare the entry, whoever owned it."""
    if pid := surroundings.user_of(name):
        return Finding("spare", f"in use by pid {pid}")
    if mount := surroundings.mount_in(name):
        return Finding("spare", f"a mount inside: {mount}", could_not_grade=True)
    return None


def leftover(name: str) -> Finding | None:
    """The finding for a reserved name. No test is ever given a path in such an entry."""
    if not RESERVED_NAME.fullmatch(name):
        return None
    return Finding("reap", "half-made" if name.startswith(HALF_MADE) else "half-removed")


class OwnerIsGone:
    """The reaper's rule. `examine` adds the test of the lock."""

    def __init__(self, surroundings: Surroundings, younger_stay: float = 0) -> None:
        self.surroundings = surroundings
        self._younger_stay = younger_stay

    def __call__(self, name: str, descriptor: int) -> Finding:
        finding = self.by_record(name, descriptor)
        if finding.decision == "reap" and (spared := in_use(name, self.surroundings)):
            return spared._replace(owner=finding.owner)
        return finding

    def by_record(self, name: str, descriptor: int) -> Finding:
        """The cheap half of the rule, which looks at no other process than the owner."""
        if finding := leftover(name):
            return finding
        try:
            owner = owner_file.read(descriptor)
        except owner_file.Unreadable as error:
            return Finding("spare", str(error), could_not_grade=True)
        if owner is None:
            return Finding("skip", "no OWNER: not ours")
        if self._younger_stay and time.time() - owner.created < self._younger_stay:
            return Finding("spare", "recent", owner=owner)
        return self.about_owner(owner, descriptor)._replace(owner=owner)

    def about_owner(self, owner: Owner, descriptor: int) -> Finding:
        process = table.read(owner.pid) if owner.may_be_from_here else None
        if process and process.alive and process.start == owner.start:
            return Finding("spare", f"owner pid {owner.pid} is alive")
        if owner.is_from_here:
            if process and process.alive:
                return Finding("reap", f"owner is gone: pid {owner.pid} is now another process")
            return Finding("reap", f"owner pid {owner.pid} is gone")
        kind = self.surroundings.shared_file_system()
        if kind is None:
            return Finding("reap", "owner from another boot or pid namespace holds no lock")
        reason = f"its owner on {owner.host} cannot be seen from here, and {kind} may be shared"
        return Finding("spare", reason, could_not_grade=True)
