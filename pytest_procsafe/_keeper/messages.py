"""What a keeper is told by the processes below it, besides the entries of the run's result."""

import signal
from typing import NamedTuple

from pytest_procsafe._report.leak import Description
from pytest_procsafe._report.postponed import Postponed
from pytest_procsafe._report.run_report import Entry, ReportFiles, RunReport
from pytest_procsafe._system.process import Identity, Process
from pytest_procsafe._tracking.owners import DEFAULT_GRACE

KEEPER_KILLED = "the keeper was killed"
# It makes the runner write its stacks to the channel, and is harmless where nothing handles it.
STACK_SIGNAL: int = getattr(signal, "SIGURG", 0)


class Terms(NamedTuple):
    """How long to wait for the runner, and how to judge what it leaves."""

    grace: float = DEFAULT_GRACE
    may_outlive: tuple[str, ...] = ()
    warn: bool = False
    timeout: float | None = None
    exit_timeout: float = 30.0
    root: str = ""  # from which paths are given


class Progress(NamedTuple):
    """pytest has begun or finished, and this is its result so far."""

    report: RunReport
    files: ReportFiles
    is_final: bool
    has_graded_junit: bool = False  # until then, one that pytest has written lacks our verdicts


class Debugging(NamedTuple):
    is_on: bool


class LiveThread(NamedTuple):
    ident: int
    native_id: int
    name: str
    is_daemon: bool
    test: str | None  # during which it was started


class Exiting(NamedTuple):
    """The interpreter has begun to exit, with these threads beside the main one."""

    threads: list[LiveThread]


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
    | Debugging
    | Exiting
    | Secret
    | Spared
    | Helper
    | Postponed
    | StopRule
    | Known
    | WorkerStarted
    | Late
)
