"""Settles which owner each tree of processes belongs to. It only looks and marks."""

import enum
from collections.abc import Callable, Collection
from threading import Thread
from typing import Protocol
from weakref import WeakKeyDictionary

from pytest_procsafe._core import descriptors
from pytest_procsafe._core.scope import Scope
from pytest_procsafe._core.unpatched import os, thread, time
from pytest_procsafe._system import multiprocessing, subreaper, table, tree
from pytest_procsafe._system.process import Process
from pytest_procsafe._tracking import marks, roots
from pytest_procsafe._tracking.issued import IssuedMarks
from pytest_procsafe._tracking.owners import Claim, Member, Owner, Spawn

# A leak that forks and exits in a loop is found within a few looks. This only bounds the chase.
_MOST_LOOKS = 200
# A root that stays listed is not read again for so long, in which no pid comes round twice.
_TRUST_SECONDS = 0.25

# The trees of these owners, quickly however many others there are; or those that pass a test.
Wanted = Collection[Owner] | Callable[[Claim], bool]


class GuardInCharge(Protocol):
    def owner_for(self, scope: Scope) -> Owner: ...

    def may_outlive(self, process: Process) -> bool: ...

    def found_helper(self, helper: Process) -> None: ...

    def found_secrets(self, secrets: frozenset[str]) -> None: ...


class _Root(enum.Enum):
    """The ways for a process to be the top of a tree."""

    CHILD = enum.auto()
    ORPHAN = enum.auto()
    FORK_SERVERS = enum.auto()  # a child of multiprocessing's fork server, which we asked for it


