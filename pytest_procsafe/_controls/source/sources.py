"""A test module as its functions, each with its assertions and the controls written on it."""

from __future__ import annotations

import ast
import re
import warnings
from bisect import bisect_right
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path

from pytest_procsafe._controls import MARKER
from pytest_procsafe._controls.source.assertions import Assertion, SourceText, blocks_of, find
from pytest_procsafe._controls.source.syntax import (
    assigned_in,
    first_line,
    form,
    is_prose,
    last_name,
    names_in,
)

_PYTEST_FIXTURE = re.compile(r"_?pytest\w*(\.fixtures)?\.(yield_|trio_)?fixture")
_XUNIT_FIXTURE = re.compile(
    r"(setup|teardown)_(module|class|method|function)"
    r"|(setUp|tearDown)(Module|Class|TestData)?|async(SetUp|TearDown)"
)
# How many of its arguments say when a test is skipped. The rest give the reason.
_SKIPS = {
    **dict.fromkeys(["skip", "skipTest", "expectedFailure"], 0),
    **dict.fromkeys(["skipif", "skipIf", "skipUnless", "xfail"], 1),
}


class UnreadableSource(Exception):
    """The file is missing, or is not Python that this interpreter can parse."""


@dataclass(eq=False)
class SourceFunction:
    """A function or method. What is nested in it is part of it."""

    source: Source
    node: ast.FunctionDef | ast.AsyncFunctionDef
    classes: tuple[ast.ClassDef, ...]

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def qualname(self) -> str:
        return ".".join(node.name for node in (*self.classes, self.node))

    @property
    def first_line(self) -> int:
        return first_line(self.node)

    @property
    def written(self) -> list[str]:
        return self.source.text.lines[self.first_line - 1 : self.node.end_lineno]

    @cached_property
    def assertions(self) -> list[Assertion]:
        if self._is_fixture or self.name in self.source.sabotage_names:
            return []
        return find(self.node.body, self.source.text)

    @property
    def is_named_as_test(self) -> bool:
        patterns = self.source.python_functions
        return self.name.startswith(("test", *patterns)) or any(
            fnmatchcase(self.name, pattern) for pattern in patterns
        )

    @property
    def _is_fixture(self) -> bool:
        decorators = [self.source.meaning_of(node) for node in self.node.decorator_list]
        if _XUNIT_FIXTURE.fullmatch(self.name) or any(map(_PYTEST_FIXTURE.fullmatch, decorators)):
            return True
        # A project's own decorator can only be guessed at, and a guess must never hide a test.
        return not self.is_named_as_test and any(name.endswith("fixture") for name in decorators)

    @property
    def is_automatic(self) -> bool:
        """Whether it is a fixture that runs for tests which do not name it."""
        decorators = self.node.decorator_list
        keywords = (word.arg for node in decorators for word in getattr(node, "keywords", ()))
        return "autouse" in keywords or _XUNIT_FIXTURE.fullmatch(self.name) is not None

    @cached_property
    def body(self) -> tuple[Hashable, ...]:
        return tuple(form(statement) for statement in self.node.body if not is_prose(statement))

    @property
    def heading(self) -> Hashable:
        """Its parameters and its decorators, other than controls."""
        return form(self.node.args), form(self._other_decorators)

    @property
    def _other_decorators(self) -> list[ast.expr]:
        return [node for node in self.node.decorator_list if not self.source.is_marker(node)]

    @cached_property
    def mentions(self) -> set[str]:
        return names_in(self.node.args, *self._other_decorators, *self.node.body)

    @cached_property
    def markers(self) -> list[ast.Call]:
        """The controls written on it, on its classes and on its module."""
        if not self.source.has_markers:
            return []
        calls = (node for node in self._decorations() if isinstance(node, ast.Call))
        return [call for call in calls if self.source.is_marker(call)]

    @property
    def skips(self) -> set[Hashable]:
        """The ways in which it is skipped or expected to fail, as far as its source says."""
        if not self.source.has_skips:
            return set()
        nodes = [*self._decorations(), *(n for each in self.node.body for n in ast.walk(each))]
        calls = {node.func: node for node in nodes if isinstance(node, ast.Call)}
        found: set[Hashable] = set()
        for node in nodes:
            if isinstance(node, ast.Name | ast.Attribute) and last_name(node) in _SKIPS:
                full_name = self.source.text.full_name(node)
                if {"pytest", "mark", "unittest", "self"} & set(full_name.split(".")):
                    arguments = calls[node].args if node in calls else []
                    found.add(form(arguments[: _SKIPS[last_name(node)]]))
        return found

    def _decorations(self) -> list[ast.AST]:
        """Every node of the decorators and `pytestmark`s of it, its classes and its module."""
        places = [node for owner in (self.node, *self.classes) for node in owner.decorator_list]
        names = names_in(*places) | {"pytestmark"}
        places += [value for name in sorted(names) for value in self.source.values.get(name, ())]
        return [node for place in places for node in ast.walk(place)]


