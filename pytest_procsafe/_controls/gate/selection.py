"""Runs the controls whose ids are on the command line. pytest can only collect their tests."""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_procsafe._controls import CASE_PREFIX
from pytest_procsafe._controls.source.project import resolved
from pytest_procsafe._core.test_ids import parse_id


class ControlSelection:
    """Register it after `GatePlugin`, so that it sees the controls which that adds."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._named: dict[tuple[Path, str], str] = {}
        self._others: list[tuple[Path, str]] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        collectable = []
        for argument in self._config.args:
            parsed = parse_id(argument)
            path = (self._config.invocation_params.dir / parsed.file).resolve()
            if parsed.case.startswith(CASE_PREFIX):
                self._named[path, parsed.name + parsed.case] = argument
                collectable.append(parsed.function)
            else:
                self._others.append((path, parsed.name + parsed.case))
                collectable.append(argument)
        self._config.args[:] = dict.fromkeys(collectable)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        yield
        missing, kept = dict(self._named), []
        for item in items:
            path, (_, name, case, _) = resolved(str(item.path)), parse_id(item.nodeid)
            parts = [part for top, part in self._others if path.is_relative_to(top)]
            if missing.pop((path, name + case), None) or any(
                part in ("", name, name + case) or name.startswith(f"{part}::") for part in parts
            ):
                kept.append(item)
        if missing:
            raise pytest.UsageError(f"not found: {', '.join(missing.values())}")
        items[:] = kept
