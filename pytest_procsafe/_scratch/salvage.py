"""Keeps the running test's evidence when the interpreter dies. The will's executor does it."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import pytest

from pytest_procsafe._core.redact import escape, redact
from pytest_procsafe._procs import uncaptured
from pytest_procsafe._procs.launch.stranded import will_of_this_process
from pytest_procsafe._procs.output.transcript import Log
from pytest_procsafe._scratch import log_files
from pytest_procsafe._scratch.directory import ScratchSupply, running_test
from pytest_procsafe._scratch.evidence import RunDirectory
from pytest_procsafe._scratch.files_of_test import FilesOfTest
from pytest_procsafe._session.run_state import Role, RunState
from pytest_procsafe._system import tree, waiting, will
from pytest_procsafe._system.process import Process

_EXECUTOR_SECONDS = 30


class _ExecutorOf(NamedTuple):
    """Should the xdist worker die during this test, its controller waits for this process."""

    test: str
    executor: Process


class Salvage:
    """Keeps the will's entry up to date. It is a plugin from the time there is anything to keep."""

    def __init__(self, state: RunState, run_directory: str) -> None:
        self._state = state
        self._duty = KeepEvidence(run_directory, running_test() or "the run", [None, None], {})
        with uncaptured(state.config):
            self._will = will_of_this_process()
        state.config.pluginmanager.register(self, "procsafe-salvage")

    def update(self, files: FilesOfTest | None, shared: dict[str, str]) -> None:
        if files:
            self._duty.test, self._duty.paths = files.test, files.paths()
        self._duty.shared = dict(shared)
        if self._will:
            self._will.put(self, self._duty)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._duty.test, self._duty.paths = nodeid, [None, None]
        self.update(None, self._duty.shared)

    @pytest.hookimpl(tryfirst=True)
    def pytest_procsafe_report_ready(self, report: pytest.TestReport) -> None:
        is_due = report.when == "setup" and self._state.role is Role.WORKER
        if is_due and self._will and (executor := tree.look(self._will.executor)):
            self._state.add(_ExecutorOf(report.nodeid, executor))

    def call_off(self) -> None:
        if self._will:
            self._will.revoke(self)
        self._will = None


def wait_for_executor(state: RunState, test: str) -> None:
    executors = [each.executor for each in state.notes(_ExecutorOf) if each.test == test]
    waiting.wait_gone(executors[-1:], _EXECUTOR_SECONDS)


@dataclass
class KeepEvidence(will.Duty):
    run: str
    test: str
    paths: list[str | None]  # the test's own
    shared: dict[str, str]  # each open `owned_scratch()`, and its name

    order = 1

    @classmethod
    def carry_out(cls, duties: Sequence[Self], entries: Sequence[object]) -> None:
        secrets = next((each for each in entries if isinstance(each, will.Secrets)), None)
        if secrets is None:  # nothing could be masked
            return
        logs = [each for each in entries if isinstance(each, Log)]
        for duty in duties:
            files = FilesOfTest(duty.test, RunDirectory(duty.run), ScratchSupply())
            files.take_over(duty.paths)
            if secrets.are_complete:
                notes = files.end(False, logs, log_files.read(duty.shared))
            else:
                notes = files.end(False, [], {})
                notes += ["no output was kept: your redaction hook died with pytest"] * bool(logs)
            if files.directory:
                kept = f"pytest died during {redact(duty.test)}; evidence is in {files.directory}"
                notes.insert(0, escape(kept))
            for note in notes:
                print("procsafe:", note, file=sys.stderr)
