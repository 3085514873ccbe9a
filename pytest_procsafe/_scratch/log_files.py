"""Finds the log files in a directory that is no one test's, such as a shared server's."""

import re
import stat
from contextlib import suppress
from typing import NamedTuple

from pytest_procsafe._core import redact
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._files import tree
from pytest_procsafe._files.directory import read_file
from pytest_procsafe._files.usage import mount_points

# server.log, error_log, log.1, nohup.out, stderr, or anything in a directory named log or logs
_LOG = r"(?i)(?:^|/)logs?/|(?:^|[/._-])(?:log|logfile|out|err|stdout|stderr)(?:\.(?:\d+|txt))?$"
_MOST_FILES = 20
_LAST_BYTES = 2**18


class LogFiles(NamedTuple):
    name: str  # of the function that made the directory
    ends: dict[str, bytes]


def read(directories: dict[str, str]) -> dict[str, LogFiles]:
    """Of those directories that have any. Each is given with its name."""
    found = {path: LogFiles(name, _ends_in(path)) for path, name in [*directories.items()]}
    return {path: files for path, files in found.items() if files.ends}


def _ends_in(directory: str) -> dict[str, bytes]:
    """The redacted end of the newest ones, by their paths inside it."""
    found = [
        (status.st_mtime_ns, name)
        for path, status in tree.walk(directory, mount_points())
        if stat.S_ISREG(status.st_mode) and re.search(_LOG, name := path[len(directory) + 1 :])
    ]
    ends = {}
    for _, name in sorted(found, reverse=True)[:_MOST_FILES]:
        with suppress(OSError):
            end = _end_of(f"{directory}/{name}")
            if end and b"\0" not in end:  # a database's own "log" is not for reading
                text = redact.redact(end.decode(errors="surrogateescape"), redact.secrets_of())
                ends[redact.redact(name)] = text.encode(errors="surrogateescape")
    return ends


def _end_of(path: str) -> bytes:
    """Whole lines, for half a secret would not be recognised."""
    start = max(os.lstat(path).st_size - _LAST_BYTES, 0)
    end = read_file(path, start, _LAST_BYTES)
    return b"[earlier lines are left out]\n" + end.partition(b"\n")[2] if start else end
