"""Tells from the source whether an assertion may fail only once a time limit has passed."""

from __future__ import annotations

import ast
import re

from pytest_procsafe._controls.source.assertions import Assertion
from pytest_procsafe._controls.source.sources import Sources, helpers_of
from pytest_procsafe._controls.source.syntax import last_name, names_in, reads_a_clock

_HAS_A_LIMIT = re.compile(r"assert_(output|stops|gone)|.*(wait_|until|eventually).*")
_TAKES_A_LIMIT = {"wait", "join"}


def has_a_timed_wait(assertion: Assertion, sources: Sources, *, is_begun: bool) -> bool:
    """In the lines since the last assertion, or their helpers. Its own count if it `is_begun`."""
    function = sources[assertion.text.path].function_at(assertion.node.lineno)
    if function is None:
        return False
    own = assertion.extent
    ends = (each.extent.stop for each in function.assertions if each.extent.stop <= own.start)
    start = max(ends, default=min(function.node.lineno + 1, own.start))
    lines = range(start, own.stop if is_begun else own.start)
    nodes = [node for node in ast.walk(function.node) if getattr(node, "lineno", 0) in lines]
    read = [*sources.values()]
    names = {last_name(node) for node in nodes if isinstance(node, ast.Call)}
    called = {f for source in read for name in names for f in source.by_name.get(name, ())}
    helpers = called.union(*(helpers_of(each, read) for each in called))
    # A helper's own code says more than its name.
    known = {helper.name for helper in helpers}
    nodes += (node for helper in helpers for node in ast.walk(helper.node))
    return any(_is_timed_wait(node) for node in nodes if last_name(node) not in known)


def _is_timed_wait(node: ast.AST) -> bool:
    if isinstance(node, ast.For | ast.While) and "sleep" in names_in(node):
        # One that neither counts nor reads a clock may go on for ever.
        counts = any(isinstance(each, ast.For | ast.AugAssign) for each in ast.walk(node))
        return counts or reads_a_clock(node)
    if not isinstance(node, ast.Call):
        return False
    if last_name(node) in _TAKES_A_LIMIT:
        numbers = (type(getattr(each, "value", None)) in (int, float) for each in node.args)
        return any(numbers) or any(each.arg == "timeout" for each in node.keywords)
    return _HAS_A_LIMIT.fullmatch(last_name(node)) is not None
