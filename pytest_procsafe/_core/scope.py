"""How long an owner of processes lasts."""

import enum


class Scope(enum.IntEnum):
    """From the narrowest to the widest."""

    PROCS = enum.auto()  # one child of a `Procs`
    FUNCTION = enum.auto()
    CLASS = enum.auto()
    MODULE = enum.auto()
    PACKAGE = enum.auto()
    SESSION = enum.auto()
    RUN = enum.auto()  # until the interpreter has exited
    COMMAND = enum.auto()  # that of `procsafe run`
    OUTSIDE = enum.auto()  # never judged

    def __str__(self) -> str:
        return self.name.lower()
