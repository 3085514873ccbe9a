"""The part of the session that every run has. It loads the rest once something needs it."""

from __future__ import annotations

import argparse
import threading
from collections.abc import Generator
from functools import cached_property
from typing import TYPE_CHECKING

import pytest

from pytest_procsafe._core import descriptors, verdict
from pytest_procsafe._core.verdict import CouldNotGrade, Verdict
from pytest_procsafe._report.run_report import THE_RUN
from pytest_procsafe._session import private
from pytest_procsafe._session.run_state import ATTRIBUTE, RUN, Report, Role, RunState

if TYPE_CHECKING:
    from pytest_procsafe._session.grading import Grader
    from pytest_procsafe._session.results import Results
    from pytest_procsafe._session.xdist import FromWorker

_PLUGIN = pytest.StashKey["SessionPlugin"]()


def start(config: pytest.Config, options: argparse.Namespace) -> SessionPlugin:
    if _PLUGIN not in config.stash:
        config.stash[RUN] = RunState(config, options)
        config.stash[_PLUGIN] = SessionPlugin(config.stash[RUN])
    return config.stash[_PLUGIN]


def start_grading(config: pytest.Config) -> None:
    """From now on each report is graded, and goes through `pytest_procsafe_report_ready`."""
    config.stash[_PLUGIN].start_grading()


