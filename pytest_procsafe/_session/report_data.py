"""What we add to one of pytest's reports: a single attribute, which crosses to other processes."""

from typing import NamedTuple

from pytest_procsafe._core import transport
from pytest_procsafe._core.redact import printable
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._session.run_state import ATTRIBUTE, Report


class ReportData(NamedTuple):
    verdict: Verdict | None = None  # of a phase that did not pass, if we graded it
    reason: str | None = None  # redacted where it arose, for no other process knows the secrets
    is_leak: bool = False  # the phase would have passed
    remark: str = ""  # said after the message
    from_worker: tuple[object, ...] = ()  # see `RunState.add`


def data_of(report: Report) -> ReportData:
    packed = getattr(report, ATTRIBUTE, None)
    return transport.unpack(packed) if packed else ReportData()


def set_data(report: Report, data: ReportData) -> None:
    setattr(report, ATTRIBUTE, transport.pack(data))


def verdict_of(report: Report) -> Verdict | None:
    """Of one phase. None for a skip, and for an attempt that another plugin will repeat."""
    if report.failed:
        if (verdict := data_of(report).verdict) is not None:
            return verdict
        return Verdict.COULD_NOT_GRADE if report.when == "collect" else Verdict.FAIL
    if report.passed:
        return Verdict.PASS
    # An xfail that ran did as it was declared to.
    ran = report.skipped and not getattr(report, "wasxfail", "[NOTRUN]").startswith("[NOTRUN]")
    return Verdict.PASS if ran else None


def reason_of(report: Report) -> str:
    if reason := data_of(report).reason:
        return reason
    if isinstance(report.longrepr, tuple):
        return printable(report.longrepr[2])
    crash = getattr(getattr(report.longrepr, "reprcrash", None), "message", None)
    # A module's error may come as text alone, which ends with the exception.
    lines = str(report.longrepr).strip().split("\n")
    return printable(crash or lines[-1 if report.when == "collect" else 0])


def set_failed(report: Report, text: str, is_leak: bool = False) -> None:
    _fail(report, text, ReportData(Verdict.FAIL, text.partition("\n")[0], is_leak))


def set_could_not_grade(report: Report, reason: str, details: str = "") -> None:
    text = f"could-not-grade: {printable(reason)}\n{printable(details)}".rstrip()
    _fail(report, text, ReportData(Verdict.COULD_NOT_GRADE, printable(reason)))


def _fail(report: Report, text: str, data: ReportData) -> None:
    report.outcome = "failed"
    report.longrepr = text
    vars(report).pop("wasxfail", None)  # with it, pytest would not count the failure
    set_data(report, data)


def add_remark(report: Report, line: str) -> None:
    """In the message itself: --show-capture may hide a report's sections."""
    reason = reason_of(report)
    set_data(report, data_of(report)._replace(reason=reason, remark=line))
    if add_section := getattr(report.longrepr, "addsection", None):
        add_section("procsafe", line)
    else:
        report.longrepr = f"{report.longrepr}\n\n{line}"
