"""Prunes the evidence of finished runs."""

from __future__ import annotations

from pytest_procsafe.files import reaper, tree
from pytest_procsafe.files.deciding import DAY, Finding, OwnerIsGone
from pytest_procsafe.files.evidence import FINISHED
from pytest_procsafe.files.names import RESERVED_NAME, RUN_NAME
from pytest_procsafe.files.owner import Owner
from pytest_procsafe.files.surroundings import Surroundings, mounts
from pytest_procsafe.unpatched import os, time

MOST_BYTES = 64 * 10**6


class _RunIsOver(OwnerIsGone):
    def about_owner(self, owner: Owner, descriptor: int) -> Finding:
        # Its process may live on, as after pytest.main(), or may have been on another host.
        if os.access(FINISHED, os.F_OK, dir_fd=descriptor):
            return Finding("reap", "finished")
        return super().about_owner(owner, descriptor)


def prune(home: str, current: str | None = None, most_bytes: int = MOST_BYTES) -> None:
    """Remove finished runs, oldest first, until none is past a day and all fit in `most_bytes`.

    The newest stays whatever its age and size. That is `current`, if this run kept anything.
    """
    rule = _RunIsOver(Surroundings(home))
    names = {path: os.path.basename(path) for path in reaper.children(home) if path != current}
    for entry in reaper.survey((p for p in names if RESERVED_NAME.fullmatch(names[p])), rule):
        reaper.carry_out(entry, rule)
    # A run that its user renamed is no longer ours to prune.
    runs = [path for path, name in names.items() if RUN_NAME.fullmatch(name)]
    if len(runs) + bool(current) < 2:
        return
    over = [entry for entry in reaper.survey(runs, rule) if entry.finding.decision == "reap"]
    over.sort(key=lambda entry: entry.created)
    if not over:
        return
    mount_points = {mount.point for mount in mounts()}
    total = tree.size(current or over.pop().directory.path, mount_points, most_bytes) or 0
    for entry in reversed(over):
        if total <= most_bytes and time.time() - entry.created <= DAY:
            total += tree.size(entry.directory.path, mount_points, most_bytes) or 0
            if total <= most_bytes:
                continue
        reaper.carry_out(entry, rule)
