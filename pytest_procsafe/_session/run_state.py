"""What our features share during one run of pytest."""

from __future__ import annotations

import argparse
import enum
import os
import shlex
from collections import defaultdict
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

import pytest

from pytest_procsafe._core import unpatched
from pytest_procsafe._core.verdict import CouldNotGrade, Verdict
from pytest_procsafe._report.leak import Leak
from pytest_procsafe._report.run_report import (
    Entry,
    Finding,
    ReportFiles,
    RunReport,
    stamp,
)
from pytest_procsafe._session import settings

if TYPE_CHECKING:
    from pytest_procsafe._keeper.channel import Channel

T = TypeVar("T")
Report = pytest.TestReport | pytest.CollectReport

RUN = pytest.StashKey["RunState"]()
ATTRIBUTE = "procsafe"  # on a report: see `ReportData`


class Role(enum.Enum):
    """What this process is to the run."""

    MAIN = enum.auto()  # it gives the result, also as xdist's controller
    WORKER = enum.auto()  # xdist's
    TRIAL = enum.auto()  # a fork that runs one test for a control, and keeps nothing
    FORK = enum.auto()  # a test's, or another plugin's


class RunState:
    """The settings and the result so far. It is in `config.stash[RUN]`."""

    def __init__(self, config: pytest.Config, options: argparse.Namespace) -> None:
        self.config = config
        self.files = ReportFiles()
        self.find_files(options)  # first, for a bad setting ends the run
        self.settings = settings.read(config, options)
        self.report = RunReport(self.settings.could_not_grade_exit)
        self.report.known_leaks = self.settings.known_leaks
        self.report.config_file = config.inipath.name if config.inipath else None
        self.is_guarded = False
        self.is_trial = False
        self.interruption: BaseException | None = None  # Ctrl-C, or pytest.exit()
        self.keeper: Channel | None = None  # if there is one that ends this run
        self.logged: list[Report] = []
        self.heard: list[CouldNotGrade | AssertionError] = []  # and not yet put on a report
        self.unsent: list[object] = []  # what a worker has yet to tell its controller
        self.untold: list[Entry] = []  # what the user has yet to be shown
        self._notes: dict[type, list[Any]] = defaultdict(list)
        self.pid = os.getpid()

    def find_files(self, options: argparse.Namespace, junit: str | None = None) -> None:
        """Again once pytest is configured: a conftest.py may have changed the options."""
        json = _path(self.config, options.procsafe_report)
        if json != self.files.json:
            _void_earlier_report(json)
        junit = junit or _path(self.config, os.path.expandvars(vars(options).get("xmlpath") or ""))
        self.files = ReportFiles(json, junit, stamp(junit))

    @property
    def role(self) -> Role:
        if self.is_trial:
            return Role.TRIAL
        if unpatched.os.getpid() != self.pid:
            return Role.FORK
        return Role.WORKER if hasattr(self.config, "workerinput") else Role.MAIN

    @property
    def was_asked_for(self) -> bool:
        """By the guard or an option. Otherwise we change no result but those of our own checks."""
        return self.is_guarded or self.settings.runs_controls or self.files.json is not None

    def add(self, data: object) -> None:
        """An entry for the result, or a feature's own note. It reaches xdist's controller too."""
        role = self.role
        if role is Role.WORKER:
            self.unsent.append(data)
        if not isinstance(data, Entry):
            self._notes[type(data)].append(data)
            return
        self.report.add(data)
        if isinstance(data, Finding | Leak):
            self.untold.append(data)
        if self.keeper and role is Role.MAIN:
            self.keeper.send(data)

    def add_finding(self, title: str, verdict: Verdict, text: str, shown: bool = False) -> None:
        from pytest_procsafe._core.redact import printable

        self.add(Finding(printable(title), verdict, printable(text), shown))

    def notes(self, kind: type[T]) -> list[T]:
        return self._notes[kind]


def _path(config: pytest.Config, name: str | None) -> str | None:
    return str(config.invocation_params.dir / os.path.expanduser(name)) if name else None


def void_report_early(config: Any) -> None:
    """As we are loaded, before the options are parsed: the next plugin may crash."""
    with suppress(ValueError, pytest.UsageError):
        given = [*config.getini("addopts"), *shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))]
        words = [
            word
            for each in (*given, *config.invocation_params.args)
            for word in str(each).split("=", 1)
        ]
        for option, name in pairwise(words):
            if option == "--procsafe-report" and not name.startswith("-"):
                _void_earlier_report(_path(config, name))


def _void_earlier_report(path: str | None) -> None:
    if path:
        from pytest_procsafe._report import outputs

        try:
            outputs.void_earlier_report(path)
        except OSError as error:
            raise pytest.UsageError(f"--procsafe-report: {error}") from None
