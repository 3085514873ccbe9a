"""Contains a run of pytest, and tells the keeper which test made what."""

import argparse
import os
import sys
from collections.abc import Generator, Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

import pytest

from pytest_procsafe._containment import housekeeping, layout, litter
from pytest_procsafe._containment.container import Container, NotContained, refusal
from pytest_procsafe._containment.litter import LitterFails, Made, MadeBy, Note
from pytest_procsafe._containment.terms import ContainerTerms
from pytest_procsafe._core import descriptors, transport, unpatched
from pytest_procsafe._core.redact import escape, printable
from pytest_procsafe._core.test_ids import parse_id
from pytest_procsafe._files import names
from pytest_procsafe._files.directory import is_within
from pytest_procsafe._guard import startup
from pytest_procsafe._keeper import channel
from pytest_procsafe._session.run_state import Role, RunState

if TYPE_CHECKING:
    from pytest_procsafe._containment.evidence import LitterEvidence


def switch_on(run: RunState, options: argparse.Namespace, is_late: bool) -> None:
    """With the guard. It returns only in a process that is contained."""
    settings, said = run.settings, []
    wants_network = settings.contain == "network"
    evidence_home = names.evidence_home(settings.artifacts, str(run.config.rootpath))
    terms = ContainerTerms(wants_network, _plan(run, options, evidence_home))
    if not ContainerTerms.inherited():
        housekeeping.reap_old_scratch()
        said = housekeeping.prune_evidence(evidence_home)
    try:
        why_not = startup.switch_on(run, is_late, Container(terms))
    except NotContained as error:
        refuse(run, str(error))
    # Where it could not fork, it may be an xdist worker, or under `procsafe run --contain`.
    actual = ContainerTerms.inherited() if channel.nearest_keeper() == 1 else None
    if why_not or not actual or wants_network > actual.has_own_network:
        advice = f"start it with `procsafe run --contain{'=network' * wants_network}`"
        cause = f" ({why_not})" if why_not else ""
        refuse(run, f"it has no keeper of its own{cause}. To have one, {advice}.")
    run.config.pluginmanager.register(ContainedRun(run, actual, said), "procsafe-containment")


def refuse(run: RunState, reason: str) -> NoReturn:
    """Before any conftest.py, which could do what containment was asked for to prevent."""
    from pytest_procsafe._report import outputs

    finding = refusal(reason)
    run.report.add(finding)
    outputs.publish(run.report, run.files, [finding])
    sys.exit(run.report.exit_code())


def _plan(run: RunState, options: argparse.Namespace, evidence_home: str) -> layout.Layout:
    config, given = run.config, vars(options)
    root = str(config.rootpath)
    inputs = [root, str(config.inipath or root), *run.settings.contain_share]
    inputs += [parse_id(each).file for each in options.file_or_dir]
    coverage = given.get("cov_report")
    outputs = [
        run.files.json,
        run.files.junit,
        given.get("htmlpath"),
        given.get("log_file"),
        given.get("debug"),
        *(coverage.values() if isinstance(coverage, dict) else ()),
        os.environ.get("COVERAGE_FILE"),
    ]
    with suppress(ValueError):  # under `-p no:logging`
        outputs.append(config.getini("log_file"))
    directories = [evidence_home]
    with suppress(ValueError):  # under `-p no:cacheprovider`
        directories.append(os.path.join(root, os.path.expandvars(config.getini("cache_dir"))))
    if basetemp := given.get("basetemp"):
        directories.append(basetemp)
    # As a file in each, so that the directory is made and shared.
    outputs += [
        os.path.join(each, "file")
        for each in directories
        if not is_within(os.path.realpath(each), os.path.realpath(root))
    ]
    return layout.plan(inputs, filter(None, outputs))


class ContainedRun:
    """After each test, it notes what is new in the private directories."""

    def __init__(self, run: RunState, terms: ContainerTerms, said: list[str]) -> None:
        self._said = said
        self._run = run
        self._terms = terms
        self._expected = terms.layout.expected
        self._stamps = dict.fromkeys(terms.layout.watched, (0, 0))
        self._seen: dict[str, set[Made]] = {path: set() for path in self._stamps}
        self._reports: list[pytest.TestReport] = []
        run.report.sections["litter"] = []
        if run.settings.litter_fails:
            self._tell_keeper([LitterFails()])

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        """pytest removes its `--basetemp` and makes it anew, which it cannot do to a mount."""
        if (given := config.option.basetemp) and os.path.realpath(given) in self._expected:
            config.option.basetemp = os.path.join(given, "contained")

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_setupnodes(self, config: pytest.Config) -> None:
        if self._terms.has_own_network and config.pluginmanager.hasplugin("rerunfailures"):
            raise pytest.UsageError(
                "pytest-rerunfailures connects each xdist worker to the controller, which a worker "
                "with its own network cannot reach: give `-p no:rerunfailures`"
            )
        data_file = os.path.realpath(os.environ.get("COVERAGE_FILE", ""))
        if data_file in self._terms.layout.carried_out and config.pluginmanager.hasplugin("_cov"):
            raise pytest.UsageError(
                f"each xdist worker would write its coverage data to a {os.path.dirname(data_file)}"
                " that no other can see: put $COVERAGE_FILE in a directory of its own"
            )

    def pytest_report_header(self) -> str:
        network = ["network"] * self._terms.has_own_network
        own = ", ".join(["processes", *network, *self._terms.layout.private])
        return escape(f"procsafe: contained, with its own {own}")

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for line in self._said:
            terminalreporter.write_line(f"procsafe: {line}")

    def pytest_collection_finish(self) -> None:
        self._note_litter(None)

    def pytest_unconfigure(self) -> None:
        self._note_litter(None)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # Not its outcome, which xfail and our own grading have yet to change.
        self._reports.append(report)
        if report.when == "teardown":
            self._note_litter(item.nodeid)
            self._reports.clear()
        return report

    def _look(self) -> list[Made]:
        new: list[Made] = []
        for directory, stamp in self._stamps.items():
            try:
                status = unpatched.os.stat(directory)
            except OSError:
                continue
            # The time may be coarse, but a directory's size in a tmpfs counts its entries.
            if (now := (status.st_mtime_ns, status.st_size)) != stamp:
                self._stamps[directory] = now
                entries = set(litter.entries_of(directory, self._expected))
                new += entries - self._seen[directory]
                self._seen[directory] = entries
        return new

    def _note_litter(self, test: str | None) -> None:
        if not (new := self._look()) or self._run.role is Role.TRIAL:
            return
        failed = test if test and self._has_failed(test) else None
        notes, maker = [], test and printable(test)
        with descriptors.room():
            for made in new:
                remarks = self._evidence.keep(failed, made[0]) if failed else ()
                notes.append(MadeBy(made, printable(made[0]), maker, remarks))
            self._tell_keeper(notes)

    def _has_failed(self, test: str) -> bool:
        """What was heard or leaked in the teardown is not on its report yet."""
        leaked = any(leak.failed_test == test for leak in self._run.report.leaks)
        return leaked or bool(self._run.heard) or any(each.failed for each in self._reports)

    @cached_property
    def _evidence(self) -> "LitterEvidence":
        from pytest_procsafe._containment.evidence import LitterEvidence

        return LitterEvidence(self._run.config)

    def _tell_keeper(self, notes: Iterable[Note]) -> None:
        with suppress(OSError):  # a test may have given up root
            file = unpatched.os.open(self._terms.notes, os.O_WRONLY | os.O_APPEND)
            unpatched.os.write(file, transport.pack_lines(notes))
            unpatched.os.close(file)
