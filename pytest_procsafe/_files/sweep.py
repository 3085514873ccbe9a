"""Decides about litter that has no `OWNER`. It only looks, and the reaper never uses it."""

import pwd
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from pytest_procsafe._core.redact import command_line
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._core.verdict import could_not_grade, require
from pytest_procsafe._files import owner_file, root
from pytest_procsafe._files.directory import is_within
from pytest_procsafe._files.liveness import ReapFinding, in_use, leftover
from pytest_procsafe._files.names import RESERVED_NAME
from pytest_procsafe._files.usage import DirectoryUsage, ExpiringAnswer, mount_of, mounts
from pytest_procsafe._system import table
from pytest_procsafe._system.linux import read_bytes
from pytest_procsafe._system.tree import ancestors

_CAP_SYS_PTRACE = 19


class ProcessSearch(NamedTuple):
    checked: int
    blockers: list[str]  # a line for each process that matches


class LooksLikeLitter:
    """The sweep's rule. `examine` adds the test of the lock."""

    def __init__(
        self,
        directory: str,
        match: str,
        contains: Sequence[str],
        running: Sequence[re.Pattern[str]],
    ) -> None:
        self.directory = os.path.realpath(directory)
        self._homes = _homes()
        require(self.directory not in ("/", *self._homes), f"refusing to sweep {self.directory}")
        require(os.path.isdir(self.directory), f"{directory} is not a directory")
        self._match = match
        self._contains = contains
        self._root = root.location()
        self._usage = DirectoryUsage(self.directory)
        self.processes = ExpiringAnswer(lambda: search_processes(running))

    def is_candidate(self, name: str) -> bool:
        return fnmatchcase(name, self._match) or bool(re.fullmatch(RESERVED_NAME, name))

    def __call__(self, name: str, descriptor: int) -> ReapFinding:
        if not self.is_candidate(name):
            return ReapFinding("skip", "does not match")
        finding = leftover(name) or self._judge(name, descriptor)
        if finding.decision != "reap":
            return finding
        if blockers := self.processes.get().blockers:
            return ReapFinding("spare", f"started meanwhile: {blockers[0]}", could_not_grade=True)
        return in_use(name, self._usage) or finding

    def _judge(self, name: str, descriptor: int) -> ReapFinding:
        path = os.path.join(self.directory, name)
        with suppress(FileNotFoundError):
            os.lstat(owner_file.FILE_NAME, dir_fd=descriptor)
            return ReapFinding("skip", "has an OWNER: left to `procsafe reap`")
        sign = next((glob for glob in self._contains if any(Path(path).glob(glob))), None)
        if sign is None:
            return ReapFinding("skip", "holds none of the --contains paths")
        if any(is_within(home, path) for home in self._homes):
            return ReapFinding("spare", "holds the home directory")
        if is_within(self._root, path) and os.path.lexists(self._root):
            return ReapFinding("spare", "holds the scratch root")
        return ReapFinding("reap", f"holds {sign}")


def _homes() -> set[str]:
    homes = [os.environ.get("HOME", "")]
    with suppress(KeyError):
        homes.append(pwd.getpwuid(os.geteuid()).pw_dir)
    return {os.path.realpath(home) for home in homes if home}


def search_processes(running: Sequence[re.Pattern[str]]) -> ProcessSearch:
    """Search every process's name and command line. Could-not-grade if any is hidden."""
    if cause := why_processes_are_hidden():
        could_not_grade(f"processes are hidden from the sweep: {cause}")
    us = os.getpid()
    our_words = table.argv(us)
    launchers = ancestors()
    checked, blockers = 0, []
    for pid in table.pids():
        try:
            process, argv = table.read(pid), table.argv(pid)
        except OSError as error:
            could_not_grade(f"pid {pid} is hidden from the sweep: {error}")
        if pid == us or process is None or not process.alive:
            continue
        checked += 1
        searched = _without_sweep(argv, our_words) if pid in launchers else argv
        texts = " ".join(searched), process.name
        if any(pattern.search(text) for pattern in running for text in texts):
            blockers.append(f"pid {pid}: {command_line(argv or [process.name])}")
    return ProcessSearch(checked, blockers)


def why_processes_are_hidden() -> str | None:
    if fault := table.unusable():
        return fault
    listed = mount_of("/proc", mounts()).options.split(",")
    options = dict(option.partition("=")[::2] for option in listed)
    hidepid = options.get("hidepid", "off")
    our_groups = os.getegid(), *os.getgroups()
    is_in_its_group = hidepid != "ptraceable" and int(options.get("gid", 0)) in our_groups
    # In a user namespace our groups and powers count for nothing, and then process 1 is hidden.
    if hidepid in ("0", "off") or ((is_in_its_group or _may_trace_anyone()) and 1 in table.pids()):
        return None
    return f"/proc has hidepid={hidepid}"


def _may_trace_anyone() -> bool:
    """That, and not being root, is what sees through hidepid. Docker takes it from root."""
    effective = read_bytes("/proc/self/status").partition(b"\nCapEff:")[2].split()[0]
    return bool(int(effective, 16) >> _CAP_SYS_PTRACE & 1)


def _without_sweep(argv: Sequence[str], our_words: list[str]) -> Sequence[str]:
    """A launcher's command line, less the words that only pass our own on to us."""
    words = _words(argv, our_words)
    for start in range(1, len(words)):
        if words[start] == "sweep" and "procsafe" in os.path.basename(words[start - 1]):
            break
    else:
        return argv
    before, end = words[: start - 1], start
    our_command = list(takewhile(lambda word: word != "sweep", our_words))
    while before and before[-1] in our_command:  # as in `python -m`
        before.pop()
    while end < len(words) and words[end].strip(";&|()\n"):
        end += 1
    return [*before, *(word for word in words[start:end] if word not in our_words), *words[end:]]


def _words(argv: Sequence[str], our_words: list[str]) -> list[str]:
    """Its arguments, with the scripts of `sh -c` that mention a sweep split as a shell would."""
    words = []
    for argument in argv:
        parts = [argument]
        if "sweep" in argument and argument not in our_words:
            lexer = shlex.shlex(argument, posix=True, punctuation_chars=";&|()\n")
            lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
            with suppress(ValueError):
                parts = list(lexer)
        words += parts if parts == [argument] else _words(parts, our_words)
    return words
