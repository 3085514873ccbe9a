"""The guard's settings, read and checked once."""

from __future__ import annotations

from typing import NamedTuple

import pytest

from pytest_procsafe._session import settings


class GuardSettings(NamedTuple):
    backend: str
    warn: bool
    grace: float
    stop_at_once: bool
    known_leaks: frozenset[str]
    may_outlive: tuple[str, ...]


def read(config: pytest.Config) -> GuardSettings:
    leaks = settings.choice(config, "procsafe_leaks", "fail", "warn")
    return GuardSettings(
        backend=settings.choice(config, "procsafe_backend", "auto", "keeper", "portable"),
        warn=(config.known_args_namespace.procsafe_leaks or leaks) == "warn",
        grace=settings.seconds(config, "procsafe_grace"),
        stop_at_once=settings.choice(config, "procsafe_stop", "run", "test") == "test",
        known_leaks=frozenset(settings.lines(config, "procsafe_known_leaks")),
        may_outlive=tuple(settings.lines(config, "procsafe_may_outlive")),
    )
