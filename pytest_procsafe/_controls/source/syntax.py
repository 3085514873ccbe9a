"""Reduces code to its meaning, so that edits which change none compare equal."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Hashable, Mapping

_ASSERTING = re.compile(r"assert(?!ion|s$|s_|ed|ing|_type$|_never$)")
_MESSAGE_KEYWORDS = {"msg", "err_msg"}
# unittest takes the message by position too, after this many arguments.
_ARGUMENTS_BEFORE_MESSAGE = [
    (re.compile(r"assert(True|False|Is(Not)?None)"), 1),
    (re.compile(r"assert(Not)?AlmostEqual"), 3),
    (
        re.compile(
            r"assert((Not|Count|Dict|List|MultiLine|Sequence|Set|Tuple)?Equal|Is(Not)?"
            r"|(Not)?(In|IsInstance|IsSubclass|HasAttr|Regex|StartsWith|EndsWith)"
            r"|(Greater|Less)(Equal)?)"
        ),
        2,
    ),
]
_WITHOUT_MEANING = {"ctx", "kind", "type_comment"}


def last_name(node: ast.AST) -> str:
    """`c` for `a.b.c` and for `a.b.c(...)`."""
    if isinstance(node, ast.Call):
        node = node.func
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def is_asserting(name: str) -> bool:
    return _ASSERTING.match(name) is not None


def names_in(*nodes: ast.AST) -> set[str]:
    return {
        child.arg if isinstance(child, ast.arg) else last_name(child)
        for node in nodes
        for child in ast.walk(node)
        if isinstance(child, ast.Name | ast.Attribute | ast.arg)
    }


def reads_a_clock(*nodes: ast.AST) -> bool:
    calls = (child for node in nodes for child in ast.walk(node) if isinstance(child, ast.Call))
    return any(last_name(call) in ("time", "monotonic", "perf_counter", "now") for call in calls)


def assigned_in(node: ast.AST) -> set[str]:
    names = (child for child in ast.walk(node) if isinstance(child, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def form(
    node: object,
    leave_out: Collection[ast.AST] = (),
    aliases: Mapping[str, Hashable] | None = None,
) -> Hashable:
    """The tree without layout, docstrings, assertions' messages and the nodes in `leave_out`.

    `aliases` stand in for the variables of those names.
    """

    def of(node: object) -> Hashable:
        if isinstance(node, list):
            return tuple(of(child) for child in node if not (is_prose(child) or child in leave_out))
        if isinstance(node, ast.Constant):
            return repr(node.value)  # 1, 1.0 and True are equal, but not the same
        if isinstance(node, ast.Name) and aliases and node.id in aliases:
            return aliases[node.id]
        if isinstance(node, ast.Assert):
            return "assert", of(node.test)
        if isinstance(node, ast.Call) and is_asserting(last_name(node)):
            keywords = [word for word in node.keywords if word.arg not in _MESSAGE_KEYWORDS]
            return of(node.func), of(_without_message(node)), of(keywords)
        if isinstance(node, ast.AST):
            fields = (name for name in node._fields if name not in _WITHOUT_MEANING)
            return type(node).__name__, *(of(getattr(node, name, None)) for name in fields)
        return (node,)

    return of(node)


def heading_of(statement: ast.stmt) -> list[ast.AST]:
    """Its own expressions, without the blocks that it holds."""
    parts = ast.iter_child_nodes(statement)
    return [part for part in parts if isinstance(part, ast.expr | ast.withitem)]


def first_line(statement: ast.stmt) -> int:
    """With its decorators."""
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def is_prose(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _without_message(call: ast.Call) -> list[ast.expr]:
    for names, count in _ARGUMENTS_BEFORE_MESSAGE:
        if names.fullmatch(last_name(call)):
            return call.args[:count]
    return call.args
