"""Puts what processes are waiting for into sentences. It says only what the kernel has told."""

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

from pytest_procsafe._core.redact import printable
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._hangs import waits
from pytest_procsafe._hangs.waits import Activity, End, Pipes, Wait
from pytest_procsafe._report import leak_text
from pytest_procsafe._report.leak import Description
from pytest_procsafe._system import tree

_MOST_SENTENCES = 6
_MOST_NAMED = 3
_WIDTH = 80
# Any other activity is what a healthy process does too, and is only shown in the tree.
_TELLING = {
    Activity.READING,
    Activity.WRITING,
    Activity.FILE_LOCK,
    Activity.TERMINAL,
    Activity.FIFO,
    Activity.STOPPED,
}
_MAY_BE_READING = {Activity.READING, Activity.POLLING, Activity.RUNNING, Activity.LOCK}


class Hang:
    """What some processes were doing at one moment. `names` has those that we call otherwise."""

    def __init__(
        self, processes: Sequence[Description], names: Mapping[int, str], shows_paths: bool = True
    ) -> None:
        self._processes = {
            each.pid: each._replace(command="pytest", fork=False) if each.pid in names else each
            for each in processes
        }
        self._names = names
        self._shows_paths = shows_paths
        self._waits = {pid: waits.wait_of(pid, pid) for pid in {*self._processes, *names}}

    @cached_property
    def _pipes(self) -> Pipes:
        return Pipes({*self._processes, *self._names})

    def sentence(self, subject: str, pid: int, wait: Wait) -> str:
        return _filled(f"{subject} is {self._doing(pid, wait)}.")

    def stuck_threads(self, pid: int) -> list[str]:
        """For a process that waits for one of them, and does not tell which."""

        def is_telling(wait: Wait) -> bool:
            if wait.activity is not Activity.READING:
                return wait.activity in _TELLING or wait.activity is Activity.CHILD
            end = self._pipes.end(pid, wait.argument)  # not the one on which xdist listens
            return bool(end and self._pipes.other_side(end))

        stuck = [*dict.fromkeys(filter(is_telling, waits.of_other_threads(pid)))][:_MOST_NAMED]
        return [self.sentence("One of its threads", pid, wait) for wait in stuck]

    def others(self) -> list[str]:
        """A sentence for each process without a name that is stuck, and one for all its like."""
        stuck = [
            (each, wait)
            for pid, each in self._processes.items()
            if pid not in self._names and (wait := self._waits[pid]).activity in _TELLING
        ]
        # A process that waits for input is often only idle.
        stuck.sort(key=lambda pair: pair[1].activity is Activity.READING)
        alike = Counter((each.command, wait.activity) for each, wait in stuck)
        sentences = []
        for each, wait in stuck:
            if count := alike.pop((each.command, wait.activity), 0):
                how_many = "is 1" if count == 2 else f"are {count - 1:,}"
                more = f" So {how_many} more like it." if count > 1 else ""
                sentences.append(
                    _filled(f"{self._name(each.pid)} is {self._doing(each.pid, wait)}.{more}")
                )
            if len(sentences) == _MOST_SENTENCES:
                break
        return sentences

    def tree(self) -> str:
        """Empty if there is nothing but processes with a name."""
        if self._processes.keys() <= self._names.keys():
            return ""
        found = self._processes.values()
        return leak_text.listing(
            [each._replace(state=self._waits[each.pid].activity) for each in found]
        )

    def _doing(self, pid: int, wait: Wait) -> str:
        match wait.activity:
            case Activity.READING | Activity.WRITING:
                return self._on_a_pipe(pid, wait)
            case Activity.POLLING:
                return f"{wait.activity}{self._pipes_of(pid, writes=False)}"
            case Activity.CHILD if wait.argument in self._processes:
                return f"waiting for {self._name(wait.argument)} to exit"
            case Activity.FILE_LOCK:
                file, holders = waits.awaited_lock(pid, {*self._processes, *self._names})
                if holders:
                    on = printable(file) if file and self._shows_paths else "a file"
                    return f"waiting for a lock on {on} that {self._hold(holders)}"
            case Activity.STOPPED:
                return "stopped, and does nothing until it gets SIGCONT"
            case Activity.RUNNING:
                return "running, not waiting"
            case Activity.UNKNOWN:
                return "waiting, and the kernel does not tell for what"
        return wait.activity

    def _on_a_pipe(self, pid: int, wait: Wait) -> str:
        writes = wait.activity is Activity.WRITING
        possible = self._pipes.ends_of(pid, writes)
        if wait.argument is None and len(possible) != 1:
            return f"{wait.activity}{self._pipes_of(pid, writes)}"
        end = possible[0] if wait.argument is None else self._pipes.end(pid, wait.argument)
        if end is None:  # a named one
            return wait.activity
        holders = self._pipes.other_side(end)
        if holders == [pid]:
            return f"{wait.activity} whose other end only its own process holds"
        others = [each for each in holders if each != pid]
        who = self._hold(others) if others else "a process outside this tree holds"
        if writes:
            doing = {self._waits[each].activity for each in others}
            idle = " without reading it" if doing and doing.isdisjoint(_MAY_BE_READING) else ""
            return f"{wait.activity}, which {who} open{idle}"
        if end.descriptor == 0:
            return f"waiting for input or the end of its stdin, a pipe that {who} open"
        return f"{wait.activity} that {who} open"

    def _pipes_of(self, pid: int, writes: bool) -> str:
        """For a wait that does not tell its descriptor."""

        def others(end: End) -> list[int]:
            return [each for each in self._pipes.other_side(end) if each != pid]

        holders = {each for end in self._pipes.ends_of(pid, writes) for each in others(end)}
        if not holders:
            return ""
        side = "writing" if writes else "reading"
        has = f"it has the {side} end of a pipe that {self._hold([*holders])} open"
        return f". The kernel does not tell on what, but {has}"

    def _hold(self, pids: list[int]) -> str:
        def suspicion(pid: int) -> tuple[bool, int]:
            known = self._processes.get(pid)
            return (known.orphan, known.start) if known else (False, 0)

        names = [self._name(pid) for pid in sorted(pids, key=suspicion, reverse=True)[:_MOST_NAMED]]
        names += [f"{len(pids) - _MOST_NAMED:,} more"] if len(pids) > _MOST_NAMED else []
        return (
            f"{names[0]} holds"
            if len(names) == 1
            else f"{', '.join(names[:-1])} and {names[-1]} hold"
        )

    def _name(self, pid: int) -> str:
        if pid in self._names:
            return self._names[pid]
        if known := self._processes.get(pid):
            what = "pytest's fork" if known.fork else f"`{leak_text.shorten(known.command)}`"
            return f"{what} (pid {pid}{', an orphan' if known.orphan else ''})"
        stranger = tree.look(pid)  # whose arguments are none of our business
        return printable(f"`{stranger.name}` (pid {pid})") if stranger else f"pid {pid}"


def _filled(sentence: str) -> str:
    return textwrap.fill(sentence, _WIDTH, break_long_words=False, break_on_hyphens=False)


def of_processes(processes: Sequence[Description]) -> str:
    """For a child of the test that has timed out. Only a list, where the system tells no more."""
    if not os.access("/proc/self/wchan", os.F_OK):
        return leak_text.listing([*processes])
    hang = Hang(processes, {os.getpid(): "the test"})
    return "\n\n".join([*hang.others(), hang.tree()])
