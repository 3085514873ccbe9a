"""What a container is asked to be."""

from typing import NamedTuple

from pytest_procsafe._containment.layout import Layout
from pytest_procsafe._core import transport
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._report.run_report import ReportFiles

VARIABLE = "PROCSAFE_CONTAINED"


class ContainerTerms(NamedTuple):
    """The processes inside find these in their environment."""

    has_own_network: bool
    layout: Layout
    litter_fails: bool = False
    files: ReportFiles = ReportFiles()
    could_not_grade_exit: int = Verdict.COULD_NOT_GRADE.exit_code
    notes: str = ""  # the keeper's file, in which it is told who made what

    @classmethod
    def inherited(cls) -> "ContainerTerms | None":
        return transport.unpack(os.environ[VARIABLE]) if VARIABLE in os.environ else None
