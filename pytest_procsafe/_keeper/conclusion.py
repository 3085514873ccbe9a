"""Sees a run to its end from outside, and adds to its result what only a keeper can know."""

from pytest_procsafe._core.redact import escape
from pytest_procsafe._core.unpatched import signal
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._keeper import cleanup
from pytest_procsafe._keeper.briefing import Briefing
from pytest_procsafe._keeper.channel import Channel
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


def of_pytest(keeper: Keeper, channel: Channel) -> int:
    """Returns the exit code, as `of_command` and `of_worker` do."""
    briefing = Briefing(channel, Terms())
    return _amend(briefing, *_see_out(keeper, briefing)).exit_code()


def of_command(keeper: Keeper, channel: Channel, terms: Terms, report: str | None) -> int:
    briefing = Briefing(channel, terms)
    late, returncode = _see_out(keeper, briefing)
    if report:
        _report_on_command(report, late, returncode)
    progress = briefing.progress
    if progress and progress.is_final and 0 <= returncode != progress.report.exit_code():
        # The program called pytest.main(), and has made something else of its result.
        _amend(briefing, late, progress.report.exit_code())
        return RunReport.of(late, returncode).exit_code()
    return _amend(briefing, late, returncode).exit_code()


def _report_on_command(path: str, late: list[Entry], returncode: int) -> None:
    report = RunReport.of(late)
    report.backend = "keeper"
    if returncode:
        verdict = Verdict.FAIL if returncode == 1 else Verdict.COULD_NOT_GRADE
        report.add(Finding(THE_RUN, verdict, f"the command {leak_text.ending(returncode)}"))
    outputs.publish(report, ReportFiles(json=path), [])


def of_worker(keeper: Keeper, channel: Channel, controller: Channel | None) -> int:
    briefing = Briefing(channel, Terms())
    late, _ = _see_out(keeper, briefing, is_worker=True)
    if controller:
        controller.forward(late)
    return keeper.returncode or 0


def _see_out(
    keeper: Keeper, briefing: Briefing, is_worker: bool = False
) -> tuple[list[Entry], int]:
    """Wait for the runner, and clean up. Returns what it could not know, and its return code."""
    keeper.channel = briefing.channel
    watchdog = Watchdog(keeper, briefing)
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
    return [*late, *briefing.from_workers], returncode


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


def _amend(briefing: Briefing, late: list[Entry], returncode: int) -> RunReport:
    progress = briefing.progress
    report = progress.report if progress else RunReport()
    is_as_foreseen = progress is not None and returncode == report.exit_code()
    if progress is None or _died(briefing, returncode):
        report.returncode = returncode
    elif not is_as_foreseen:
        report.end_with(returncode)
    for entry in [*briefing.entries, *late]:
        report.add(entry)
    if late or (progress and not is_as_foreseen):
        # Had the runner lived, it would have told of its own entries.
        outputs.publish(report, _files(progress) if progress else None, [*briefing.entries, *late])
    return report


def _files(progress: Progress) -> ReportFiles:
    files, verdicts = progress.files, {each.verdict for each in progress.report.tests.values()}
    is_right = progress.is_final or progress.has_graded_junit or verdicts <= {Verdict.PASS, None}
    return files if is_right else files._replace(earlier_junit=stamp(files.junit))
