"""Once tests are collected: which assertions the gate asks about, and which controls it runs."""

from __future__ import annotations

import enum
import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cache, cached_property
from glob import glob
from pathlib import Path
from typing import NamedTuple

import pytest

from pytest_procsafe._controls.control import Control
from pytest_procsafe._controls.gate import novelty
from pytest_procsafe._controls.gate.git import Difference, GitError, Repository, content_of
from pytest_procsafe._controls.gate.novelty import Change
from pytest_procsafe._controls.items import ControlsPlugin
from pytest_procsafe._controls.sabotages.edits import FileEdit
from pytest_procsafe._controls.source.assertions import Assertion, AssertionKey
from pytest_procsafe._controls.source.naming import Name
from pytest_procsafe._controls.source.project import is_installed
from pytest_procsafe._controls.source.sources import SourceFunction
from pytest_procsafe._core.test_ids import parse_id
from pytest_procsafe._session import settings
from pytest_procsafe._session.run_state import RUN, RunState


class Absence(enum.Enum):
    """Why no selected test reaches an assertion."""

    SKIPPED = enum.auto()  # its whole module is
    UNSELECTED = enum.auto()
    UNUSED = enum.auto()


class GatedAssertion(NamedTuple):
    """What collection tells of an assertion that the gate asks about."""

    key: AssertionKey
    source: str
    waiver: str | None
    has_control: bool
    # The selected tests that may reach it, and how the first of them would name it.
    tests: list[str]
    name: Name | None
    absence: Absence | None
    changed_tests: list[str]  # those of them that are new or edited, without their cases
    has_xfail_condition: bool  # so that another job may expect its test to pass


class GateQuestion(NamedTuple):
    """The assertions to be shown failing, and whatever may have kept others off that list."""

    assertions: list[GatedAssertion]
    problems: list[str]
    without_assertion: list[str]  # new tests
    commit: str | None


@dataclass
class CollectedFiles:
    """How collection went for each file."""

    whole: set[Path] = field(default_factory=set)
    narrowed: set[Path] = field(default_factory=set)
    skipped: set[Path] = field(default_factory=set)
    broken: set[Path] = field(default_factory=set)


def gate_paths(run: RunState) -> list[Path]:
    root = run.config.rootpath
    for name in run.settings.gate_paths:
        if not (root / name).exists():  # or a misspelling would switch the gate off
            settings.refuse("procsafe_gate_paths", f"paths that exist in {root}", name)
    return [(root / name).resolve() for name in run.settings.gate_paths]


def _within(path: Path, directories: list[Path] | set[Path]) -> bool:
    return any(path.is_relative_to(directory) for directory in directories)


