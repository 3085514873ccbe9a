"""The ways to alter one line of a statement. None adds text that only the assertion has."""

from __future__ import annotations

import ast
from collections.abc import Container, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from pytest_procsafe._controls.source.syntax import heading_of

# What each costs. The cheapest is tried first.
_TEXT_THAT_IS_CHECKED = -3.0
_DECISION = 0.0
_STATEMENT_DROPPED = 0.2
_CONSTANT = 0.5
_OPERATOR = 0.6
_RESULT_DROPPED = 0.8
_CALL_SKIPPED = 0.9
_VALUE_DROPPED = 1.6
_KEY = 2.0  # another key is more often a crash than a wrong answer

_SHORTEST_SHARED_TEXT = 4
_LONGEST_COMPARED = 2000
_OPPOSITES: dict[type[ast.AST], str] = {
    **{ast.Eq: "!=", ast.NotEq: "==", ast.Is: "is not", ast.IsNot: "is"},
    **{ast.Lt: ">=", ast.GtE: "<", ast.Gt: "<=", ast.LtE: ">", ast.In: "not in", ast.NotIn: "in"},
    **{ast.Add: "-", ast.Sub: "+", ast.Mult: "+", ast.Div: "*", ast.FloorDiv: "*"},
    **{ast.BitOr: "&", ast.BitAnd: "|", ast.And: "or", ast.Or: "and"},
}


class Mutation(NamedTuple):
    cost: float
    line: int
    text: bytes  # what the line becomes


def inserted_before(statement: ast.stmt, lines: Sequence[bytes], step: str) -> Mutation:
    number, start = statement.lineno, statement.col_offset
    line = lines[number - 1]
    text = line[:start] + f"{step}; ".encode() + line[start:]
    return Mutation(_TEXT_THAT_IS_CHECKED, number, text)


def exiting_after(statement: ast.stmt, lines: Sequence[bytes]) -> Mutation:
    number, end = statement.end_lineno or statement.lineno, statement.end_col_offset
    line = lines[number - 1]
    return Mutation(_DECISION, number, line[:end] + b"; raise SystemExit(1)" + line[end:])


def handed_on(statement: ast.stmt) -> list[str]:
    """The variables that it returns, or passes to the function that it calls."""
    value = getattr(statement, "value", None)
    parts = value.args if isinstance(value, ast.Call) else [value]
    return [part.id for part in parts if isinstance(part, ast.Name)]


