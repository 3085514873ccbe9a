"""Once tests are collected: which assertions the gate asks about, and which controls it runs."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cache
from glob import glob
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_procsafe._controls.catalog import Catalog
from pytest_procsafe._controls.gate import novelty
from pytest_procsafe._controls.gate.git import GitError
from pytest_procsafe._controls.gate.novelty import Change
from pytest_procsafe._controls.gate.table import Entry
from pytest_procsafe._controls.source.assertions import Assertion
from pytest_procsafe._core.printable import printable
from pytest_procsafe._session import settings
from pytest_procsafe._session.run_state import RUN

if TYPE_CHECKING:
    from pytest_procsafe._controls.items import ControlRun, Declared


@dataclass
class Selection:
    """How collection went for each file."""

    whole: set[Path] = field(default_factory=set)
    narrowed: set[Path] = field(default_factory=set)
    skipped: set[Path] = field(default_factory=set)
    broken: set[Path] = field(default_factory=set)


def gate_paths(config: pytest.Config) -> list[Path]:
    paths = []
    for name in config.stash[RUN].settings.gate_paths:
        paths.append((config.rootpath / name).resolve())
        if not paths[-1].exists():  # or a misspelling would switch the gate off
            settings.refuse("procsafe_gate_paths", f"paths that exist in {config.rootpath}", name)
    return paths


def _within(path: Path, directories: list[Path] | set[Path]) -> bool:
    return any(path.is_relative_to(directory) for directory in directories)


class Plan:
    def __init__(
        self, run: ControlRun, selection: Selection, ref: str | None, paths: list[Path]
    ) -> None:
        self._run = run
        self._config = run.session.config
        self._catalog: Catalog = run.catalog
        self._project = run.catalog.project
        self._selection = selection
        self._paths = paths
        self._is_ignored = cache(self._ignored)
        self._covers = cache(self._is_covered)
        self._roots = self._suite_roots()
        self.problems: list[str] = []
        self._controlled = {each.control.fails for each in run.controls if each.control}
        if ref is None:
            self.controls = run.controls
            asked = self._controlled
        else:
            change = self._change(ref)
            asked = {a for a in change.assertions if self._covers(a.text.path)}
            self.controls = [each for each in run.controls if self._is_due(each, change)]
        # For each assertion, the numbers of the selected tests that may reach it.
        self.reached_by = self._reachers(asked)
        self.assertions = sorted(asked, key=lambda assertion: assertion.key)
        self._written_controls = cache(
            lambda path: novelty.controlled([self._catalog.sources[path]])
        )
        self.entries = [self._entry(assertion) for assertion in self.assertions]

    def _change(self, ref: str) -> Change:
        sources = self._catalog.sources
        try:
            if ref == "all":
                change = novelty.between([], self._every_test_module(), sources)
            else:
                change = novelty.since(
                    ref, self._project.root, sources, self._project.is_test_module
                )
        except GitError as error:
            self.problems.append(printable(str(error)))
            return Change()
        for path, reason in change.unreadable.items():
            if self._covers(path) and not _within(path, self._selection.skipped):
                self.problems.append(
                    printable(f"cannot read {self._project.shown(path)}: {reason}")
                )
        return change

    def _every_test_module(self) -> list[Path]:
        found = set(self._catalog.collected)
        for top in self._paths or self._roots:
            for directory, below, names in os.walk(top):
                below[:] = [name for name in below if not self._is_ignored(Path(directory, name))]
                files = (Path(directory, name) for name in names if name.endswith(".py"))
                found.update(file.resolve() for file in files if self._project.is_test_module(file))
            found.update([top] if top.is_file() else [])
        return sorted(filter(self._covers, found))

    def _suite_roots(self) -> list[Path]:
        root = self._project.root
        found = (
            glob(name, root_dir=root, recursive=True) for name in self._config.getini("testpaths")
        )
        return [(root / name).resolve() for names in found for name in names] or [root]

    def _is_covered(self, path: Path) -> bool:
        """Whether a plain `pytest` would collect it, or this run did."""
        if self._paths and not _within(path, self._paths):
            return False
        if path in self._catalog.collected or path in self._selection.broken:
            return True
        root = self._project.root
        steps = [step for step in (path, *path.parents) if root in step.parents]
        return _within(path, self._roots) and not any(map(self._is_ignored, steps))

    def _ignored(self, path: Path) -> bool:
        """By the project, as `norecursedirs` does. `--ignore` only selects among its tests."""
        option, here = self._config.option, self._config.invocation_params.dir
        if any(path == (here / name).resolve() for name in option.ignore or ()) or any(
            fnmatch(str(path), str(here / pattern)) for pattern in option.ignore_glob or ()
        ):
            return False
        hook = self._run.session.gethookproxy(path.parent)
        return bool(hook.pytest_ignore_collect(collection_path=path, config=self._config))

    def _is_due(self, declared: Declared, change: Change) -> bool:
        control, test = declared.control, self._run.tests[declared.cases[0]]
        assert control
        function = self._catalog.function_of(test)
        if control.fails in change.assertions and self._covers(control.fails.text.path):
            return True
        if function is None or not self._covers(function.source.path):
            return False
        sabotages = function.source.by_name.get(getattr(control.sabotage, "__name__", ""), [])
        return not (
            change.functions.isdisjoint([function, *sabotages])
            and change.markers.get(function, set()).isdisjoint([control.fails, None])
        )

    def _reachers(self, asked: set[Assertion]) -> dict[Assertion, list[int]]:
        files = {assertion.text.path for assertion in asked}
        reached_by = defaultdict(list)
        for number, test in enumerate(self._run.tests):
            if not files.isdisjoint(self._catalog.files_near(test.parent)):
                for assertion in asked.intersection(self._catalog.candidates(test).all):
                    reached_by[assertion].append(number)
        return reached_by

    def _entry(self, assertion: Assertion) -> Entry:
        tests = [self._run.tests[number] for number in self.reached_by.get(assertion, [])]
        path = assertion.text.path
        return Entry(
            self._project.portable(assertion.key),
            printable(self._project.place(assertion.key)),
            assertion.source,
            assertion.waiver,
            [test.nodeid for test in tests],
            self._catalog.candidates(tests[0]).name_of(assertion) if tests else None,
            "" if tests else self._absence(assertion),
            assertion in self._controlled
            or (self._is_partial(path) and assertion in self._written_controls(path)),
        )

    def _is_partial(self, path: Path) -> bool:
        """Whether any test of this module may have been left out of the run."""
        narrowed = path in self._selection.narrowed or path in self._selection.broken
        return narrowed or bool(self._config.getoption("lf", False))

    def _absence(self, assertion: Assertion) -> str:
        path = assertion.text.path
        if _within(path, self._selection.skipped):
            return "skipped"
        was_collected = path in self._selection.whole or path in self._catalog.collected
        return "unused" if was_collected and not self._is_partial(path) else "unselected"
