"""Asks a child to stop in its own way, before what is left of its tree is stopped in ours."""

from typing import NamedTuple

from pytest_procsafe._core.unpatched import signal, time
from pytest_procsafe._system import signals, waiting
from pytest_procsafe._system.process import Process


def signals_named(*names: str) -> set[int]:
    """Windows lacks most of them, and must be able to import us."""
    return {getattr(signal, f"SIG{name}") for name in names if hasattr(signal, f"SIG{name}")}


class StopTerms(NamedTuple):
    signal: int = signal.SIGTERM
    seconds: float = 5

    def ask(self, leader: Process) -> float:
        """Returns the seconds that are left for the rest of the tree."""
        deadline = time.monotonic() + self.seconds
        waiting.wait_gone(signals.ask_to_stop(leader, self.signal), self.seconds)
        return max(deadline - time.monotonic(), 0)