class SessionPlugin:
    """Keeps pytest's reports, and concludes the run. Until we have a part in it, that is all."""

    def __init__(self, run: RunState) -> None:
        self.config = run.config
        self._run = run
        self._grader: Grader | None = None
        self._loading = threading.Lock()
        self._worker: FromWorker | None = None
        self._junit_cases: private.JUnitCases | None = None
        self._follows_each_test = False
        self._saw_our_data = False
        self._gave_up = False
        self.config.pluginmanager.register(self, "procsafe-session")
        self.config.add_cleanup(self._close)
        verdict.sessions.append(self)

    def start_grading(self) -> Grader:
        with self._loading:
            if self._grader is None:
                with descriptors.room():
                    from pytest_procsafe._session.grading import Grader

                self._grader = Grader(self._run)
                self.config.pluginmanager.register(self._grader, "procsafe-grader")
            return self._grader

    def hear(self, error: CouldNotGrade | AssertionError) -> None:
        grader = self.start_grading()
        self._run.heard.append(error)
        if threading.current_thread() is not threading.main_thread():
            grader.quiet_threads()

    @cached_property
    def _results(self) -> Results:
        from pytest_procsafe._session.results import Results

        return Results(self._run)

    def _has_a_part(self) -> bool:
        """Whether the result is ours to give. A suite that uses nothing of ours keeps pytest's."""
        run = self._run
        if run.role is not Role.MAIN:
            return False
        if run.was_asked_for or run.report.findings:
            return True
        return self._saw_our_data and self._results.any_is_ours()

    def gives_up_on(self, error: BaseException) -> bool:
        """Whether this error, from outside any test, only means that nothing more is graded."""
        from pytest_procsafe._session import errors

        if isinstance(error, SystemExit) and not error.code and self._run.was_asked_for:
            self._run.add_finding(THE_RUN, Verdict.COULD_NOT_GRADE, "sys.exit() ended it early")
        elif not errors.reasons_in(error):
            return False
        self._gave_up = True
        return True

    def pause(self) -> None:
        """Until the session: pytester may only want the configuration, and never start one."""
        if self in verdict.sessions:
            verdict.sessions.remove(self)

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self) -> int | None:
        self.pause()
        verdict.sessions.append(self)
        if not self._gave_up:
            return None
        self.start_grading().blame_the_run()
        return self._run.report.exit_code()

    def configure(self) -> None:
        """After pytest's own plugins have been."""
        run = self._run
        if run.role is Role.WORKER:
            from pytest_procsafe._session.xdist import FromWorker

            self._worker = FromWorker(run)
            self.config.pluginmanager.register(self._worker, "procsafe-worker")
        else:
            self._junit_cases = private.JUnitCases.of(self.config)
            before = run.files
            run.find_files(self.config.option, getattr(self._junit_cases, "path", None))
            if run.keeper and run.files != before:
                run.keeper.tell_progress(run.report, run.files, is_final=False)
        if run.was_asked_for and run.files.any:
            descriptors.reserve()
            self.start_grading()  # for each reason that is written must be redacted
            self._follows_each_test = run.keeper is not None
        elif run.settings.runs_controls:
            self.start_grading()

    def pytest_report_header(self) -> str | None:
        if self._run.is_guarded:
            return None
        if self._run.settings.are_for_the_guard:
            return "procsafe: the guard is off, so its settings do nothing: give `-p procsafe`"
        if "pytest_procsafe" in self.config.option.plugins:
            return "procsafe: to find leaks, give `-p procsafe` in place of `-p pytest_procsafe`"
        return None

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        from pytest_procsafe._session.xdist import ToController

        self.config.pluginmanager.register(ToController(self._run), "procsafe-controller")
        self.start_grading()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self,
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        if self._grader:
            self._grader.blame_the_run()
        report = yield
        if self._grader:
            self._grader.grade_collection(report)
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.pytest_runtest_logreport(report)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: Report) -> None:
        self._run.logged.append(report)
        if self._junit_cases:
            self._junit_cases.note(report.nodeid)
        if report.outcome == "failed" or self._follows_each_test:
            self._saw_our_data |= hasattr(report, ATTRIBUTE)
            if self._run.keeper and self._run.role is Role.MAIN:
                with descriptors.room():  # the keeper must know, should it have to end the run
                    self._results.catch_up()

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._run.interruption = excinfo.value

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        """After every plain implementation, and before the terminal's summary."""
        try:
            yield
        except (SystemExit, pytest.exit.Exception) as error:
            if not self._has_a_part():
                raise
            status = error.code or 0 if isinstance(error, SystemExit) else error.returncode
            if status is not None:  # which we may have to overrule
                session.exitstatus = status if isinstance(status, int) else 1
        except KeyboardInterrupt as error:
            self._run.interruption = error
            raise
        except BaseException as error:  # from the teardown of a session that stopped early
            if not self.gives_up_on(error):
                if self._has_a_part():
                    self._run.add_finding(
                        THE_RUN, Verdict.FAIL, f"its last teardown raised {error!r}"
                    )
                raise
        finally:
            self.config.hook.pytest_procsafe_session_over(session=session)
            if self._grader:
                self._grader.blame_the_run()
        if self._worker:
            self._worker.send_the_rest()
        elif self._has_a_part():
            self._present(session)

    def _present(self, session: pytest.Session) -> None:
        run = self._run
        self._results.settle(session)
        did_not_pass = run.report.verdict is not Verdict.PASS
        if did_not_pass and self._junit_cases and run.files.has_junit:
            self._results.regrade_junit(self._junit_cases.ids)
            if run.keeper:
                run.keeper.tell_progress(run.report, run.files, False, has_graded_junit=True)
        if did_not_pass or self.config.hook.pytest_procsafe_summary.get_hookimpls():
            from pytest_procsafe._session import terminal

            terminal.show(run)

    @pytest.hookimpl(wrapper=True)
    def pytest_unconfigure(self) -> Generator[None]:
        try:
            yield
        except CouldNotGrade:
            return  # it has been heard

    def _close(self) -> None:
        """The last thing that pytest does, and only now is its exit status final."""
        run = self._run
        self.pause()
        if self._grader:
            self._grader.blame_the_run()
        session = private.session_of(self.config)
        if (session or self._gave_up) and self._has_a_part():
            self._results.publish(session)
        run.untold.clear()
        if run.keeper and run.role in (Role.MAIN, Role.WORKER):
            run.keeper.tell_progress(run.report, run.files, is_final=True)
