"""How a child is asked to stop, before what is left of its tree is stopped in our way."""

from typing import NamedTuple

from pytest_procsafe._core.unpatched import signal


def signals_named(*names: str) -> set[int]:
    """Windows lacks most of them, and must be able to import us."""
    return {getattr(signal, f"SIG{name}") for name in names if hasattr(signal, f"SIG{name}")}


class StopTerms(NamedTuple):
    signal: int = signal.SIGTERM
    seconds: float = 5
