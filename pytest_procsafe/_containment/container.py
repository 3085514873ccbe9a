"""Makes a keeper process 1 of new namespaces.

No process inside can signal it, and when it ends, however that comes about, the kernel ends all
the others. The front stays outside, with the host's view of processes and files.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from pytest_procsafe._containment import layout
from pytest_procsafe._containment.terms import VARIABLE, ContainerTerms
from pytest_procsafe._core import transport
from pytest_procsafe._core.redact import printable
from pytest_procsafe._core.unpatched import fcntl, os
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._isolation import namespaces
from pytest_procsafe._keeper import keeper, launch
from pytest_procsafe._keeper.enclosure import LateResult
from pytest_procsafe._keeper.keeper import Keeper, KeeperLink
from pytest_procsafe._report.run_report import Entry, Finding
from pytest_procsafe._system import linux, signals, subreaper

if TYPE_CHECKING:
    from pytest_procsafe._keeper.briefing import Briefing

_TITLE = "containment"


class NotContained(Exception):
    """The kernel has refused. This process can start no other now, and has to end."""


def refusal(reason: str) -> Finding:
    return Finding(_TITLE, Verdict.COULD_NOT_GRADE, f"the run cannot be contained: {reason}")


class Container:
    """A keeper's `Enclosure`."""

    def __init__(self, terms: ContainerTerms, is_worker: bool = False) -> None:
        self._terms = terms
        self._controllers_notes = (
            os.open(terms.notes, os.O_WRONLY | os.O_APPEND) if is_worker else None
        )

    def fork_keeper(self, keep: Callable[[Keeper], bytes]) -> KeeperLink | None:
        self._front, self._fronts_status = os.getpid(), os.open("/proc/self/status", os.O_RDONLY)
        kinds = namespaces.PIDS | namespaces.IPC
        try:
            namespaces.own_mounts()
            namespaces.unshare(kinds | namespaces.NETWORK * self._terms.has_own_network)
            link = keeper.fork_keeper(keep, self._settle_in)
        except OSError as error:
            raise NotContained(namespaces.explain(error)) from None
        if not link:
            own = self._fronts_status, self._notes, self._controllers_notes
            for descriptor in (*self._hosts.values(), *own):
                if descriptor is not None:
                    os.close(descriptor)
        return link

    def _settle_in(self) -> None:
        here, places = os.getcwd(), self._terms.layout
        namespaces.unshare(namespaces.MOUNTS)
        self._hosts = {
            path: os.open(os.path.dirname(path), os.O_PATH) for path in places.carried_out
        }
        layout.mount(places)
        namespaces.mount_proc("/proc")
        namespaces.number_pids_from(self._front)
        os.chdir(here)
        if os.geteuid():
            namespaces.keep_capabilities(0)
        self._notes = subreaper.file_in_memory()
        fcntl.fcntl(self._notes, fcntl.F_SETFL, os.O_APPEND)
        self._terms = self._terms._replace(notes=f"/proc/1/fd/{self._notes}")
        os.environ[VARIABLE] = transport.pack(self._terms)

    def is_front_stopped(self) -> bool:
        with suppress(ProcessLookupError):
            return b"\nState:\tT" in os.pread(self._fronts_status, 256, 0)
        return False

    def inspect(self, briefing: "Briefing", is_cut_short: bool) -> LateResult:
        from pytest_procsafe._containment import litter

        notes = transport.unpack_lines(linux.read_bytes(self._terms.notes))
        found = litter.find(self._terms.layout, notes, briefing)
        if self._controllers_notes is not None:
            os.write(self._controllers_notes, transport.pack_lines(found))
            return LateResult([], {})
        if not found:
            return LateResult([], {"litter": []})
        from pytest_procsafe._containment import summary

        # No teardown has had its chance in a run that was cut short.
        fails = any(isinstance(each, litter.LitterFails) for each in notes) and not is_cut_short
        return summary.judge(found, fails)

    def carry_out(self) -> list[Entry]:
        lost: list[Entry] = []
        for path in filter(os.path.exists, self._hosts):
            try:
                _copy(path, f"/proc/self/fd/{self._hosts[path]}/{os.path.basename(path)}")
            except OSError as error:
                text = printable(f"cannot write {path}: {error.strerror or error}")
                lost.append(Finding(_TITLE, Verdict.COULD_NOT_GRADE, text))
        return lost


def _copy(source: str, target: str) -> None:
    import shutil

    if os.path.isdir(source):
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        shutil.copyfile(source, target)


def run_worker() -> NoReturn:
    """Within its controller's container."""
    terms = ContainerTerms.inherited()
    assert terms
    try:
        launch.run_worker(Container(terms, is_worker=True))
    except NotContained as error:
        with suppress(OSError):
            os.write(2, os.fsencode(f"procsafe: could-not-grade: {refusal(str(error)).text}\n"))
        signals.exit_now(Verdict.COULD_NOT_GRADE.exit_code)
