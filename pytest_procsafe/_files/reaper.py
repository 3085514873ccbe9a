"""Carries out decisions: locks an entry, checks it again, and has it removed."""

from collections.abc import Callable, Iterable, Iterator

from pytest_procsafe._core.unpatched import fcntl, os, time
from pytest_procsafe._files import removal
from pytest_procsafe._files.directory import OPEN_FLAGS, locked
from pytest_procsafe._files.liveness import (
    DAY,
    ExaminedEntry,
    OwnerIsGone,
    ReapFinding,
    ReapRule,
    examine,
)
from pytest_procsafe._files.owner_file import OwnerRecord
from pytest_procsafe._files.usage import DirectoryUsage

_TAKEN = ReapFinding("skip", "removed by someone else meanwhile")


def children(parent: str) -> list[str]:
    """The path of every entry in `parent`, which need not exist."""
    try:
        return [os.path.join(parent, name) for name in sorted(os.listdir(parent))]
    except FileNotFoundError:
        return []


def survey(paths: Iterable[str], rule: ReapRule) -> Iterator[ExaminedEntry]:
    return filter(None, (examine(path, rule) for path in paths))


def carry_out(entry: ExaminedEntry, rule: ReapRule) -> ExaminedEntry:
    """Remove the entry if that was decided and still holds. The result says what happened."""
    if entry.finding.decision != "reap":
        return entry
    try:
        finding = _take(entry, rule)
    except FileNotFoundError:
        finding = _TAKEN
    except OSError as error:
        finding = ReapFinding("spare", removal.complaint(error), could_not_grade=True)
    return entry._replace(finding=finding._replace(owner=entry.finding.owner))


def reap_silently(parent: str, wanted: Callable[[OwnerRecord], bool]) -> None:
    """Remove our leftovers, and the directories of those dead owners that are `wanted`."""
    rule = OwnerIsGone(DirectoryUsage(parent))
    for entry in survey(children(parent), rule.by_record):
        if entry.finding.owner is None or wanted(entry.finding.owner):
            carry_out(entry, rule)


def reap_old(parent: str) -> None:
    """What died today stays, as evidence of the crash."""
    reap_silently(parent, lambda owner: time.time() - owner.created >= DAY)


def _take(entry: ExaminedEntry, rule: ReapRule) -> ReapFinding:
    descriptor = os.open(entry.directory.path, OPEN_FLAGS)
    try:
        if not entry.directory.matches(os.fstat(descriptor)):
            return _TAKEN
        with locked(descriptor, fcntl.LOCK_EX) as is_ours:
            if not is_ours:
                return ReapFinding("spare", "its lock was taken meanwhile")
            finding = rule(os.path.basename(entry.directory.path), descriptor)
            if finding.decision == "reap" and not removal.remove(entry.directory):
                return _TAKEN
            return finding
    finally:
        os.close(descriptor)
