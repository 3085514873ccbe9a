"""Tells the keeper what to hide: it is another process, and may be the one to write."""

from __future__ import annotations

import sys
from collections.abc import Callable

from pytest_procsafe._core import redact
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._keeper import channel as board


def keep_secret(value: str | bytes) -> None:
    """Hide this value in every command line and output that procsafe writes."""
    secret = os.fsdecode(value)
    if secret and secret not in redact.kept_secrets:
        redact.kept_secrets.add(secret)
        _tell_keeper("secret", secret)


def add_filter(apply: Callable[[str], str]) -> None:
    redact.filters.append(apply)
    _tell_keeper("redact hook", True)


def _tell_keeper(kind: str, value: object) -> None:
    if sys.platform == "linux" and (notes := board.nearest()):
        notes.post(kind, value)
