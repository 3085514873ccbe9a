"""Copies what a test that did not pass has left in the private directories to its evidence."""

import stat

import pytest

from pytest_procsafe._core.redact import escape
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._files import removal
from pytest_procsafe._files.directory import Directory
from pytest_procsafe._files.names import random_name
from pytest_procsafe._scratch.evidence import RunDirectory
from pytest_procsafe._scratch.plugin import EVIDENCE


def keep(config: pytest.Config, test: str, paths: list[str]) -> str | None:
    """Returns where, if they could be kept. `/tmp/x` becomes `litter/tmp/x` there."""
    files = config.stash[EVIDENCE].files_of(test)
    files.promise(has_output=True)
    if files.directory is None:
        return None
    place, copier = f"{files.directory}/litter", RunDirectory(os.path.dirname(files.directory))
    for path in paths:
        if stat.S_ISDIR(mode := os.lstat(path).st_mode):
            copier.keep_tree(path, place + path)
        elif stat.S_ISREG(mode):
            # Evidence is copied by the directory, so the file gets one that has nothing else.
            parent, name = os.path.split(path)
            os.mkdir(holder := f"{parent}/.{random_name()}")
            try:
                os.link(path, f"{holder}/{name}")
                copier.keep_tree(holder, place + parent)
            finally:
                removal.remove(Directory.of(holder, os.lstat(holder)))
    return escape(place) if os.access(place, os.F_OK) else None
