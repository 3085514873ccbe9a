"""Runs one test in a trial's process, cut off from everything that the real run records."""

from __future__ import annotations

import faulthandler
import random
import sys
import unittest
from collections.abc import Callable, Generator, Sequence

import pytest

from pytest_procsafe._controls.sabotages.children import Children
from pytest_procsafe._controls.sabotages.kinds import Sabotage
from pytest_procsafe._controls.source.catalog import Catalog
from pytest_procsafe._controls.trial import new_pytest
from pytest_procsafe._controls.trial.effects import Effect, EffectListener
from pytest_procsafe._controls.trial.sabotaged_test import SabotagedTest
from pytest_procsafe._controls.trial.trial import (
    Confinement,
    TrialEnd,
    TrialProgress,
    TrialRequest,
    TrialResult,
    TrialSite,
)
from pytest_procsafe._core import redact, verdict
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._procs import readiness
from pytest_procsafe._session import private
from pytest_procsafe._session.report_data import reason_of, verdict_of
from pytest_procsafe._session.run_state import RunState

_REPORTING_HOOKS = [
    "pytest_runtest_logstart",
    "pytest_runtest_logreport",
    "pytest_runtest_logfinish",
    "pytest_exception_interact",
    "pytest_warning_recorded",
]


class TrialPlugin:
    """Registered only in the fork server, so its hooks are called only in trials."""

    _test: SabotagedTest

    def __init__(
        self, run: RunState, catalog: Catalog, declared: Sequence[Sabotage | Callable[..., object]]
    ) -> None:
        self.run = run
        self._config = run.config
        self._catalog = catalog
        self._declared = declared
        # A fork would be seeded anew, and chance could then pass for the sabotage's doing.
        self._random_state = random.getstate()
        self._reports: list[pytest.TestReport] = []
        self._errors: list[BaseException] = []

    def take_over_session(self) -> None:
        """Once, in the fork server."""
        config = self._config
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2, *private.saved_standard_streams(config)):
            os.dup2(nowhere, descriptor)
        faulthandler.disable()
        _stop_measuring_coverage()
        for name in _REPORTING_HOOKS:
            private.silence(getattr(config.hook, name))
        config.pluginmanager.unregister(name="pdbtrace")
        config.option.usepdb = config.option.trace = False
        config.option.tbstyle = "native"  # the quickest to build, and nobody reads it
        self.run.is_trial = True
        config.pluginmanager.register(self, "procsafe-trial")

    def warm_up(self, trial: TrialRequest) -> None:
        """In the fork server: fills the caches that every trial of this test would fill anew."""
        item = self._catalog.tests[trial.test]
        _ = item.location, self._catalog.candidates(item)
        if trial.is_recorded:
            redact.secrets_of()

    def perform(
        self,
        trial: TrialRequest,
        site: TrialSite,
        on_effect: Callable[[Effect], None],
        on_progress: Callable[[TrialProgress], None],
    ) -> TrialResult:
        """In the trial's process."""
        _renew_event_loops()
        private.capture_apart(self._config)
        private.move_basetemp(self._config, site.directory)
        _make_hypothesis_forgetful()
        random.setstate(self._random_state)
        readiness.patience = trial.ready_within
        sabotage = (
            self._declared[trial.sabotage] if isinstance(trial.sabotage, int) else trial.sabotage
        )
        children = Children(site.directory, self._catalog.project, site.private)
        if trial.in_a_new_pytest and isinstance(sabotage, Sabotage):
            with sabotage.spread(children):
                return new_pytest.run(trial, self._catalog, site.directory)
        effects = EffectListener(str(site.directory), on_effect) if trial.is_for_search else None
        test = self._test = SabotagedTest(
            trial, sabotage, self._catalog, effects, children, on_progress
        )
        if trial.when == "setup":
            _precede(test.item, "setup", test.prepare)
        vars(test.item)["repr_failure"] = lambda *args, **kwargs: "failed"
        if effects:
            effects.start(with_attributes=site.confinement is Confinement.LANDLOCK)
        self._config.hook.pytest_runtest_protocol(item=test.item, nextitem=None)
        return test.result(*self._ending(), self._errors)

    def _ending(self) -> tuple[TrialEnd, str]:
        for report in self._reports:
            if verdict_of(report) is verdict.Verdict.COULD_NOT_GRADE and not self._errors:
                return TrialEnd.FAILED, f"could not be graded: {reason_of(report)}"
        if self._errors or any(report.failed for report in self._reports):
            return TrialEnd.FAILED, "failed"
        if any(hasattr(report, "wasxfail") for report in self._reports):
            return TrialEnd.SKIPPED, "is expected to fail"
        # A subtest's report comes before the test's own, and its skip is not the test's.
        if any(report.skipped for report in {r.when: r for r in self._reports}.values()):
            return TrialEnd.SKIPPED, "is skipped"
        return TrialEnd.PASSED, ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool:
        """Once, whatever a plugin for reruns would do."""
        private.run_phases(item)
        return True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        if self._test.trial.when == "call":
            self._test.prepare()
        case = getattr(item, "instance", None)
        if isinstance(case, unittest.TestCase):
            _precede(case, "tearDown", self._test.finish)
        with self._test.calling():
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self._reports.append(report)
        error = call.excinfo.value if call.excinfo else None
        if report.failed and error is not None and not isinstance(error, verdict.CouldNotGrade):
            self._errors.append(error)
        return report


def _precede(owner: object, method: str, first: Callable[[], None]) -> None:
    then = getattr(owner, method)

    def both() -> None:
        first()
        then()

    setattr(owner, method, both)


def _renew_event_loops() -> None:
    """As gevent's and eventlet's own `os.fork` would have, where we used the real one."""
    if gevent := sys.modules.get("gevent.hub"):
        gevent.reinit()
    if eventlet := sys.modules.get("eventlet.hubs"):
        eventlet.use_hub()


def _stop_measuring_coverage() -> None:
    """Here, and in the programs that a trial starts."""
    if coverage := sys.modules.get("coverage"):
        stopped = None
        while (current := coverage.Coverage.current()) not in (None, stopped):
            current.stop()
            stopped = current
    for name in list(os.environ):
        if name.startswith(("COV_CORE_", "COVERAGE_PROCESS_")):
            del os.environ[name]


def _make_hypothesis_forgetful() -> None:
    """The same examples in every trial, none stored and none shrunk, whatever a test's settings."""
    if hypothesis := sys.modules.get("hypothesis"):
        phases = (hypothesis.Phase.explicit, hypothesis.Phase.generate)
        fixed = {"database": None, "derandomize": True, "phases": phases}
        # A trial is traced, and may share its core.
        fixed |= {"deadline": None, "suppress_health_check": tuple(hypothesis.HealthCheck)}
        # Its plugin would import libcst after each failure, for long enough to look like a hang.
        sys.modules["hypothesis.extra._patching"] = None  # type: ignore[assignment]
        for name, value in fixed.items():
            constant = property(lambda _, value=value: value, lambda *_: None)  # type: ignore[misc]
            type.__setattr__(hypothesis.settings, name, constant)
