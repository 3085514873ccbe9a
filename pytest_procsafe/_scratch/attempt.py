"""The directories of one attempt at one test, and what is left of them afterwards."""

from __future__ import annotations

from pytest_procsafe._core.redact import escape, redact
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._core.verdict import could_not_grade
from pytest_procsafe._files.directory import exists
from pytest_procsafe._files.owned import Owned
from pytest_procsafe._scratch import evidence
from pytest_procsafe._scratch.lease import Lease

Transcripts = list[tuple[str, str]]


class Attempt:
    def __init__(self, test: str, run: evidence.Run, spares: list[Owned] | None = None) -> None:
        self.test = test
        self.directory: str | None = None  # its place among the evidence
        self.promised = False  # that place's path was printed, so it must stay
        self._run = run
        self._spares = spares
        self._pid = os.getpid()
        self._lease: Lease | None = None
        self._scratch: str | None = None

    def scratch(self) -> str:
        __tracebackhide__ = True
        self._lease = self._lease or Lease(self.test, spares=self._spares)
        self._scratch = self._lease.path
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
        self.promised = True
        return escape(f"Evidence is kept in {place}")

    def end(self, passed: bool, transcripts: Transcripts) -> list[str]:
        """Keep what is due and remove the rest. Returns what the user should be told."""
        if self._pid != os.getpid():  # a forked child has run on into pytest's teardown
            return []
        notes = []
        try:
            if not passed:
                notes += self._keep(transcripts)
        except OSError as error:
            notes.append(_not_kept(error))
        finally:
            if self._lease and (complaint := self._lease.end()):
                notes.append(complaint)
        if self.directory:
            evidence.tidy(f"{self.directory}/artifacts" if self.promised else self.directory)
        return [escape(f"{redact(self.test)}: {note}") for note in notes]

    def _keep(self, transcripts: Transcripts) -> list[str]:
        if transcripts:
            evidence.keep_output(transcripts, f"{self._place()}/output")
        if self._scratch and evidence.holds_anything(self._scratch):
            return self._run.keep_tree(self._scratch, f"{self._place()}/scratch")
        return []


def _not_kept(error: OSError) -> str:
    # Not its file name, which would be a path that is not there.
    return f"Evidence could not be kept under procsafe_artifacts: {error.strerror}"