class Tracker:
    """Holds a claim on the root of each tree below this process.

    This process wears its current owner's mark, which each new process inherits. We read the
    mark back when we first see the process, even if it is an orphan by then.
    """

    def __init__(self, keeper: int | None) -> None:
        self.pid = os.getpid()
        self.keeper = keeper
        self.lock = thread.RLock()
        self.outside = Owner(Scope.OUTSIDE)  # what was here before us
        self.spared = Owner(Scope.OUTSIDE)  # what may outlive the run
        self.helpers = Owner(Scope.OUTSIDE)
        self.spared.mark = marks.MAY_OUTLIVE
        self.helpers.mark = marks.UNMARKED  # a helper passes on no owner
        self.current = self.outside
        self.guard: GuardInCharge | None = None
        # What a thread starts goes to the wide owner that started the thread.
        self.thread_owners: WeakKeyDictionary[Thread, Owner] = WeakKeyDictionary()
        self.issued = IssuedMarks(self.outside, has_keeper=bool(keeper))
        self._claims: dict[int, Claim] = {}
        self._held: dict[Owner, set[int]] = {}  # the same, by owner
        self._roots: dict[int, _Root] = {}  # as of the last look
        self._read_again: set[int] = set()
        self._trusted_until = 0.0
        self._last_pid: int | None = None
        self.unmarked_children: dict[int, int] = {}  # their marks, where no limit can carry them
        self._orphans = (
            roots.KeptOrphans(keeper, self.issued.is_borne_by)
            if keeper
            else roots.MarkedOrphans(self.issued.is_borne_by)
        )
        self._look()

    # Giving

    def switch(self, owner: Owner) -> Owner:
        """What is born from now on is `owner`'s. Returns the owner until now."""
        with self.lock:
            # In this order, so that what another thread starts meanwhile is seen, or is marked.
            self.issued.wear(owner)
            self.catch_up()
            previous, self.current = self.current, owner
            return previous

    def open_epoch(self) -> int:
        """Gives a number. Until it is closed, a claim's `born` tells if it was born before."""
        with self.lock:
            self.catch_up()
            self.issued.epochs.append(self.issued.next_number())
            self.issued.wear(self.current)
            return self.issued.epochs[-1]

    def close_epoch(self, epoch: int) -> None:
        with self.lock:
            self.issued.epochs.remove(epoch)
            self.issued.wear(self.current)

    def pin(self, process: Process, owner: Owner, spawn: Spawn | None = None) -> None:
        """Record that this process, and so its tree, is `owner`'s."""
        with self.lock:
            claim = Claim(
                owner, process.start, self.issued.latest, marks.UNMARKED, spawn, pinned=True
            )
            self._record(process.pid, claim)
            self._read_again.add(process.pid)

    def transfer(self, root: Process, owner: Owner, spawn: Spawn | None = None) -> None:
        """Give a whole tree to `owner`, with the orphans that it may have later."""
        with self.lock:
            mark = owner.mark if owner is self.spared else self.issued.new(owner, spawn)
            for process in tree.walk(root, tree.children_reader()):
                marks.give(process.pid, mark)
            self.pin(root, owner, spawn)

    def forget(self, owner: Owner) -> None:
        """Drop an owner that has ended with no process left."""
        with self.lock:
            self.issued.withdraw(owner)
            for pid in [*self._held.get(owner, ())]:
                # It is a zombie, which no later owner must inherit.
                claim = self._claims[pid]._replace(owner=self.outside, born=0)
                self._record(pid, None if owner.scope is Scope.PROCS else claim)
                self._read_again.add(pid)

    # Looking

    def catch_up(self) -> None:
        """Nearly free while nothing is born."""
        if self._last_pid is None or table.last_pid() != self._last_pid:
            self._look()

    def may_hold(self, owners: list[Owner]) -> bool:
        """As of `switch` or `catch_up`. False is certain."""
        return self._last_pid is None or not self._held.keys().isdisjoint(owners)

    def holds_any(self) -> bool:
        """Whether any owner that can be judged may still have a process."""
        self.catch_up()
        owners = [*self.issued.owners.values()]  # at once, since a thread may be spawning
        return self.may_hold([each for each, _ in owners if each.scope < Scope.OUTSIDE])

    def members(self, wanted: Wanted) -> list[Member]:
        """The live processes in the wanted trees, and the zombies that await a parent there."""
        with self.lock:
            previous = None
            for _ in range(_MOST_LOOKS):
                listed, children, steady = self._look()
                claims = self._claims_of(wanted)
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

    def _claims_of(self, wanted: Wanted) -> dict[int, Claim]:
        if callable(wanted):
            found = [pid for pid, claim in self._claims.items() if wanted(claim)]
        else:
            found = [pid for owner in wanted for pid in self._held.get(owner, ())]
        return {pid: self._claims[pid] for pid in sorted(found, key=self._seniority)}

    def _seniority(self, pid: int) -> tuple[int, int]:
        return self._claims[pid].start, pid

    def is_pinned(self, process: Process) -> bool:
        claim = self._claims.get(process.pid)
        return claim is not None and claim.pinned and claim.start == process.start

    def _tree_of(self, pid: int, claim: Claim, children: tree.Children) -> list[Member]:
        root = tree.look(pid)
        if root is None or root.start != claim.start:
            return []
        if not root.alive:
            return [Member(root, claim, True)] if root.parent == self.pid else []
        processes = tree.walk(root, children, skip=lambda child: child.pid in self._claims)
        return [Member(each, claim, each is root) for each in processes]

    def _look(self) -> tuple[dict[int, _Root], tree.Children, bool]:
        """Renew the claims. Gives the roots, and whether all of them stayed to be read."""
        with self.lock, descriptors.room():
            last_pid = table.last_pid()
            children = tree.children_reader()
            found = self._list_roots(children)
            changed = {pid for pid, _ in found.items() ^ self._roots.items()}
            due = changed | self._read_again
            if time.monotonic() > self._trusted_until or (last_pid or 0) < (self._last_pid or 0):
                self._trusted_until = time.monotonic() + _TRUST_SECONDS
                due |= {*found, *self._claims}
            self._roots = found
            for pid in sorted(due):
                self._record(pid, self._claim_on(pid, found.get(pid)))
                self.unmarked_children.pop(pid, None)
            steady = all(pid in self._claims for pid in due if pid in found)
            self._read_again = changed if steady else due
            self._last_pid = last_pid if steady else None
            return found, children, steady

    def _list_roots(self, children: tree.Children) -> dict[int, _Root]:
        found = dict.fromkeys(children(self.pid), _Root.CHILD)
        for pid in found.keys() - self._roots.keys():
            if multiprocessing.is_helper(pid) and (helper := tree.look(pid)):
                marks.give(pid, self.helpers.mark)
                self.pin(helper, self.helpers)
                if self.guard:
                    self.guard.found_helper(helper)
        for pid in self._held.get(self.helpers, ()):
            found |= dict.fromkeys(children(pid) if pid in found else (), _Root.FORK_SERVERS)
        # Last, because a process may move here from the trees above while we read them.
        found.update(dict.fromkeys(self._orphans(children), _Root.ORPHAN))
        return found

    def _record(self, pid: int, claim: Claim | None) -> None:
        if before := self._claims.pop(pid, None):
            self._held[before.owner].remove(pid)
            if not self._held[before.owner]:
                del self._held[before.owner]
        if claim:
            self._claims[pid] = claim
            self._held.setdefault(claim.owner, set()).add(pid)

    def _claim_on(self, pid: int, root: _Root | None) -> Claim | None:
        """The claim that we have, if it still holds; else a new one. None if the pid has gone."""
        worn = marks.of(pid)
        claim = self._claims.get(pid)
        if not (root or (claim and claim.pinned)):
            return None
        if claim is None or worn == marks.UNMARKED or worn != claim.seen_mark:
            process = tree.look(pid)
            if process is None:
                return None
            # A new child may wear our current mark for a moment, until it is given its own.
            if (
                claim
                and claim.start == process.start
                and (claim.pinned or worn not in self.issued.owners)
            ):
                claim = claim._replace(seen_mark=worn)
            elif root:
                claim = self._new_claim(process, worn, root)
            else:
                return None
        return claim._replace(orphan=True) if root is _Root.ORPHAN and not claim.orphan else claim

    def _new_claim(self, process: Process, worn: int, root: _Root) -> Claim:
        """Whose is this process? The first rule that fits decides."""
        mark = self.issued.on(process.pid, worn)
        if root is _Root.FORK_SERVERS and mark != worn:  # its environment is the server's
            mark = None
        if root is _Root.CHILD and self.unmarked_children.get(process.pid) in self.issued.owners:
            mark = self.unmarked_children[process.pid]
        if mark is not None:
            owner, spawn = self.issued.owners[mark]
            return Claim(owner, process.start, mark, worn, spawn)
        if root is _Root.CHILD and self._adopts_strangers():
            return Claim(self.outside, process.start, 0, worn)
        if root is not _Root.ORPHAN:  # we look at each change of owner, so it was born under this
            return Claim(self.current, process.start, self.issued.latest, worn)
        if worn == marks.MAY_OUTLIVE:
            return Claim(self.spared, process.start, self.issued.latest, worn)
        return Claim(
            self._widest_owner(process), process.start, self.issued.latest, worn, guessed=True
        )

    def _adopts_strangers(self) -> bool:
        """Whether a child of ours without our mark may be anyone's orphan."""
        return not self.keeper and marks.in_limit and subreaper.adopts_orphans()

    def _widest_owner(self, orphan: Process) -> Owner:
        """Of those that had a live process when it was born: a guess may spare, never condemn."""
        possible = [
            claim.owner
            for pid, claim in self._claims.items()
            if claim.start <= orphan.start
            and not claim.owner.ended
            and claim.owner is not self.helpers
            and claim.owner.width > self.current.width
            and not _is_zombie(pid)
        ]
        return max([self.current, *possible], key=lambda each: each.width)


def _is_zombie(pid: int) -> bool:
    process = tree.look(pid)
    return process is not None and not process.alive


_trackers: dict[int, Tracker] = {}
_making = thread.RLock()


def existing_tracker() -> Tracker | None:
    """This process's tracker. A fork of it has none: the processes are its parent's."""
    return _trackers.get(os.getpid())


def shared_tracker(find_keeper: Callable[[], int | None]) -> Tracker:
    """The one tracker that the guard and every `Procs` of this process keep together."""
    with _making:
        if (tracker := existing_tracker()) is None:
            tracker = _trackers[os.getpid()] = Tracker(find_keeper())
        return tracker
