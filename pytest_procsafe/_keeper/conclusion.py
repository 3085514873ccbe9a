"""Sees a run to its end from outside, and adds to its result what only a keeper can know."""

from pytest_procsafe._core.redact import escape
from pytest_procsafe._core.unpatched import signal
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._keeper import cleanup
from pytest_procsafe._keeper.briefing import Briefing
from pytest_procsafe._keeper.channel import Channel
from pytest_procsafe._keeper.enclosure import Enclosure, LateResult
from pytest_procsafe._keeper.keeper import Keeper
from pytest_procsafe._keeper.messages import KEEPER_KILLED, Progress, Terms
from pytest_procsafe._keeper.watchdog import Watchdog
from pytest_procsafe._report import leak_text, outputs
from pytest_procsafe._report.run_report import (
    THE_RUN,
    Entry,
    Finding,
    GradedTest,
    ReportFiles,
    RunReport,
    stamp,
)
from pytest_procsafe._system import signals


def of_pytest(keeper: Keeper, channel: Channel, enclosure: Enclosure | None) -> int:
    """Returns the exit code, as `of_command` and `of_worker` do."""
    briefing = Briefing(channel, Terms())
    late, returncode = _see_out(keeper, briefing, enclosure)
    report = _amend(briefing, late, returncode)
    if enclosure and (lost := enclosure.carry_out()):
        _add_lost(lost, report, briefing, enclosure)
    return report.exit_code()


def of_command(
    keeper: Keeper, channel: Channel, enclosure: Enclosure | None, terms: Terms, path: str | None
) -> int:
    briefing = Briefing(channel, terms)
    late, returncode = _see_out(keeper, briefing, enclosure)
    if path:
        _report_on_command(path, late, returncode)
    progress = briefing.progress
    if progress and progress.is_final and 0 <= returncode != progress.report.exit_code():
        # The program called pytest.main(), and has made something else of its result.
        _amend(briefing, late, progress.report.exit_code())
        report = RunReport.of(late.entries, returncode)
    else:
        report = _amend(briefing, late, returncode)
    if enclosure and (lost := enclosure.carry_out()):
        if path:
            _report_on_command(path, late._replace(entries=[*late.entries, *lost]), returncode)
        _add_lost(lost, report, briefing, enclosure)
    return report.exit_code()


def _add_lost(
    lost: list[Entry], report: RunReport, briefing: Briefing, enclosure: Enclosure
) -> None:
    for entry in lost:
        report.add(entry)
    outputs.publish(report, briefing.progress.files if briefing.progress else None, lost)
    enclosure.carry_out()  # the reports may be among the files


def _report_on_command(path: str, late: LateResult, returncode: int) -> None:
    report = RunReport.of(late.entries)
    report.backend = "keeper"
    report.sections |= late.sections
    if returncode:
        verdict = Verdict.FAIL if returncode == 1 else Verdict.COULD_NOT_GRADE
        report.add(Finding(THE_RUN, verdict, f"the command {leak_text.ending(returncode)}"))
    outputs.publish(report, ReportFiles(json=path), [])


def of_worker(
    keeper: Keeper, channel: Channel, enclosure: Enclosure | None, controller: Channel | None
) -> int:
    briefing = Briefing(channel, Terms())
    late, _ = _see_out(keeper, briefing, enclosure, is_worker=True)
    if controller:
        controller.forward(late.entries)
    return keeper.returncode or 0


def _see_out(
    keeper: Keeper, briefing: Briefing, enclosure: Enclosure | None, is_worker: bool = False
) -> tuple[LateResult, int]:
    """Wait for the runner, and clean up. Returns what it could not know, and its return code."""
    keeper.channel = briefing.channel
    watchdog = Watchdog(keeper, briefing, enclosure)
    ending = watchdog.wait(is_worker)
    briefing.catch_up()
    # A runner that we have to end has no return code of its own.
    timed_out, returncode = keeper.returncode is None, keeper.returncode or 0
    if timed_out and is_worker and watchdog.is_idle():
        ending = None
    ends_pytest = timed_out and briefing.progress is not None
    if ends_pytest:  # not yet killed, so that its workers stay as they are
        signals.signal_child(keeper.runner, signal.SIGSTOP)
    cleanup.end_workers(keeper, briefing, timed_out)
    if ends_pytest:
        signals.signal_child(keeper.runner, signal.SIGKILL)
        keeper.wait(None)
    briefing.catch_up()
    is_stuck_exit = ending is not None and ending.verdict is Verdict.FAIL
    cut_short = (timed_out or _died(briefing, returncode)) and not is_stuck_exit
    # xdist kills a worker whose exit handlers take 10 s, and thinks nothing of it.
    is_xdists_doing = is_worker and briefing.exiting and returncode == -signal.SIGKILL
    if cut_short and not (timed_out or is_xdists_doing):
        ending = _death(keeper, briefing, is_worker)
    late: list[Entry] = [ending] if ending else []
    if ending and (test := briefing.channel.running()):
        late.append(GradedTest(test, ending.verdict, ending.text.partition("\n")[0]))
    late += cleanup.clear_up(keeper, briefing, cut_short, waits=not (cut_short or timed_out))
    late += briefing.from_workers
    left = enclosure.inspect(briefing, cut_short) if enclosure else LateResult([], {})
    return LateResult(late + left.entries, left.sections), returncode


def _death(keeper: Keeper, briefing: Briefing, is_worker: bool) -> Finding | None:
    if not keeper.runner:
        return Finding(THE_RUN, Verdict.COULD_NOT_GRADE, KEEPER_KILLED)
    if briefing.progress is None:
        return None
    channel, how = briefing.channel, leak_text.ending(keeper.returncode)
    when = f"while running {test}" if (test := channel.running()) else "outside any test"
    reason = escape(f"{'an xdist worker' if is_worker else 'pytest'} {how} {when}")
    # pytest-timeout's thread ends the interpreter.
    text = f"{reason}\n\n{channel.explanation(channel.timer())}".rstrip()
    return Finding(THE_RUN, Verdict.COULD_NOT_GRADE, text)


def _died(briefing: Briefing, returncode: int) -> bool:
    return returncode < 0 or (briefing.progress is not None and not briefing.progress.is_final)


def _amend(briefing: Briefing, late: LateResult, returncode: int) -> RunReport:
    progress = briefing.progress
    report = progress.report if progress else RunReport()
    is_as_foreseen = progress is not None and returncode == report.exit_code()
    if progress is None or _died(briefing, returncode):
        report.returncode = returncode
    elif not is_as_foreseen:
        report.end_with(returncode)
    # Had the runner lived, it would have told of its own entries.
    untold = [*briefing.entries, *late.entries]
    for entry in untold:
        report.add(entry)
    sections, report.sections = report.sections, report.sections | late.sections
    if late.entries or sections != report.sections or (progress and not is_as_foreseen):
        outputs.publish(report, _files(progress) if progress else None, untold)
    return report


def _files(progress: Progress) -> ReportFiles:
    files, verdicts = progress.files, {each.verdict for each in progress.report.tests.values()}
    is_right = progress.is_final or progress.has_graded_junit or verdicts <= {Verdict.PASS, None}
    return files if is_right else files._replace(earlier_junit=stamp(files.junit))
