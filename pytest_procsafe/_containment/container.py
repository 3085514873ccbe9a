"""Makes a keeper process 1 of new namespaces.

No process inside can signal it, and when it ends, however that comes about, the kernel ends all
the others. The front stays outside, with the host's view of processes and files.
"""

import mmap
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from pytest_procsafe._containment import layout
from pytest_procsafe._containment.terms import VARIABLE, ContainerTerms
from pytest_procsafe._core import transport
from pytest_procsafe._core.unpatched import fcntl, os
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._keeper import keeper, launch
from pytest_procsafe._keeper.keeper import Keeper, KeeperLink
from pytest_procsafe._report.run_report import Finding
from pytest_procsafe._system import namespaces, signals, subreaper


class NotContained(Exception):
    """The kernel has refused. This process can start no other now, and has to end."""


def refusal(reason: str) -> Finding:
    return Finding("containment", Verdict.COULD_NOT_GRADE, f"the run cannot be contained: {reason}")


class Container:
    """Stands in for `keeper.fork_keeper`."""

    def __init__(self, terms: ContainerTerms, is_worker: bool = False) -> None:
        self._terms = terms
        self._controllers_notes = (
            os.open(terms.notes, os.O_WRONLY | os.O_APPEND) if is_worker else None
        )
        self._is_settled = False

    def fork_keeper(self, keep: Callable[[Keeper], bytes]) -> KeeperLink | None:
        self._front, self._refusal = os.getpid(), mmap.mmap(-1, 4096)
        kinds = namespaces.PIDS | namespaces.IPC
        try:
            namespaces.own_mounts()
            namespaces.unshare(kinds | namespaces.NETWORK * self._terms.has_own_network)
            os.register_at_fork(after_in_child=self._settle_in)
            link = keeper.fork_keeper(lambda it: b"%d" % self._finish(int(keep(it))))
        except OSError as error:
            raise NotContained(namespaces.explain(error)) from None
        if link and self._refusal[0]:
            os.waitpid(link.pid, 0)
            raise NotContained(self._refusal[:].rstrip(b"\0").decode(errors="replace"))
        self._is_settled = True
        if not link:
            for descriptor in (*self._hosts.values(), self._notes, self._controllers_notes):
                if descriptor is not None:
                    os.close(descriptor)
        return link

    def _settle_in(self) -> None:
        """In the keeper, before it looks at /proc or forks the runner."""
        if self._is_settled:
            return
        self._is_settled = True
        try:
            self._set_up()
        except BaseException as error:  # Python would only print it, and go on
            text = namespaces.explain(error) if isinstance(error, OSError) else repr(error)
            self._refusal.write(text.encode(errors="replace")[:4096])
            signals.exit_now(1)

    def _set_up(self) -> None:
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

    def _finish(self, returncode: int) -> int:
        """In the keeper, when the run has been concluded and all else has gone."""
        from pytest_procsafe._containment import litter

        terms = self._terms
        found = litter.find(terms.layout, terms.notes)
        if self._controllers_notes is not None:
            litter.tell(self._controllers_notes, found)
            return returncode
        if found:
            from pytest_procsafe._containment import summary

            returncode = summary.add_to_result(found, terms, returncode)
        for path, host in self._hosts.items():
            if os.path.exists(path) and not _copied(path, f"/proc/self/fd/{host}"):
                returncode = returncode or terms.could_not_grade_exit
        return returncode


def _copied(path: str, directory: str) -> bool:
    import shutil

    target = f"{directory}/{os.path.basename(path)}"
    try:
        if os.path.isdir(path):
            shutil.copytree(path, target, dirs_exist_ok=True)
        else:
            shutil.copyfile(path, target)
    except OSError as error:
        _say(f"cannot write {path}: {error.strerror or error}")
        return False
    return True


def _say(reason: str) -> None:
    with suppress(OSError):
        os.write(2, os.fsencode(f"procsafe: could-not-grade: {reason}\n"))


def run_worker() -> NoReturn:
    """Within its controller's container."""
    terms = ContainerTerms.inherited()
    assert terms
    try:
        launch.run_worker(Container(terms, is_worker=True))
    except NotContained as error:
        _say(refusal(str(error)).text)
        signals.exit_now(Verdict.COULD_NOT_GRADE.exit_code)
