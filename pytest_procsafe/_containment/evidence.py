"""Copies what a test that did not pass has left in the private directories to its evidence."""

import stat

import pytest

from pytest_procsafe._core.redact import printable, without_kept_secrets
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._files import removal
from pytest_procsafe._files.directory import Directory
from pytest_procsafe._files.names import random_name
from pytest_procsafe._scratch.evidence import RunDirectory
from pytest_procsafe._scratch.plugin import EVIDENCE


class LitterEvidence:
    """One for a process, so that the limit on what a process keeps holds for all its tests."""

    def __init__(self, config: pytest.Config) -> None:
        self._plugin = config.stash[EVIDENCE]
        self._copier: RunDirectory | None = None

    def keep(self, test: str, path: str) -> tuple[str, ...]:
        """Returns what to say of it. `/tmp/x` becomes `litter/tmp/x`."""
        files = self._plugin.files_of(test)
        why_not = files.promise(has_output=True)
        if files.directory is None:
            return (why_not or "",)
        self._copier = self._copier or RunDirectory(os.path.dirname(files.directory))
        place = f"{files.directory}/litter"
        target = place + os.fsdecode(without_kept_secrets(os.fsencode(path)))
        try:
            remarks = _copy(self._copier, path, target)
        except OSError as error:
            remarks = [f"could not be kept: {error.strerror}"]
        kept = [f"a copy is kept in {place}"] if os.access(target, os.F_OK) else []
        return tuple(map(printable, kept + remarks))


def _copy(copier: RunDirectory, path: str, target: str) -> list[str]:
    if stat.S_ISDIR(mode := os.lstat(path).st_mode):
        return copier.keep_tree(path, target)
    if not stat.S_ISREG(mode):
        return []
    # Evidence is copied by the directory, so the file gets one that has nothing else.
    parent, name = os.path.split(path)
    os.mkdir(holder := f"{parent}/.{random_name()}")
    try:
        os.link(path, f"{holder}/{name}")
        return copier.keep_tree(holder, os.path.dirname(target))
    finally:
        removal.remove(Directory.of(holder, os.lstat(holder)))
