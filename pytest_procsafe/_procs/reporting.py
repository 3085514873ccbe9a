"""Puts children into pytest's reports: what they printed, and that one of them has died."""

from collections import Counter, deque
from contextlib import suppress
from typing import Any

import pytest

from pytest_procsafe._core import verdict
from pytest_procsafe._core.redact import printable
from pytest_procsafe._core.unpatched import os, time
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._procs import CHILDREN_PLUGIN, EVIDENCE_PLUGIN, uncaptured
from pytest_procsafe._procs.launch.stranded import will_of_this_process
from pytest_procsafe._procs.output.transcript import Label, Log, Transcript
from pytest_procsafe._procs.supervisor import Supervisor, supervisors
from pytest_procsafe._session.report_data import add_remark, data_of, set_failed, verdict_of
from pytest_procsafe._session.run_state import RUN, Role, RunState

_MOST_FINISHED = 20  # a test may run thousands of commands, and the last ones tell the most
# A server may log an error, or finish dying, just after the client has seen it.
_QUIET_SECONDS = 0.03
_MOST_QUIET_WAITS = 8


class ChildrenPlugin:
    """Knows the children of this session's every `Procs`. Only runs with one have it."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self.is_in_a_trial = run.role is Role.TRIAL
        self.unreported: list[str] = []  # deaths that are only a note on an exception so far
        self._open: dict[Transcript, None] = {}
        self._finished: deque[Transcript] = deque(maxlen=_MOST_FINISHED)  # during this test
        self._has_failed = False
        self._echo_to: int | None = None
        with uncaptured(run.config):
            self._will = will_of_this_process() if run.role in (Role.MAIN, Role.WORKER) else None
            capture = getattr(run.config.known_args_namespace, "capture", "no")
            if capture == "no" and not self.is_in_a_trial:
                with suppress(OSError):
                    # xdist sends a worker's stdout nowhere.
                    self._echo_to = os.dup(2 if run.role is Role.WORKER else 1)

    @staticmethod
    def of_this_session() -> "ChildrenPlugin":
        session = verdict.sessions[-1]
        plugins = session.config.pluginmanager
        if not isinstance(found := plugins.get_plugin(CHILDREN_PLUGIN), ChildrenPlugin):
            session.start_grading()
            plugins.register(found := ChildrenPlugin(session.config.stash[RUN]), CHILDREN_PLUGIN)
            evidence: Any = plugins.get_plugin(EVIDENCE_PLUGIN)
            if evidence:
                evidence.provide_for_death()
        return found

    def new_transcript(self, label: Label, streams: int) -> Transcript:
        transcript = Transcript(label, streams, self._echo_to, self._will)
        self._open[transcript] = None
        return transcript

    def finish(self, transcript: Transcript) -> None:
        transcript.close()
        del self._open[transcript]
        if transcript.pid:
            self._finished.append(transcript)

    def logs(self) -> list[Log]:
        """Of the children that the current test could use."""
        return [each.log() for each in self._in_use()]

    def _in_use(self) -> list[Transcript]:
        return [*filter(lambda each: each.pid, [*self._open]), *self._finished]

    def _children(self) -> list[Supervisor]:
        return [each for each in supervisors() if each.transcript in self._open]

    def pytest_runtest_logstart(self) -> None:
        self._finished.clear()
        self._has_failed = False
        for transcript in [*self._open]:
            transcript.pass_over()

    def pytest_procsafe_report_ready(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._wait_for_last_words()
        if report.failed or hasattr(report, "wasxfail"):
            self.unreported.clear()
        if report.when == "teardown":
            self._fail_for_deaths(report)
        elif report.failed or hasattr(report, "wasxfail"):
            self._explain_by_deaths(report)
        self._has_failed |= report.failed
        if report.failed or (self._has_failed and report.when == "teardown"):
            self._show_output(report)

    def pytest_unconfigure(self) -> None:
        if self._echo_to is not None and not self._open:
            os.close(self._echo_to)
            self._echo_to = None

    def _wait_for_last_words(self) -> None:
        transcripts = [each.transcript for each in self._children() if not each.job.is_over]
        for _ in range(_MOST_QUIET_WAITS if transcripts else 0):
            before = sum(each.size() for each in transcripts)
            time.sleep(_QUIET_SECONDS)
            if sum(each.size() for each in transcripts) == before:
                return

    def _take_failures(self, child: Supervisor, report: pytest.TestReport) -> list[str]:
        if (failures := child.take_failures()) and not child.job.is_over:
            news = f"{child.transcript.label} {child.ending()} during {report.nodeid}"
            child.obituary = child.obituary or printable(news)
        return failures

    def _fail_for_deaths(self, report: pytest.TestReport) -> None:
        """Of wider fixtures' children. The test's own have been judged as their `Procs` closed."""
        failures, self.unreported = self.unreported, []
        for child in self._children():
            failures += self._take_failures(child, report)
            child.outlived_a_test()
        if not failures:
            return
        text = "\n\n".join(failures)
        if report.failed and verdict_of(report) is Verdict.FAIL and not data_of(report).is_leak:
            add_remark(report, text)
        else:
            set_failed(report, f"{text}\n\n{report.longrepr}" if report.failed else text)

    def _explain_by_deaths(self, report: pytest.TestReport) -> None:
        """A death is the likely cause of a failure, and is then no second one."""
        lines = []
        for child in self._children():
            if child.obituary:
                lines.append(child.obituary)
            lines += child.failures()
            if verdict_of(report) is not Verdict.COULD_NOT_GRADE:
                self._take_failures(child, report)
        if lines and report.failed:
            add_remark(report, "\n".join(lines))

    def _show_output(self, report: pytest.TestReport) -> None:
        # pytest shows a passed teardown's sections, under its failed test, if they have that word.
        phase = "" if report.failed else " at teardown"
        names = {transcript: transcript.label.name() for transcript in self._in_use()}
        namesakes = Counter(names.values())
        for transcript, name in names.items():
            if not (news := transcript.news()):
                continue
            title = f"Captured stdout and stderr of {name}{phase}"
            if namesakes[name] > 1:
                news = f"$ {transcript.label.command()}\n{news}"
            if report.failed and self._run.files.junit:  # which leaves out captured sections
                _add_to_message(report, title, news)
            else:
                report.sections.append((title, news))


def _add_to_message(report: pytest.TestReport, title: str, text: str) -> None:
    if add_section := getattr(report.longrepr, "addsection", None):
        add_section(title, text.removesuffix("\n"))
    else:
        report.longrepr = f"{report.longrepr}\n{f' {title} ':-^80}\n{text}".removesuffix("\n")
