"""Finds the assertions in a function."""

from __future__ import annotations

import ast
import io
import re
import tokenize
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pytest_procsafe._controls.source.syntax import form, is_asserting, is_prose, last_name

_PYTEST_CHECKS = {"raises", "warns", "deprecated_call", "RaisesGroup"}
_WAIVER = re.compile(r"#\s*no-control:\s*(\S.*)")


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
    """An `assert`, or a call that checks something, at one place in a test module."""

    text: SourceText
    node: ast.Assert | ast.Call
    statement: ast.stmt
    before: ast.stmt | None  # the statement before its own
    # The `with` statement at whose end the check is made, as for `pytest.raises`.
    block: ast.With | ast.AsyncWith | None = None

    @property
    def key(self) -> AssertionKey:
        return AssertionKey(str(self.text.path), self.node.lineno, self.node.col_offset)

    @property
    def source(self) -> str:
        return self.text.segment(self.node)

    @property
    def condition(self) -> str:
        return self.text.segment(self.node.test if isinstance(self.node, ast.Assert) else self.node)

    @property
    def lines(self) -> range:
        """The lines on which it is written."""
        if self.block is self.statement:
            return range(self.block.lineno, max(self.block.body[0].lineno, self.block.lineno + 1))
        return _lines_of(self.node if hasattr(self.statement, "body") else self.statement)

    @property
    def extent(self) -> range:
        """The lines that run between its start and its verdict."""
        return _lines_of(self.block or self.node)

    @property
    def written(self) -> str:
        return "\n".join(self.text.lines[number - 1] for number in self.lines)

    @property
    def waiver(self) -> str | None:
        waivers = self.text.waivers
        return next((waivers[number] for number in self.lines if number in waivers), None)

    @cached_property
    def form(self) -> Hashable:
        """What it checks. For `with raises(...)` that includes the code which is to raise."""
        if self.block is None:
            return form(self.node)
        nested = {inner.statement for inner in find(self.block.body, self.text)}
        return form(self.node), form(self.block.body, leave_out=nested)

    @property
    def compared(self) -> list[ast.expr]:
        """The two sides, if any ordinary value would pass on both."""
        if isinstance(self.node, ast.Call):
            name = last_name(self.node).lower()
            return self.node.args[:2] if name.endswith("equal") and "not" not in name else []
        match self.node.test:
            case ast.Compare(left, [ast.Eq() | ast.LtE() | ast.GtE()], [right]):
                return [left, right]
        return []


def _lines_of(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def find(body: list[ast.stmt], text: SourceText) -> list[Assertion]:
    """Every assertion in these statements, nested functions included, in the order written."""
    found: list[Assertion] = []
    stored: dict[str, list[Assertion]] = {}
    for statement, before in _statements(body):
        here = [Assertion(text, node, statement, before) for node in _checks(statement, text)]
        found += here
        if isinstance(statement, ast.Assign):
            stored.setdefault(last_name(statement.targets[0]), []).extend(here)
        elif isinstance(statement, ast.With | ast.AsyncWith):
            entered = (item.context_expr for item in statement.items)
            earlier = [stored.pop(name.id, []) for name in entered if isinstance(name, ast.Name)]
            for assertion in sum(earlier, here):
                assertion.block = statement
    return sorted(found, key=lambda assertion: assertion.key)


def _statements(body: list[ast.stmt]) -> Iterator[tuple[ast.stmt, ast.stmt | None]]:
    before = None
    for statement in body:
        if not is_prose(statement):
            yield statement, before
            for block in blocks_of(statement):
                yield from _statements(block)
            before = statement


def blocks_of(statement: ast.stmt) -> list[list[ast.stmt]]:
    clauses = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    return [
        block
        for clause in clauses
        for name in ("body", "orelse", "finalbody")
        if (block := getattr(clause, name, None))
    ]


def _checks(node: ast.AST, text: SourceText) -> Iterator[ast.Assert | ast.Call]:
    """The assertions in a statement's own expressions."""
    if isinstance(node, ast.Assert):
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
    module, _, name = text.full_name(call.func).rpartition(".")
    if name in _PYTEST_CHECKS and (module == "pytest" or isinstance(call.func, ast.Name)):
        return module in ("pytest", "")
    return is_asserting(last_name(call))
