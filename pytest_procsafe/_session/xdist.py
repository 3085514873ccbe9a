"""Carries what a worker adds to the run over to xdist's controller."""

from typing import Any

import pytest

from pytest_procsafe._core import transport
from pytest_procsafe._report.run_report import Entry
from pytest_procsafe._session.report_data import data_of, set_data
from pytest_procsafe._session.run_state import ATTRIBUTE, RunState


class FromWorker:
    """With the next report, so that little is lost if the worker dies; the rest when it ends."""

    def __init__(self, run: RunState) -> None:
        self._run = run

    def _take(self) -> tuple[object, ...]:
        unsent, self._run.unsent = self._run.unsent, []
        return tuple(unsent)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._run.unsent:
            set_data(report, data_of(report)._replace(from_worker=self._take()))

    def send_the_rest(self) -> None:
        run, rest = self._run, self._take()
        if run.interruption and run.keeper:  # the controller has stopped listening
            run.keeper.forward([each for each in rest if isinstance(each, Entry)])
        else:
            vars(run.config)["workeroutput"][ATTRIBUTE] = transport.pack(rest)


class ToController:
    def __init__(self, run: RunState) -> None:
        self._run = run

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, ATTRIBUTE):
            for data in data_of(report).from_worker:
                self._run.add(data)

    @pytest.hookimpl(tryfirst=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if packed := getattr(node, "workeroutput", {}).pop(ATTRIBUTE, None):
            for data in transport.unpack(packed):
                self._run.add(data)