class GatePlan:
    """Which assertions the gate asks about, and which controls must run to answer."""

    def __init__(
        self,
        session: pytest.Session,
        found: ControlsPlugin,
        files: CollectedFiles,
        paths: list[Path],
    ) -> None:
        self._session = session
        self._config = session.config
        self._catalog = catalog = found.catalog
        self._project = catalog.project
        self._files = files
        options = self._config.stash[RUN].settings
        # In one job of several, paths from `-o` are that job's share: it lists the others too.
        overridden = (each.partition("=")[0] for each in self._config.option.override_ini or ())
        is_split = options.partial and "procsafe_gate_paths" in overridden
        self._paths, self._share = ([], paths) if is_split else (paths, [])
        self._is_ignored = cache(self._ignored)
        self._covers = cache(self._is_covered)
        self._written_controls = cache(lambda path: novelty.controlled([catalog.sources[path]]))
        self._roots = self._suite_roots()
        self._problems: list[str] = []
        self._controlled = asked = {control.fails for control in found.controls}
        self.controls = set(found.controls)
        self._difference: Difference | None = None
        self._change = change = Change() if options.gate is None else self._since(options.gate)
        asked = asked if options.gate is None else change.assertions
        # For each assertion, the numbers of the selected tests that may reach it.
        self.reached_by = self._reachers(asked)
        if options.gate is not None:
            asked = {each for each in asked if self._is_asked_about(each)}
            if not options.controls:
                self.controls = {c for c in found.controls if self._is_due(c, change, asked)}
        self.asked = {each: self._gated(each) for each in sorted(asked, key=lambda each: each.key)}
        self.new_tests = self._first_cases(change.added)
        bare = (n for n in self.new_tests if not catalog.candidates(catalog.tests[n]).all)
        self.question = GateQuestion(
            [*self.asked.values()],
            self._problems,
            [parse_id(catalog.tests[number].nodeid).function for number in bare],
            self._fingerprint() if options.partial else None,
        )

    def _fingerprint(self) -> str | None:
        with suppress(GitError):  # `all` needs no repository
            difference = self._difference or Difference.since("HEAD", self._project.root)
            limits = "".join(f", limited to {self._project.shown(path)}" for path in self._paths)
            return difference.fingerprint(self._project.is_test_code) + limits
        return None

    def undoing(self) -> list[FileEdit]:
        """The edits that take back the change to the project's own files."""
        if (difference := self._difference) is None:
            return []
        repository = difference.repository
        code = b"".join(content_of(p) or b"" for p in difference.files if p.suffix == ".py")
        paths = (
            path
            for path, old in difference.files.items()
            # Any other file that git does not know is more likely a run's output.
            if old
            or path.suffix in (".py", ".sh")
            or repository.tracks(path)
            or os.fsencode(path.name) in code
            if self._project.is_source(path) and not repository.is_left_out(path)
        )
        return [
            FileEdit(path, content_of(path), old, mode=difference.old_mode(path))
            for path, old in difference.old_contents(paths).items()
        ]

    def is_kept_from_git(self, path: Path) -> bool:
        return self._repository is not None and self._repository.ignores(path)

    @cached_property
    def _repository(self) -> Repository | None:
        with suppress(GitError):  # `all` needs no repository
            difference = self._difference
            return difference.repository if difference else Repository.around(self._project.root)
        return None

    def _is_asked_about(self, assertion: Assertion) -> bool:
        """In a module of helpers, only what tests call: the rest may be hooks, or mere data."""
        path = assertion.text.path
        if self._project.is_test_module(path):
            return self._covers(path)
        if self._paths and not _within(path, self._paths):
            return False
        return assertion in self.reached_by or self._may_be_reached_in_another_run(assertion)

    def _may_be_reached_in_another_run(self, assertion: Assertion) -> bool:
        source = self._catalog.sources[assertion.text.path]
        function = source.function_at(assertion.node.lineno)
        if function is None or function.is_named_as_test:
            return False
        names = {function.name}
        while callers := {f.name for f in source.functions if names & {*f.mentions}} - names:
            names |= callers
        return not names.isdisjoint(self._words_left_out)

    @cached_property
    def _words_left_out(self) -> set[str]:
        """Those in the test modules that this run leaves out, whole or in part."""
        words: set[str] = set()
        for path in filter(self._project.is_test_module, self._every_test_module()):
            if self._absence(path) is Absence.UNSELECTED:
                with suppress(OSError):
                    words.update(re.findall(r"\w+", path.read_text("utf-8", "replace")))
        return words

    def _first_cases(self, functions: set[SourceFunction]) -> list[int]:
        files = {function.source.path for function in functions}
        first: dict[SourceFunction, int] = {}
        for number, test in enumerate(self._catalog.tests):
            if not files.isdisjoint(self._catalog.files_near(test.parent)):
                function = self._catalog.function_of(test)
                if function in functions and self._covers(function.source.path):
                    first.setdefault(function, number)
        return [*first.values()]

    def _since(self, ref: str) -> Change:
        sources, project = self._catalog.sources, self._project
        try:
            if ref == "all":
                change = novelty.between([], self._every_test_module(), sources)
            else:
                in_use = [path for path in self._files_in_use() if not is_installed(path)]
                self._difference = Difference.since(ref, project.root, in_use)
                change = novelty.in_difference(self._difference, sources, project.is_test_code)
        except GitError as error:
            self._problems.append(str(error))
            return Change()
        for path, reason in change.unreadable.items():
            is_gated = project.is_test_module(path) and self._covers(path)
            if is_gated and not _within(path, self._files.skipped):
                self._problems.append(f"cannot read {project.shown(path)}: {reason}")
        return change

    def _files_in_use(self) -> set[Path]:
        parents = {test.parent for test in self._catalog.tests}
        return self._catalog.collected.union(*map(self._catalog.files_near, parents))

    def _every_test_module(self) -> list[Path]:
        found = set(self._catalog.collected)
        for top in self._paths or self._roots:
            for directory, below, names in os.walk(top):
                below[:] = [name for name in below if not self._is_ignored(Path(directory, name))]
                files = (Path(directory, name) for name in names if name.endswith(".py"))
                found.update(file.resolve() for file in files if self._project.is_test_module(file))
            found.update([top] if top.is_file() else [])
        return sorted({*filter(self._covers, found), *self._files_in_use()})

    def _suite_roots(self) -> list[Path]:
        root = self._project.root
        patterns = self._config.getini("testpaths")
        found = [name for each in patterns for name in glob(each, root_dir=root, recursive=True)]
        # A sparse checkout may lack one. If all are missing, pytest looks everywhere.
        return [(root / name).resolve() for name in found + patterns] if found else [root]

    def _is_covered(self, path: Path) -> bool:
        """Whether a plain `pytest` would collect it, or this run did."""
        if self._paths and not _within(path, self._paths):
            return False
        if path in self._catalog.collected or path in self._files.broken:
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
        hook = self._session.gethookproxy(path.parent)
        return bool(hook.pytest_ignore_collect(collection_path=path, config=self._config))

    def _is_due(self, control: Control, change: Change, asked: set[Assertion]) -> bool:
        function = self._catalog.function_of(self._catalog.tests[control.cases[0]])
        if self._is_another_jobs(control.fails.text.path):
            return False
        if control.fails in asked:
            return True
        if function is None or not self._covers(function.source.path):
            return False
        sabotages = function.source.by_name.get(getattr(control.sabotage, "__name__", ""), [])
        return not (
            change.functions.isdisjoint([function, *sabotages])
            and change.markers.get(function, set()).isdisjoint([control.fails, None])
        )

    def _is_another_jobs(self, path: Path) -> bool:
        """A helper is the concern of every job whose tests call it."""
        is_outside = bool(self._share) and not _within(path, self._share)
        return is_outside and self._project.is_test_module(path)

    def _reachers(self, asked: set[Assertion]) -> dict[Assertion, list[int]]:
        asked = {each for each in asked if not self._is_another_jobs(each.text.path)}
        files = {assertion.text.path for assertion in asked}
        reached_by = defaultdict(list)
        for number, test in enumerate(self._catalog.tests):
            if not files.isdisjoint(self._catalog.files_near(test.parent)):
                for assertion in asked.intersection(self._catalog.candidates(test).all):
                    reached_by[assertion].append(number)
        return reached_by

    def _gated(self, assertion: Assertion) -> GatedAssertion:
        tests = [self._catalog.tests[number] for number in self.reached_by.get(assertion, [])]
        path = assertion.text.path
        changed = (t for t in tests if self._catalog.function_of(t) in self._change.functions)
        return GatedAssertion(
            self._project.relative(assertion.key),
            assertion.source,
            assertion.waiver,
            has_control=assertion in self._controlled
            or (self._is_partial(path) and assertion in self._written_controls(path)),
            tests=[test.nodeid for test in tests],
            name=self._catalog.candidates(tests[0]).name_of(assertion) if tests else None,
            absence=None if tests else self._absence(path),
            changed_tests=sorted({parse_id(test.nodeid).function for test in changed}),
            has_xfail_condition=any(
                mark.args or "condition" in mark.kwargs
                for test in tests
                for mark in test.iter_markers("xfail")
            ),
        )

    def _is_partial(self, path: Path) -> bool:
        """Whether any test of this module may have been left out of the run."""
        narrowed = path in self._files.narrowed or path in self._files.broken
        return narrowed or self._is_another_jobs(path) or bool(self._config.getoption("lf", False))

    def _absence(self, path: Path) -> Absence:
        if _within(path, self._files.skipped):
            return Absence.SKIPPED
        was_collected = path in self._files.whole or path in self._catalog.collected
        return (
            Absence.UNUSED if was_collected and not self._is_partial(path) else Absence.UNSELECTED
        )
