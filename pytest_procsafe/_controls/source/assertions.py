"""Finds the assertions in a function."""

from __future__ import annotations

import ast
import io
import re
import tokenize
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pytest_procsafe._controls.source.syntax import (
    form,
    heading_of,
    is_asserting,
    is_prose,
    last_name,
    names_in,
    reads_a_clock,
)

_PYTEST_CHECKS = {"raises", "warns", "deprecated_call", "RaisesGroup"}
_LINE_MATCHER = re.compile(r"(fnmatch|re_match)_lines(_random)?|no_(fnmatch|re_match)_line")
# A reason has a word in it, ahead of any further comment.
_WAIVER = re.compile(r"#\s*no-control:\s*(?=[^#]*[^\W\d_]{2})(.*)")

AssertionNode = ast.Assert | ast.Raise | ast.Call


class AssertionKey(NamedTuple):
    """An assertion's identity in messages between processes."""

    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass
class SourceText:
    """A file's text, and the names under which it imports things."""

    path: Path
    lines: list[str]
    imports: dict[str, str]
    more_checks: Collection[str]  # procsafe_assertions

    def segment(self, node: ast.stmt | ast.expr) -> str:
        """The node on one line: as it was written, if it was written on one."""
        if node.lineno != node.end_lineno:
            return ast.unparse(node)
        return self.lines[node.lineno - 1].encode()[node.col_offset : node.end_col_offset].decode()

    def full_name(self, node: ast.expr) -> str:
        if isinstance(node, ast.Attribute):
            return f"{self.full_name(node.value)}.{node.attr}"
        return self.imports.get(node.id, node.id) if isinstance(node, ast.Name) else ""

    @cached_property
    def waivers(self) -> dict[int, str]:
        """Reasons by line. A comment with a line to itself speaks of the next line."""
        text = "\n".join(self.lines)
        if "no-control" not in text:
            return {}
        return {
            token.start[0] + token.line.lstrip().startswith("#"): waiver[1].strip()
            for token in tokenize.generate_tokens(io.StringIO(text).readline)
            if token.type == tokenize.COMMENT and (waiver := _WAIVER.search(token.string))
        }


@dataclass(eq=False)
class Assertion:
    """An `assert`, or a call that checks something, at one place in the tests or their helpers."""

    text: SourceText
    node: AssertionNode
    statement: ast.stmt
    before: ast.stmt | None  # the statement before its own
    parent: ast.stmt | None  # the one that holds its own
    # The `with` statement at whose end the check is made, as for `pytest.raises`.
    block: ast.With | ast.AsyncWith | None = None
    loop: ast.While | None = None  # the innermost one around it

    @property
    def key(self) -> AssertionKey:
        return AssertionKey(str(self.text.path), self.node.lineno, self.node.col_offset)

    @property
    def source(self) -> str:
        return self.text.segment(self.node)

    @property
    def condition(self) -> str:
        return self.text.segment(self.node.test if isinstance(self.node, ast.Assert) else self.node)

    @cached_property
    def lines(self) -> range:
        """The lines on which it is written."""
        if self.block is self.statement:
            return range(self.block.lineno, max(self.block.body[0].lineno, self.block.lineno + 1))
        return _lines_of(self.node if hasattr(self.statement, "body") else self.statement)

    @cached_property
    def extent(self) -> range:
        """The lines that run between its start and its verdict."""
        return _lines_of(self.block or self._polling or self.guard or self.node)

    @property
    def _polling(self) -> ast.While | None:
        """The loop whose time limit it is. That checks even if its first look is enough."""
        if self.loop is None or "sleep" not in names_in(self.loop):
            return None
        return self.loop if self.is_tripwire or reads_a_clock(*self.checked) else None

    @property
    def guard(self) -> ast.stmt | None:
        """For a tripwire: the statement that decides whether it is reached, if there is one."""
        if not self.is_tripwire:
            return None
        if self.parent and not isinstance(self.parent, ast.FunctionDef | ast.AsyncFunctionDef):
            return self.parent
        returns = self.before and any(isinstance(n, ast.Return) for n in ast.walk(self.before))
        return self.before if returns else None

    @property
    def written(self) -> str:
        return "\n".join(self.text.lines[number - 1] for number in self.lines)

    @property
    def waiver(self) -> str | None:
        waivers = self.text.waivers
        return next((waivers[number] for number in self.lines if number in waivers), None)

    @property
    def is_tripwire(self) -> bool:
        """Whether it fails by being reached, as `pytest.fail` does, so no passing test runs it."""
        if isinstance(self.node, ast.Assert):
            return isinstance(self.node.test, ast.Constant) and not self.node.test.value
        return isinstance(self.node, ast.Raise) or _is_fail(self.node, self.text)

    @property
    def checked(self) -> list[ast.AST]:
        """The code that decides whether it fails. For a tripwire that is what leads to it."""
        if not self.is_tripwire:
            return [self.node.test if isinstance(self.node, ast.Assert) else self.node]
        if isinstance(self.parent, ast.Try):
            caught = (handler.type for handler in self.parent.handlers if handler.type)
            return [*(each for each in self.parent.body if each is not self.statement), *caught]
        return heading_of(self.parent) if self.parent else []

    def form(self, aliases: Mapping[str, Hashable] | None = None) -> Hashable:
        """What it checks. For `with raises(...)` that includes the code which is to raise."""
        body = self.block.body if self.block else []
        nested = {inner.statement for inner in find(body, self.text)}
        return self.is_tripwire, form(self.checked, (), aliases), form(body, nested, aliases)

    @property
    def compared(self) -> list[ast.expr]:
        """The two sides, if any ordinary value would pass on both."""
        if isinstance(self.node, ast.Call):
            name = last_name(self.node).lower()
            return self.node.args[:2] if name.endswith("equal") and "not" not in name else []
        match self.node.test if isinstance(self.node, ast.Assert) else None:
            case ast.Compare(left, [ast.Eq() | ast.LtE() | ast.GtE()], [right]):
                return [left, right]
        return []


