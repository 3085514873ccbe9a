"""Sees a run to its end from outside, and adds to its result what only a keeper can know."""

from pytest_procsafe._core.redact import escape
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._keeper import cleanup
from pytest_procsafe._keeper.briefing import Briefing
from pytest_procsafe._keeper.channel import Channel
from pytest_procsafe._keeper.keeper import Keeper
from pytest_procsafe._keeper.messages import KEEPER_KILLED, Terms
from pytest_procsafe._report import leak_text
from pytest_procsafe._report.run_report import THE_RUN, Entry, Finding, ReportFiles, RunReport


def of_pytest(keeper: Keeper, channel: Channel) -> int:
    """Returns the exit code, as `of_command` and `of_worker` do."""
    briefing = Briefing(channel, Terms())
    late = _see_out(keeper, briefing, "pytest")
    return _amend(briefing, late, keeper.returncode or 0).exit_code()


def of_command(
    keeper: Keeper, channel: Channel, terms: Terms, timeout: float | None, report: str | None
) -> int:
    briefing = Briefing(channel, terms)
    late = _see_out(keeper, briefing, "pytest", timeout)
    returncode = 0 if keeper.timed_out else keeper.returncode or 0
    if report:
        _report_on_command(report, late, returncode)
    progress = briefing.progress
    if progress and progress.is_final and 0 <= returncode != progress.report.exit_code():
        # The program called pytest.main(), and has made something else of its result.
        _amend(briefing, late, progress.report.exit_code())
        return RunReport.of(late, returncode).exit_code()
    return _amend(briefing, late, returncode).exit_code()


def _report_on_command(path: str, late: list[Entry], returncode: int) -> None:
    from pytest_procsafe._report import outputs

    report = RunReport.of(late)
    report.backend = "keeper"
    if returncode:
        verdict = Verdict.FAIL if returncode == 1 else Verdict.COULD_NOT_GRADE
        report.add(Finding(THE_RUN, verdict, f"the command {leak_text.ending(returncode)}"))
    outputs.publish(report, ReportFiles(json=path), [])


def of_worker(keeper: Keeper, channel: Channel, controller: Channel | None) -> int:
    briefing = Briefing(channel, Terms())
    late = _see_out(keeper, briefing, "an xdist worker")
    if controller:
        controller.forward(late)
    return keeper.returncode or 0


def _see_out(
    keeper: Keeper, briefing: Briefing, who: str, timeout: float | None = None
) -> list[Entry]:
    """Wait for the runner, and clean up after it. Returns what it could not know."""
    keeper.channel = briefing.channel
    keeper.wait(timeout)
    briefing.catch_up()
    cleanup.end_workers(keeper, briefing)
    briefing.catch_up()
    progress, returncode = briefing.progress, keeper.returncode or 0
    died = _died(briefing, returncode)
    late: list[Entry] = []
    if keeper.timed_out:
        late.append(Finding(THE_RUN, Verdict.COULD_NOT_GRADE, "the command timed out"))
    elif not keeper.runner:
        late.append(Finding(THE_RUN, Verdict.COULD_NOT_GRADE, KEEPER_KILLED))
    elif died and progress:
        test = briefing.channel.running()
        when = f"while running {test}" if test else "outside any test"
        reason = escape(f"{who} {leak_text.ending(returncode)} {when}")
        late.append(Finding(THE_RUN, Verdict.COULD_NOT_GRADE, reason))
    late += cleanup.clear_up(keeper, briefing, cut_short=died or keeper.timed_out)
    return late + briefing.from_workers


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
        from pytest_procsafe._report import outputs

        # Had the runner lived, it would have told of its own entries.
        files = progress.files if progress else None
        outputs.publish(report, files, [*briefing.entries, *late])
    return report
