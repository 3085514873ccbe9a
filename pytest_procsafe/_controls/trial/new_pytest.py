"""Runs a test in a new pytest, which has this module as a plugin. PYTEST_DONT_REWRITE

A fork keeps what was computed on import. A new pytest computes it again, with the broken code.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Generator
from pathlib import Path
from typing import NamedTuple

import pytest

from pytest_procsafe._controls.sabotages.files import read_bytes, write_bytes
from pytest_procsafe._controls.source.catalog import Catalog
from pytest_procsafe._controls.source.project import file_of
from pytest_procsafe._controls.trial import failures
from pytest_procsafe._controls.trial.effects import Effect, EffectListener
from pytest_procsafe._controls.trial.trial import TrialEnd, TrialRequest, TrialResult
from pytest_procsafe._core import transport
from pytest_procsafe._core.test_ids import parse_id
from pytest_procsafe._core.unpatched import os, subprocess
from pytest_procsafe._system import signals

_ORDER = "PROCSAFE_NEW_PYTEST"
_ANSWER = ".procsafe/answer"


class _FailedLine(NamedTuple):
    path: Path
    line: int


class _Outcome(NamedTuple):
    test: str  # its name in its module, without a case
    has_passed: bool


def run(trial: TrialRequest, catalog: Catalog, directory: Path) -> TrialResult:
    """In a trial. Every case is run, since their ids may depend on the broken code."""
    item = catalog.tests[trial.test]
    names = {n: parse_id(catalog.tests[n].nodeid).name for n in trial.in_a_new_pytest}
    os.environ[_ORDER] = transport.pack((directory, trial.allowed_effects))
    os.environ.pop("PYTEST_ADDOPTS", None)
    write_bytes(directory / _ANSWER, b"")
    argv = [*_command(item.config), *(f"{item.path}::{name}" for name in names.values())]
    code = subprocess.call(argv, cwd=item.config.invocation_params.dir)
    told = {*transport.unpack_lines(read_bytes(directory / _ANSWER))}
    for effect in (each for each in told if isinstance(each, Effect)):
        return TrialResult(TrialEnd.CONFINED, str(effect))
    result = TrialResult(TrialEnd.FAILED if code else TrialEnd.PASSED)
    for assertion in catalog.candidates(item).all:
        if any(_FailedLine(assertion.text.path, line) in told for line in assertion.lines):
            result.failed.add(assertion.key)
    has_finished = code in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
    for number, name in names.items() if has_finished else ():
        if _Outcome(name, True) in told and _Outcome(name, False) not in told:
            result.passed_tests.add(number)
    return result


def _command(config: pytest.Config) -> list[str]:
    """Without the run's other options, which would start another gate or write its reports."""
    option, argv = config.option, [sys.executable, "-Bm", "pytest"]
    argv += ["--tb=no", f"--rootdir={config.rootpath}", f"--import-mode={option.importmode}"]
    argv += ["-c", str(config.inipath)] if config.inipath else []
    argv += ["--disable-plugin-autoload"] if option.disable_plugin_autoload else []
    # The first would switch the guard on, and xdist gives its workers the second.
    given = (name.strip() for name in option.plugins)
    plugins = [name for name in given if name not in ("procsafe", "no:terminal")]
    argv += [f"-p{name}" for name in (__name__, "pytest_procsafe", *plugins, "no:cacheprovider")]
    settings = [*(option.override_ini or ()), "addopts=", "procsafe_contain=off"]
    return argv + [word for each in settings for word in ("-o", each)]


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    """The first hook, so that no code of the project's has run yet."""
    directory, allowed_effects = transport.unpack(os.environ.pop(_ORDER))
    answer = os.open(directory / _ANSWER, os.O_WRONLY | os.O_APPEND)

    def tell(*messages: object) -> None:
        os.write(answer, transport.pack_lines(messages))

    def on_effect(effect: Effect) -> None:
        if effect.kind not in allowed_effects:
            tell(effect)
            signals.exit_now(1)

    pluginmanager.register(_Teller(tell))
    if allowed_effects is not None:
        EffectListener(str(directory), on_effect).start(with_attributes=True)


class _Teller:
    def __init__(self, tell: Callable[..., None]) -> None:
        self._tell = tell

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.failed or (report.passed and report.when == "call"):
            self._tell(_Outcome(parse_id(report.nodeid).name, report.passed))
        for error in failures.leaves(call.excinfo.value) if call.excinfo else ():
            if failures.is_failure(error):
                steps = traceback.walk_tb(error.__traceback__)
                self._tell(*(_FailedLine(file_of(frame), line) for frame, line in steps))
        return report
