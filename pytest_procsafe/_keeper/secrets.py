"""Tells the keeper what to hide: it is another process, and may be the one to write."""

from collections.abc import Callable

from pytest_procsafe._core import redact
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._keeper import channel
from pytest_procsafe._keeper.messages import Secret
from pytest_procsafe._system import will


def keep_secret(value: str | bytes) -> None:
    """Hide this value in every command line and output that procsafe writes."""
    secret = os.fsdecode(value)
    if secret and secret not in redact.kept_secrets:
        redact.kept_secrets.add(secret)
        channel.tell_keeper(Secret(secret))
        will.note_secrets()


def add_filter(hook: Callable[..., object]) -> None:
    """For good: the run's own leaks are described after pytest has cleaned up."""

    def apply(text: str) -> str:
        result = hook(text)
        return text if result is None else str(result)

    redact.filters.append(apply)
    channel.tell_keeper(Secret(None))
    will.note_secrets()
