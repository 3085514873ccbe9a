"""How an assertion was shown failing, or why it never can be."""

import enum


class Proof(enum.StrEnum):
    """The strongest first."""

    CONTROL = "control"
    OLD_SOURCE = "old-source"
    MUTANT = "mutant"
    STUB = "stub"


class Flaw(enum.StrEnum):
    NEVER_EXECUTED = "never-executed"
    SWALLOWED = "swallowed"
