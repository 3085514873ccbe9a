"""What we know of a process at one moment, and what makes it that process and no other."""

from typing import NamedTuple

# The pid and the start time. A pid alone is given out again.
Identity = tuple[int, int]


class Process(NamedTuple):
    pid: int
    start: int  # on Linux, clock ticks since boot, which no change of the wall clock moves
    parent: int
    session: int
    state: str
    name: str
    alive: bool

    @property
    def identity(self) -> Identity:
        return self.pid, self.start
