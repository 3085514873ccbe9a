"""`procsafe run --contain`."""

from collections.abc import Callable
from itertools import pairwise
from typing import NoReturn

from pytest_procsafe._containment import housekeeping, layout
from pytest_procsafe._containment.container import Container, NotContained, refusal
from pytest_procsafe._containment.terms import ContainerTerms
from pytest_procsafe._keeper import launch
from pytest_procsafe._report import outputs
from pytest_procsafe._report.run_report import ReportFiles, RunReport
from pytest_procsafe._system import signals

# The command is often pytest.
_REPORT_OPTIONS = ("--junitxml", "--junit-xml", "--procsafe-report")


def run_command(
    has_own_network: bool,
    shared: list[str],
    command: launch.Request,
    prepare: Callable[[], None],
    finish: Callable[[int], None],
) -> NoReturn:
    """As `launch.run_command`."""
    words = [word for each in command.argv for word in each.split("=", 1)]
    reports = [path for option, path in pairwise(words) if option in _REPORT_OPTIONS]
    programs = [program for program in command.argv[:1] if "/" in program]
    places = layout.plan([*shared, *programs], filter(None, [command.report, *reports]))
    housekeeping.reap_old_scratch()
    try:
        container = Container(ContainerTerms(has_own_network, places))
        launch.run_command(command, prepare, finish, container)
    except NotContained as error:
        report = RunReport.of([refusal(str(error))])
        outputs.publish(report, ReportFiles(json=command.report), [*report.findings])
        finish(0)  # it has left nothing to keep
        signals.exit_now(report.exit_code())
