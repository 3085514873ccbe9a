"""A test's directories, and what is left of them afterwards."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from pytest_procsafe._core.redact import escape, redact
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._core.verdict import could_not_grade
from pytest_procsafe._files import removal
from pytest_procsafe._files.directory import Directory, exists, make_private, write_file
from pytest_procsafe._scratch import evidence
from pytest_procsafe._scratch.directory import ScratchDirectory, ScratchSupply

if TYPE_CHECKING:
    from pytest_procsafe._procs.output.transcript import Log
    from pytest_procsafe._scratch.log_files import LogFiles


class FilesOfTest:
    """One test's `scratch` and `artifacts`, and its evidence. A rerun gets a new one."""

    def __init__(self, test: str, run: evidence.RunDirectory, supply: ScratchSupply) -> None:
        self.test = test
        self.directory: str | None = None  # its place among the evidence
        self._promised = False  # that place's path was printed, so it must stay
        self._run = run
        self._supply = supply
        self._pid = os.getpid()
        self._made: ScratchDirectory | None = None
        self._scratch: str | None = None

    def scratch(self) -> str:
        __tracebackhide__ = True
        self._made = self._made or self._supply.take(self.test)
        self._scratch = self._made.path
        return self._scratch

    def artifacts(self) -> str:
        __tracebackhide__ = True
        try:
            path = f"{self._place()}/artifacts"
            os.mkdir(path, 0o700)
            return path
        except OSError as error:
            reason = f"cannot make an artifacts directory: {error}"
        could_not_grade(f"{reason}\nSet procsafe_artifacts to a directory that can be written.")

    def paths(self) -> list[str | None]:
        return [self._scratch, self.directory]

    def take_over(self, paths: list[str | None]) -> None:
        """Keep the evidence at the `paths()` of a process that died. Removing is the reaper's."""
        self._scratch, self.directory = paths

    def _place(self) -> str:
        if self.directory is None or not exists(self.directory):
            self.directory = self._run.new_directory(self.test)
        return self.directory

    def promise(self, has_output: bool) -> str | None:
        """A line for the failure's message that says where its evidence will be, if it has any."""
        if not has_output and not any(map(evidence.holds_anything, filter(None, self.paths()))):
            return None
        try:
            place = self._place()
        except OSError as error:
            return _not_kept(error)
        self._promised = True
        return escape(f"Evidence is kept in {place}")

    def end(self, passed: bool, children: list[Log], logs: Mapping[str, LogFiles]) -> list[str]:
        """Keep what is due and remove the rest. Returns what the user should be told."""
        if self._pid != os.getpid():  # a forked child has run on into pytest's teardown
            return []
        notes = []
        try:
            if not passed:
                notes += self._keep(children, logs)
        except OSError as error:
            notes.append(_not_kept(error))
        finally:
            if self._made and (complaint := self._supply.give_back(self._made)):
                notes.append(complaint)
        if self.directory:
            unpromised = f"{self.directory}/artifacts" if self._promised else self.directory
            with suppress(OSError):
                removal.drop_what_holds_nothing(Directory.of(unpromised, os.lstat(unpromised)))
        return [escape(f"{redact(self.test)}: {note}") for note in notes]

    def _keep(self, children: list[Log], logs: Mapping[str, LogFiles]) -> list[str]:
        outputs: dict[str, str] = defaultdict(str)
        for child in children:
            outputs[child.file_name()] += child.text()
        for name, text in outputs.items():
            make_private(output := f"{self._place()}/output")
            write_file(f"{output}/{name}", text.encode(errors="backslashreplace"))
        names: Counter[str] = Counter()
        for name, ends in logs.values():
            names[name] += 1
            folder = name if names[name] == 1 else f"{name}-{names[name]}"
            for path, end in ends.items():
                make_private(os.path.dirname(target := f"{self._place()}/logs/{folder}/{path}"))
                write_file(target, end)
        if self._scratch and evidence.holds_anything(self._scratch):
            return self._run.keep_tree(self._scratch, f"{self._place()}/scratch")
        return []


def _not_kept(error: OSError) -> str:
    # Not its file name, which would be a path that is not there.
    return f"Evidence could not be kept under procsafe_artifacts: {error.strerror}"
