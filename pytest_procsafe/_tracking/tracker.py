"""Keeps the tracker: which owner each tree of processes belongs to. It only looks and marks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from threading import RLock, Thread
from weakref import WeakKeyDictionary

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._system import subreaper, table, tree
from pytest_procsafe._system.process import Process
from pytest_procsafe._tracking import marks, roots
from pytest_procsafe._tracking.helpers import is_helper
from pytest_procsafe._tracking.owners import Claim, Member, Owner, Site

# A leak that forks and exits in a loop is found within a few looks. This only bounds the chase.
_MOST_LOOKS = 200


class Tracker:
    def __init__(self, keeper: int | None) -> None:
        self.pid = os.getpid()
        self.keeper = keeper
        self.lock = RLock()
        self.outside = Owner("outside")  # what was here before us
        self.spared = Owner("outside")  # what may outlive the run
        self.helpers = Owner("outside")
        self.spared.mark = marks.MAY_OUTLIVE
        self.helpers.mark = marks.UNMARKED  # a helper passes on no owner
        self.current = self.outside
        self.on_helper: Callable[[Process], None] = lambda _: None
        self.may_outlive: Callable[[Process], bool] = lambda _: False
        # Each guard's way to the owner that stands for a scope just now; the last is in charge.
        self.scope_owners: list[Callable[[str], Owner]] = []
        # What a thread starts goes to the wide owner that started the thread.
        self.thread_owners: WeakKeyDictionary[Thread, Owner] = WeakKeyDictionary()
        self.latest_mark = marks.random_base()
        self._marks: dict[int, tuple[Owner, Site | None]] = {}
        self._epochs: list[int] = []
        self._claims: dict[int, Claim] = {}
        self._holders: set[Owner] = set()
        self._is_helper: dict[int, bool] = {}
        self._last_pid: int | None = None
        self._inherited_limit = marks.own()
        self._inherited_variable = os.environ.get(marks.VARIABLE)
        self._orphans = (
            roots.KeptOrphans(keeper, self.bears_our_mark)
            if keeper
            else roots.MarkedOrphans(self.bears_our_mark)
        )
        self._look()

    # Marking

    def new_mark(self, owner: Owner, site: Site | None = None) -> int:
        with self.lock:
            self.latest_mark += 1
            self._marks[self.latest_mark] = owner, site
            owner.marks.append(self.latest_mark)
            return self.latest_mark

    def variable(self, mark: int) -> str:
        """The value of the environment variable that carries `mark`."""
        return f"{self._inherited_variable or ''} {mark}".lstrip()

    def wear_current_mark(self) -> None:
        owner = self.current
        if owner is self.outside and not self._epochs:
            limit, variable = self._inherited_limit, self._inherited_variable
        else:
            if not owner.mark or (self._epochs and owner.mark < self._epochs[-1]):
                owner.mark = self.new_mark(owner)
            limit, variable = owner.mark, None if self.keeper else self.variable(owner.mark)
        marks.give(0, limit)
        if not self.keeper:
            if variable is None:
                os.environ.pop(marks.VARIABLE, None)
            else:
                os.environ[marks.VARIABLE] = variable

    def switch(self, owner: Owner) -> Owner:
        """What is born from now on is `owner`'s. Returns the owner until now."""
        with self.lock:
            self._catch_up()
            previous, self.current = self.current, owner
            self.wear_current_mark()
            return previous

    def open_epoch(self) -> int:
        """Gives a number. Until it is closed, a claim's `born` tells if it was born before."""
        with self.lock:
            self._catch_up()
            self.latest_mark += 1
            self._epochs.append(self.latest_mark)
            self.wear_current_mark()
            return self._epochs[-1]

    def close_epoch(self, epoch: int) -> None:
        with self.lock:
            self._epochs.remove(epoch)
            self.wear_current_mark()

    def pin(self, process: Process, owner: Owner, site: Site | None = None) -> None:
        """Record that this process, and so its tree, is `owner`'s."""
        with self.lock:
            self._claims[process.pid] = Claim(
                owner, process.start, self.latest_mark, marks.UNMARKED, site, pinned=True
            )
            self._holders.add(owner)

    def transfer(self, root: Process, owner: Owner, site: Site | None = None) -> None:
        """Give a whole tree to `owner`, with the orphans that it may have later."""
        with self.lock:
            mark = owner.mark if owner is self.spared else self.new_mark(owner, site)
            for process in tree.walk(root, tree.children_reader()):
                marks.give(process.pid, mark)
            self.pin(root, owner, site)

    def forget(self, owner: Owner) -> None:
        """Drop an owner that has ended with no process left."""
        with self.lock:
            for mark in owner.marks:
                del self._marks[mark]
            owner.marks.clear()
            if owner in self._holders:
                self._holders.remove(owner)
                for pid, claim in list(self._claims.items()):
                    if claim.owner is owner and owner.scope == "procs":
                        del self._claims[pid]
                    elif claim.owner is owner:  # a zombie, which no later owner must inherit
                        self._claims[pid] = claim._replace(owner=self.outside, born=0)

    # Looking

    def may_hold(self, owners: list[Owner]) -> bool:
        """Nearly free while nothing is born. False is certain."""
        with self.lock:
            self._catch_up()
            return self._last_pid is None or not self._holders.isdisjoint(owners)

    def holds_any(self) -> bool:
        """Whether any owner that can be judged may still have a process."""
        return self.may_hold([each for each, _ in self._marks.values() if each.scope != "outside"])

    def members(self, wanted: Callable[[Claim], bool]) -> list[Member]:
        """The live processes in the wanted trees, and the zombies that await a parent there."""
        with self.lock:
            previous = None
            for _ in range(_MOST_LOOKS):
                listed, children, steady = self._look()
                claims = {pid: claim for pid, claim in self._claims.items() if wanted(claim)}
                found = [
                    member
                    for pid, claim in claims.items()
                    for member in self._tree_of(pid, claim, children)
                ]
                # A root that has died may have left a child which this listing came too early for.
                settled = listed == previous or (steady and not claims)
                if settled or any(member.process.alive for member in found):
                    break
                previous = listed
            return found

    def is_pinned(self, process: Process) -> bool:
        claim = self._claims.get(process.pid)
        return claim is not None and claim.pinned and claim.start == process.start

    def bears_our_mark(self, pid: int) -> bool:
        return self._our_mark_on(pid, marks.of(pid)) is not None

    def _our_mark_on(self, pid: int, limit: int) -> int | None:
        if limit in self._marks:
            return limit
        if limit == marks.MAY_OUTLIVE:
            return None
        return next((mark for mark in marks.in_environment(pid) if mark in self._marks), None)

    def _tree_of(self, pid: int, claim: Claim, children: tree.Children) -> list[Member]:
        root = tree.look(pid)
        if root is None or root.start != claim.start:
            return []
        if not root.alive:
            return [Member(root, claim, True)] if root.parent == self.pid else []
        processes = tree.walk(root, children, skip=lambda child: child.pid in self._claims)
        return [Member(each, claim, each is root) for each in processes]

    def _catch_up(self) -> None:
        if self._last_pid is None or table.last_pid() != self._last_pid:
            self._look()

    def _look(self) -> tuple[set[int], tree.Children, bool]:
        """List the roots and settle whose the new ones are. Steady: none of them vanished."""
        last_pid = table.last_pid()
        children = tree.children_reader()
        is_orphan = dict.fromkeys(children(self.pid), False)
        workers = {pid for helper in self._helpers_among(is_orphan) for pid in children(helper)}
        is_orphan.update(dict.fromkeys(workers, False))
        # Last, because a process may move here from the trees above while we read them.
        is_orphan.update(dict.fromkeys(self._orphans(children), True))

        claims = {}
        steady = True
        pinned = [pid for pid, claim in self._claims.items() if claim.pinned]
        for pid in dict.fromkeys([*is_orphan, *pinned]):
            claim = self._claims.get(pid)
            limit = marks.UNMARKED if pid in workers else marks.of(pid)
            if claim is None or limit == marks.UNMARKED or limit != claim.seen_mark:
                process = tree.look(pid)
                # A new child wears our current mark for a moment, until it is given its own.
                remarked = claim and not claim.pinned and limit in self._marks
                if process and claim and claim.start == process.start and not remarked:
                    claim = claim._replace(seen_mark=limit)
                elif process and pid in is_orphan:
                    claim = self._claim(process, limit, is_orphan[pid], pid in workers)
                else:
                    steady = steady and pid not in is_orphan
                    continue
            if is_orphan.get(pid) and not claim.orphan:
                claim = claim._replace(orphan=True)
            claims[pid] = claim
        self._claims = claims
        self._holders = {claim.owner for claim in claims.values()}
        self._last_pid = last_pid if steady else None
        return set(is_orphan), children, steady

    def _helpers_among(self, children: Iterable[int]) -> list[int]:
        before, self._is_helper = self._is_helper, {}
        for pid in children:
            self._is_helper[pid] = before[pid] if pid in before else is_helper(pid)
            if self._is_helper[pid] and pid not in before and (helper := tree.look(pid)):
                marks.give(pid, self.helpers.mark)
                self.pin(helper, self.helpers)
                self.on_helper(helper)
        return [pid for pid, answer in self._is_helper.items() if answer]

    def _claim(self, process: Process, limit: int, orphan: bool, worker: bool) -> Claim:
        mark = None if worker else self._our_mark_on(process.pid, limit)
        if mark is not None:
            owner, site = self._marks[mark]
            return Claim(owner, process.start, mark, limit, site)
        if not (orphan or worker or self.keeper) and marks.in_limit and subreaper.adopts_orphans():
            return Claim(self.outside, process.start, 0, limit)  # it may be anyone's orphan
        if not orphan:  # we look at every change of owner, so it was born under this one
            return Claim(self.current, process.start, self.latest_mark, limit)
        if limit == marks.MAY_OUTLIVE:
            return Claim(self.spared, process.start, self.latest_mark, limit)
        possible = [
            claim.owner
            for pid, claim in self._claims.items()
            if claim.start <= process.start
            and not claim.owner.ended
            and claim.owner is not self.helpers
            and claim.owner.width > self.current.width
            and not _is_zombie(pid)
        ]
        owner = max([self.current, *possible], key=lambda each: each.width)
        return Claim(owner, process.start, self.latest_mark, limit, guessed=True)


def _is_zombie(pid: int) -> bool:
    process = tree.look(pid)
    return process is not None and not process.alive


_trackers: dict[int, Tracker] = {}
_making = RLock()


def existing_tracker() -> Tracker | None:
    """This process's tracker. A fork of it has none: the tracker are its parent's."""
    return _trackers.get(os.getpid())


def shared_tracker(find_keeper: Callable[[], int | None]) -> Tracker:
    """The one tracker that the guard and every `Procs` of this process keep together."""
    with _making:
        if (tracker := existing_tracker()) is None:
            tracker = _trackers[os.getpid()] = Tracker(find_keeper())
        return tracker
