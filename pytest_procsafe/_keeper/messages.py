"""What a keeper is told by the processes below it, besides the entries of the run's result."""

from typing import NamedTuple

from pytest_procsafe._report.leak import Description
from pytest_procsafe._report.postponed import Postponed
from pytest_procsafe._report.run_report import Entry, ReportFiles, RunReport
from pytest_procsafe._system.process import Identity, Process
from pytest_procsafe._tracking.owners import DEFAULT_GRACE

KEEPER_KILLED = "the keeper was killed"


class Terms(NamedTuple):
    """How to judge what is left."""

    grace: float = DEFAULT_GRACE
    may_outlive: tuple[str, ...] = ()
    warn: bool = False


class Progress(NamedTuple):
    """pytest has begun or finished, and this is its result so far."""

    report: RunReport
    files: ReportFiles
    is_final: bool


class Secret(NamedTuple):
    value: str | None  # None: a hook hides things, and only the runner can call it


class Spared(NamedTuple):
    process: Identity


class Helper(NamedTuple):
    """One of multiprocessing's, which ends by itself."""

    process: Process


class StopRule(NamedTuple):
    """How a child of a `Procs` wants to be stopped, should the run be cancelled."""

    leader: Process
    signal: int
    seconds: float


class Known(NamedTuple):
    """Processes as only the runner can describe them."""

    processes: list[Description]
    is_reported: bool  # already, as ones that cannot be stopped


class WorkerStarted(NamedTuple):
    front: Process
    keeper: Process


class Late(NamedTuple):
    """What an xdist worker or its keeper has found, too late for the controller."""

    entries: list[Entry]


KeeperMessage = (
    Entry
    | Terms
    | Progress
    | Secret
    | Spared
    | Helper
    | Postponed
    | StopRule
    | Known
    | WorkerStarted
    | Late
)
