"""Connects collected tests with their source."""

from __future__ import annotations

import inspect
import sys
from collections import deque
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType

import pytest

from pytest_procsafe._controls.source.naming import Candidates
from pytest_procsafe._controls.source.project import Project, resolved
from pytest_procsafe._controls.source.sources import (
    Source,
    SourceFunction,
    Sources,
    UnreadableSource,
)
from pytest_procsafe._session import private
from pytest_procsafe._session.run_state import RUN

# A function's file, first line and name.
CodeStart = tuple[Path, int, str]


def _innermost(item: pytest.Item) -> object:
    function = getattr(item, "function", None)
    inner = getattr(getattr(function, "hypothesis", None), "inner_test", function)
    return inspect.unwrap(inner) if callable(inner) else None


def _file_of(thing: object) -> Path | None:
    # By type alone: a lazy proxy among a module's globals may run anything when it is touched.
    if type(thing) is FunctionType:
        file = thing.__globals__.get("__file__")
    elif type(thing) is ModuleType:
        file = vars(thing).get("__file__")
    elif issubclass(type(thing), type):
        return _file_of(sys.modules.get(thing.__module__))
    else:
        return None
    return resolved(file) if isinstance(file, str) else None


def _module_of(thing: object) -> ModuleType | None:
    if type(thing) is FunctionType or issubclass(type(thing), type):
        thing = sys.modules.get(thing.__module__)
    return thing if type(thing) is ModuleType else None


class Catalog:
    """Finds, for each collected test, its function in the source and the assertions it reaches."""

    def __init__(self, config: pytest.Config, items: Iterable[pytest.Item]) -> None:
        self.tests = list(items)
        self.sources = Sources(
            config.getini("python_functions"), config.stash[RUN].settings.assertions
        )
        self._patterns: list[str] = config.getini("python_files")
        self.project = Project(config.rootpath.resolve(), self._is_test_module)
        tests = [item for item in self.tests if isinstance(item, pytest.Function)]
        self.collected = {resolved(str(path)) for path in {test.path for test in tests}}
        # Tests may be inherited from a module that is not itself collected.
        inherited = {_file_of(_innermost(test)) for test in tests if test.cls}
        self.collected |= {path for path in inherited if path and self.project.owns(path)}
        self._candidates = cache(self._find_candidates)
        self.files_near = cache(self._files_near)
        self._helpers_in = cache(self._find_helpers_in)
        plugins = config.pluginmanager.get_plugins()
        conftests = ((_file_of(each), each) for each in plugins if type(each) is ModuleType)
        self._conftests = {
            path: module for path, module in conftests if path and path.name == "conftest.py"
        }

    def _is_test_module(self, path: Path) -> bool:
        return path in self.collected or private.matches_python_files(path, self._patterns)

    def function_of(self, item: pytest.Item) -> SourceFunction | None:
        """None if it is not written in Python, or a library makes it, as for a state machine."""
        if not isinstance(item, pytest.Function):
            return None
        inner = _innermost(item)
        places = [(_file_of(inner), inner), (resolved(str(item.path)), None)]
        for path, function in places:
            if path is None or not (source := self._read(path)):
                continue
            found = None
            if isinstance(function, FunctionType):
                found = source.function_at(function.__code__.co_firstlineno)
            # Behind a decorator that hides what it wraps, only the name is left to go by.
            named = source.by_name.get(item.originalname, [])
            if named and (found is None or found.name != item.originalname):
                owner = getattr(item.cls, "__name__", None)
                return next(
                    (f for f in named if f.classes and f.classes[-1].name == owner), named[-1]
                )
            if found:
                return found
        return None

    def body_of(self, item: pytest.Item) -> CodeStart | None:
        """Where the test's own code begins, which is deeper in if a function made the test."""
        if (function := self.function_of(item)) is None:
            return None
        source, inner = function.source, _innermost(item)
        if isinstance(inner, FunctionType) and _file_of(inner) == source.path:
            code = inner.__code__
            if source.function_at(code.co_firstlineno) is function:
                return source.path, code.co_firstlineno, code.co_name
        return source.path, function.first_line, function.name

    def _read(self, path: Path) -> Source | None:
        try:
            return self.sources[path] if self.project.is_test_code(path) else None
        except UnreadableSource:
            return None

    def _files_near(self, parent: pytest.Collector | None) -> list[Path]:
        """The modules whose helpers the tests of a module or class may use, their own first."""
        module, cls = getattr(parent, "module", None), getattr(parent, "cls", None)
        if module is None or (own := _file_of(module)) is None:
            return []
        above = [self._conftests.get(directory / "conftest.py") for directory in own.parents]
        waiting = deque([module, *self._helper_modules([*getattr(cls, "__mro__", ()), *above])])
        files: dict[Path, None] = {}
        while waiting:
            if (file := _file_of(module := waiting.popleft())) and file not in files:
                files[file] = None
                waiting += self._helpers_in(module)
        return [*files]

    def _find_helpers_in(self, module: ModuleType) -> list[ModuleType]:
        found = self._helper_modules([*vars(module).values()])
        if not hasattr(module, "__path__"):
            return found
        # A package holds whichever of its modules anyone has imported, and so every test module.
        return [each for each in found if _file_of(each) not in self.collected]

    def _helper_modules(self, things: list[object]) -> list[ModuleType]:
        """The modules of test code that these things are, or come from."""
        homes = dict.fromkeys(map(_module_of, things))
        return [
            home
            for home in homes
            if home and (file := _file_of(home))
            if self.project.is_test_code(file) and self.project.owns(file)
        ]

    def sources_near(self, parent: pytest.Collector) -> list[Source]:
        return [source for file in self.files_near(parent) if (source := self._read(file))]

    def tests_written_for(self, holder: pytest.Class | pytest.Module) -> list[SourceFunction]:
        """By the source, so that the answer is the same however few of them were selected."""
        lineage = {cls.__name__ for cls in getattr(holder.cls, "__mro__", ())}
        return [
            function
            for source in self.sources_near(holder)
            for function in source.functions
            if function.is_named_as_test
            and (not lineage or any(owner.name in lineage for owner in function.classes))
        ]

    def candidates(self, item: pytest.Item) -> Candidates:
        return self._candidates(self.function_of(item), item.parent)

    def _find_candidates(self, test: SourceFunction | None, parent: pytest.Collector) -> Candidates:
        sources = self.sources_near(parent)
        if test:
            return Candidates.of(test, [*dict.fromkeys([test.source, *sources])])
        helpers = (f for s in sources for f in s.functions if not f.is_named_as_test)
        return Candidates([], [found for helper in helpers for found in helper.assertions])
