"""The marks that this process has given out, and whose each one is."""

from pytest_procsafe._core.unpatched import os, thread
from pytest_procsafe._tracking import marks
from pytest_procsafe._tracking.owners import Owner, Spawn


class IssuedMarks:
    """They only rise, so a process's mark also tells whether it was born before some moment."""

    def __init__(self, outside: Owner, has_keeper: bool) -> None:
        self.latest = marks.random_base()
        self.owners: dict[int, tuple[Owner, Spawn | None]] = {}
        self.epochs: list[int] = []  # while one is open, no mark from before it is worn
        self._outside = outside
        self._has_keeper = has_keeper
        self._lock = thread.RLock()
        self._inherited = marks.own()
        self._inherited_variable = os.environ.get(marks.VARIABLE)
        self.has_tracker_above = self._inherited_variable is not None

    def next_number(self) -> int:
        with self._lock:
            self.latest += 1
            return self.latest

    def new(self, owner: Owner, spawn: Spawn | None = None) -> int:
        mark = self.next_number()
        self.owners[mark] = owner, spawn
        owner.marks.append(mark)
        return mark

    def withdraw(self, owner: Owner) -> None:
        while owner.marks:
            del self.owners[owner.marks.pop()]

    def variable(self, mark: int) -> str:
        """The value of the environment variable that carries `mark`."""
        return f"{self._inherited_variable or ''} {mark}".lstrip()

    def wear(self, owner: Owner) -> None:
        """What this process starts from now on inherits `owner`'s mark."""
        if owner is self._outside and not self.epochs:
            mark, variable = self._inherited, self._inherited_variable
        else:
            if not owner.mark or (self.epochs and owner.mark < self.epochs[-1]):
                owner.mark = self.new(owner)
            mark, variable = owner.mark, None if self._has_keeper else self.variable(owner.mark)
        marks.give(0, mark)
        if not self._has_keeper:
            if variable is None:
                os.environ.pop(marks.VARIABLE, None)
            else:
                os.environ[marks.VARIABLE] = variable

    def is_borne_by(self, pid: int) -> bool:
        return self.on(pid, marks.of(pid)) is not None

    def on(self, pid: int, worn: int) -> int | None:
        """The one of ours that this process wears, or else has in its environment."""
        if worn in self.owners:
            return worn
        if worn == marks.MAY_OUTLIVE:
            return None
        return next((mark for mark in marks.in_environment(pid) if mark in self.owners), None)