class Mutator:
    """For one file, given as its lines in UTF-8, by which `ast` counts columns."""

    def __init__(self, lines: Sequence[bytes], ran: Container[int], checked: Sequence[str]) -> None:
        """`ran` are the lines that the test ran, and `checked` the strings that it looks for."""
        self._lines = lines
        self._ran = ran
        self._checked = checked

    def mutations(self, statement: ast.stmt) -> list[Mutation]:
        found = [*self._of_statement(statement)]
        for part in heading_of(statement):
            if part is not getattr(statement, "annotation", None):
                found += self._of_expression(part, 0)
        changed = (each for each in found if each.text != self._lines[each.line - 1])
        return sorted(changed, key=lambda each: each.cost)

    def _of_statement(self, node: ast.stmt) -> Iterator[Mutation]:
        match node:
            case ast.If(test, body):
                yield from self._decided(test, is_taken=body[0].lineno in self._ran)
            case ast.For(iter=items):
                yield self._replaced(_DECISION + _CONSTANT, items, "()", "() and ")
            case ast.Return(value) if value:
                yield self._replaced(_RESULT_DROPPED, value, "None", "None and ")
            case ast.Assign([ast.Name()], value) | ast.AnnAssign(value=value) if value:
                yield self._replaced(_VALUE_DROPPED, value, "None", "None and ")
            case ast.Assign(value=value):
                yield self._replaced(_RESULT_DROPPED, value, "None", "None and ")
                yield self._replaced(_RESULT_DROPPED, node, "pass", "if False: ")
            case ast.Expr() | ast.Raise() | ast.AugAssign() | ast.Return() | ast.Continue():
                yield self._replaced(_STATEMENT_DROPPED, node, "pass", "if False: ")

    def _decided(self, test: ast.expr, is_taken: bool) -> Iterator[Mutation]:
        if is_taken:
            yield self._replaced(_DECISION, test, "False", "False and ")
        yield self._replaced(_DECISION + _RESULT_DROPPED * is_taken, test, "True", "True or ")

    def _of_expression(self, node: ast.AST, extra: float) -> Iterator[Mutation]:
        for mutation in self._of_node(node):
            yield mutation._replace(cost=mutation.cost + extra)
        if not isinstance(node, ast.JoinedStr):  # before 3.12, its parts have no true positions
            keys = [getattr(node, "slice", None), *getattr(node, "keys", ())]
            for child in ast.iter_child_nodes(node):
                is_key = child in keys and isinstance(getattr(child, "value", None), str)
                yield from self._of_expression(child, extra + _KEY * is_key)

    def _of_node(self, node: ast.AST) -> Iterator[Mutation]:
        match node:
            case ast.Constant(bool(value)):
                yield self._replaced(_CONSTANT, node, str(not value))
            case ast.Constant(int(value) | float(value)):
                yield self._replaced(_CONSTANT, node, str(value + 1))
            case ast.Constant(str() | bytes()) | ast.JoinedStr():
                yield from self._without_checked_text(node)
                prefix = "b" * isinstance(getattr(node, "value", None), bytes)
                yield self._replaced(_CONSTANT, node, f'{prefix}"XX"', f'{prefix}"XX" ')
            case ast.IfExp(test):
                yield from self._decided(test, is_taken=True)
            case ast.UnaryOp(ast.Not() | ast.USub(), operand):
                yield from self._reduced(_OPERATOR, node, operand)
            case (
                ast.Compare(left, [operator], [right])
                | ast.BinOp(left, operator, right)
                | ast.BoolOp(operator, [left, right, *_])
            ):
                if isinstance(node, ast.BinOp):
                    yield from self._reduced(_OPERATOR, node, left)
                    yield from self._reduced(_OPERATOR, node, right)
                yield from self._opposite(left, operator, right)
            case ast.Call(function, arguments):
                if isinstance(function, ast.Attribute) and len(arguments) != 1:
                    yield from self._reduced(_CALL_SKIPPED, node, function.value)
                for argument in arguments[:1] if len(arguments) == 1 else ():
                    yield from self._reduced(_CALL_SKIPPED, node, argument)

    def _without_checked_text(self, node: ast.expr) -> Iterator[Mutation]:
        """Only the piece that the assertion looks for, so that the earlier ones still pass."""
        last = node.end_lineno or node.lineno
        for number in range(node.lineno, last + 1):
            line = self._lines[number - 1]
            start = node.col_offset if number == node.lineno else 0
            written = line[start : node.end_col_offset if number == last else None]
            for text in self._checked:
                wanted = text.encode(errors="replace")[:_LONGEST_COMPARED]
                matcher = SequenceMatcher(None, written[:_LONGEST_COMPARED], wanted, False)
                at, _, size = matcher.find_longest_match()
                piece = written[at : at + size]
                if len(piece.strip()) >= _SHORTEST_SHARED_TEXT or piece == wanted:
                    share = size / max(1, min(len(wanted), len(written) - 2))
                    words = [word for word in piece.split() if word.isalnum()] or [piece]
                    word = max(words, key=len)
                    altered = piece.replace(word, word[:1] + b"XX" + word[2:], 1)
                    text_after = line[: start + at] + altered + line[start + at + size :]
                    yield Mutation(_TEXT_THAT_IS_CHECKED * min(share, 1), number, text_after)

    def _opposite(self, left: ast.expr, operator: ast.AST, right: ast.expr) -> Iterator[Mutation]:
        if type(operator) in _OPPOSITES and left.end_lineno == right.lineno:
            line, start = self._lines[right.lineno - 1], left.end_col_offset or 0
            gap = line[start : right.col_offset]
            gap = gap.replace(gap.strip(b"() \t"), _OPPOSITES[type(operator)].encode())
            yield Mutation(_OPERATOR, right.lineno, line[:start] + gap + line[right.col_offset :])

    def _reduced(self, cost: float, node: ast.expr, part: ast.expr) -> Iterator[Mutation]:
        if node.lineno == node.end_lineno and not isinstance(part, ast.Starred):
            written = self._lines[part.lineno - 1][part.col_offset : part.end_col_offset]
            yield self._replaced(cost, node, written.decode())

    def _replaced(
        self, cost: float, node: ast.stmt | ast.expr, text: str, prefix: str = ""
    ) -> Mutation:
        """A node of several lines gets the `prefix`, which does the same on its first."""
        line = self._lines[node.lineno - 1]
        if node.lineno == node.end_lineno:
            rest = text.encode() + line[node.end_col_offset :]
        else:
            rest = prefix.encode() + line[node.col_offset :]
        return Mutation(cost, node.lineno, line[: node.col_offset] + rest)