class Source:
    """A test module, parsed but never run. `content` stands in for the file, as git has it."""

    def __init__(
        self,
        path: Path,
        content: bytes | None = None,
        python_functions: Sequence[str] = (),
        more_checks: Sequence[str] = (),
    ) -> None:
        try:
            code = decode_source(path.read_bytes() if content is None else content)
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(code, str(path))
        except (OSError, SyntaxError, ValueError, RecursionError) as error:
            raise UnreadableSource(f"{type(error).__name__}: {error}") from None
        self.path = path
        self.python_functions = python_functions
        self.text = SourceText(path, code.split("\n"), {}, more_checks)
        self.has_skips = any(name in code for name in _SKIPS)
        self.has_markers = MARKER in code
        self.functions: list[SourceFunction] = []
        # What is assigned outside functions: a marker or a helper may be used by such a name.
        self.values: dict[str, list[ast.expr]] = {}
        self._read(tree.body, ())
        self.functions.sort(key=lambda function: function.first_line)

    def _read(self, body: list[ast.stmt], classes: tuple[ast.ClassDef, ...]) -> None:
        for node in body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                self.functions.append(SourceFunction(self, node, classes))
            elif isinstance(node, ast.ClassDef):
                self._read(node.body, (*classes, node))
            elif isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    self.text.imports[alias.asname or alias.name] = prefix + alias.name
            elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                for name in assigned_in(node) - assigned_in(node.value):
                    self.values.setdefault(name, []).append(node.value)
            else:
                for block in blocks_of(node):
                    self._read(block, classes)

    def meaning_of(self, node: ast.expr) -> str:
        """A decorator's dotted name, also after `shared = pytest.fixture(scope="module")`."""
        node = getattr(node, "func", node)
        if isinstance(node, ast.Name) and node.id in self.values:
            node = self.values[node.id][-1]
        return self.text.full_name(getattr(node, "func", node))

    def is_marker(self, node: ast.expr) -> bool:
        """Also by a shorter name, after `control = pytest.mark.positive_control`."""
        name = last_name(node)
        return MARKER in (name, *map(last_name, self.values.get(name, ())))

    @cached_property
    def sabotage_names(self) -> set[str]:
        return {
            marker.args[0].id
            for function in self.functions
            for marker in function.markers
            if marker.args and isinstance(marker.args[0], ast.Name)
        }

    def function_at(self, line: int) -> SourceFunction | None:
        index = bisect_right(self.functions, line, key=lambda function: function.first_line)
        found = self.functions[index - 1] if index else None
        return found if found and line <= (found.node.end_lineno or 0) else None

    @cached_property
    def by_name(self) -> dict[str, list[SourceFunction]]:
        """What a name may lead to: a function, or any method of a fake that is handed on."""
        found: dict[str, list[SourceFunction]] = {}
        for function in self.functions:
            if not (function.classes and function.name.startswith("__")):
                found.setdefault(function.name, []).append(function)
            if function.classes and not function.is_named_as_test:
                found.setdefault(function.classes[-1].name, []).append(function)
        return found

    @cached_property
    def automatic_fixtures(self) -> list[SourceFunction]:
        return [function for function in self.functions if function.is_automatic]


def helpers_of(test: SourceFunction, sources: Sequence[Source]) -> list[SourceFunction]:
    """The functions in `sources` that the test may reach, going by the names that it uses."""
    helpers: dict[SourceFunction, None] = {}
    seen = {"test"}  # as in `subtests.test`
    names = test.mentions.union(*(fixture.mentions for fixture in _run_for(test, sources)))
    while names := names - seen:
        seen |= names
        reached = [f for name in names for f in _named(name, test, sources) if f is not test]
        helpers.update(dict.fromkeys(reached))
        values = (v for source in sources for name in names for v in source.values.get(name, ()))
        names = names_in(*values).union(*(function.mentions for function in reached))
    return sorted(helpers, key=lambda helper: (helper.source.path, helper.first_line))


def _run_for(test: SourceFunction, sources: Sequence[Source]) -> list[SourceFunction]:
    """The automatic fixtures of the test's module, its classes and their bases."""
    bases = names_in(*(base for owner in test.classes for base in owner.bases))
    return [
        fixture
        for source in sources
        for fixture in source.automatic_fixtures
        if (source is test.source and fixture.classes == test.classes[: len(fixture.classes)])
        or (fixture.classes and fixture.classes[-1].name in bases)
    ]


def _named(name: str, test: SourceFunction, sources: Sequence[Source]) -> list[SourceFunction]:
    found = [function for source in sources for function in source.by_name.get(name, ())]
    if not test.classes or all(function.classes != test.classes for function in found):
        return found
    # The test's class has such a method, so a sibling class's is not meant.
    return [
        function
        for function in found
        if function.classes in ((), test.classes)
        or test.classes[-1].name in names_in(*function.classes[-1].bases)
    ]


class Sources(dict[Path, Source]):
    """Each file, by its resolved path, read once."""

    def __init__(self, python_functions: Sequence[str] = (), checks: Sequence[str] = ()) -> None:
        self._names = python_functions, checks

    def parse(self, path: Path, content: bytes | None = None) -> Source:
        """A copy that is not kept."""
        return Source(path, content, *self._names)

    def __missing__(self, path: Path) -> Source:
        self[path] = self.parse(path)
        return self[path]