def _lines_of(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def find(body: list[ast.stmt], text: SourceText) -> list[Assertion]:
    """Every assertion in these statements, nested functions included, in the order written."""
    found: list[Assertion] = []
    stored: dict[str, list[Assertion]] = {}
    loops: dict[ast.stmt | None, ast.While | None] = {None: None}
    for statement, before, parent in statements(body):
        loop = loops[statement] = parent if isinstance(parent, ast.While) else loops[parent]
        checks = _checks(statement, text)
        here = [Assertion(text, node, statement, before, parent, loop=loop) for node in checks]
        found += here
        if isinstance(statement, ast.Assign):
            stored.setdefault(last_name(statement.targets[0]), []).extend(here)
        elif isinstance(statement, ast.With | ast.AsyncWith):
            entered = (item.context_expr for item in statement.items)
            earlier = [stored.pop(name.id, []) for name in entered if isinstance(name, ast.Name)]
            for assertion in sum(earlier, here):
                assertion.block = statement
    return sorted(found, key=lambda assertion: assertion.key)


def statements(
    body: list[ast.stmt], parent: ast.stmt | None = None
) -> Iterator[tuple[ast.stmt, ast.stmt | None, ast.stmt | None]]:
    """At every depth, each with the one before it and the one that holds it."""
    before = None
    for statement in body:
        if not is_prose(statement):
            yield statement, before, parent
            for block in blocks_of(statement):
                yield from statements(block, statement)
            before = statement


def blocks_of(statement: ast.stmt) -> list[list[ast.stmt]]:
    clauses = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    return [
        block
        for clause in clauses
        for name in ("body", "orelse", "finalbody")
        if (block := getattr(clause, name, None))
    ]


def _checks(node: ast.AST, text: SourceText) -> Iterator[AssertionNode]:
    """The assertions in a statement's own expressions."""
    if isinstance(node, ast.Assert) or (
        isinstance(node, ast.Raise) and last_name(node.exc or node) == "AssertionError"
    ):
        yield node
    elif isinstance(node, ast.Call) and any(_is_check(call, text) for call in chain(node)):
        yield node
        return
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt):
            yield from _checks(child, text)


def chain(call: ast.expr) -> Iterator[ast.Call]:
    """Both calls of `assert_that(x).is_empty()`, which is one assertion."""
    while isinstance(call, ast.Call):
        yield call
        if not isinstance(call.func, ast.Attribute):
            return
        call = call.func.value


def _is_check(call: ast.Call, text: SourceText) -> bool:
    full_name = text.full_name(call.func)
    module, _, name = full_name.rpartition(".")
    if full_name in text.more_checks or name in text.more_checks:
        return True
    if name in _PYTEST_CHECKS and (module == "pytest" or isinstance(call.func, ast.Name)):
        return module in ("pytest", "")
    name = last_name(call)
    return is_asserting(name) or _is_fail(call, text) or bool(_LINE_MATCHER.fullmatch(name))


def _is_fail(node: ast.AST, text: SourceText) -> bool:
    return isinstance(node, ast.Call) and text.full_name(node.func) in ("pytest.fail", "self.fail")
