"""Reads `procsafe_*` settings, and refuses a bad value by its key."""

from __future__ import annotations

from typing import Any, NoReturn

import pytest


def refuse(key: str, expected: str, found: object) -> NoReturn:
    raise pytest.UsageError(f"{key} must be {expected}, not {found!r}")


def read(config: pytest.Config, key: str) -> Any:
    try:
        return config.getini(key)
    except (TypeError, ValueError, pytest.UsageError) as error:
        raise pytest.UsageError(f"{key}: {error}") from None


def choice(config: pytest.Config, key: str, *choices: str) -> str:
    value: str = read(config, key)
    if value not in choices:
        refuse(key, " or ".join(choices), value)
    return value


def seconds(config: pytest.Config, key: str) -> float:
    value: float = read(config, key)
    if not 0 <= value < float("inf"):
        refuse(key, "a number of seconds, 0 or more", value)
    return value


def lines(config: pytest.Config, key: str) -> list[str]:
    value: list[str] = read(config, key)
    if not all(isinstance(entry, str) for entry in value):
        refuse(key, "a list of strings", value)
    return value
