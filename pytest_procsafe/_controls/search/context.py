"""An assertion as one test met it: what the guesses for it are made from."""

from __future__ import annotations

import ast
import builtins
import re
import sys

from pytest_procsafe._controls.source.assertions import Assertion, AssertionKey
from pytest_procsafe._controls.source.sources import SourceFunction
from pytest_procsafe._controls.source.syntax import (
    assigned_in,
    form,
    is_asserting,
    last_name,
    names_in,
)
from pytest_procsafe._controls.trial.effects import EffectKind
from pytest_procsafe._controls.trial.trial import TrialProgress, TrialResult

_OF_AN_EXIT = {"returncode", "exitstatus", "wait", "assert_passed"}
_NAMES_IN_A_PLAIN_CHECK = 3  # as in `not capsys.readouterr().err`
_NOT_THE_PROJECT = {"pytest", "hypothesis", *sys.stdlib_module_names}


class AssertionContext:
    """When the test came to the assertion, and which of the test's lines bear on it."""

    def __init__(
        self, assertion: Assertion, function: SourceFunction | None, plain: TrialResult
    ) -> None:
        assert plain.recording
        self.assertion = assertion
        self.recording = recording = plain.recording
        self.starts_programs = any(each.kind is EffectKind.SPAWNS for each in plain.effects)
        self.start = recording.reached.get(assertion.key, float("inf"))
        self.end = recording.passed.get(assertion.key, float("inf"))
        # Each assertion that passed before this one, by the time at which it did.
        self.earlier = {time: key for key, time in recording.passed.items() if time < self.end}
        # The lines whose results flow into the assertion, and those that use the same variables.
        self.feeding: set[tuple[str, int]] = set()
        self.touching: set[tuple[str, int]] = set()
        self._sources, inputs = self._trace_back(function)
        # Whether one side may be the project's own answer, from before a sabotage starts.
        self.reads_a_fixture = self.reads_an_import = False
        if function and len(sides := _sides(assertion)) == 2 and all(map(names_in, sides)):
            arguments = inputs & {each.arg for each in function.node.args.args}
            self.reads_a_fixture = bool(arguments) or "self" in names_in(*sides)
            self.reads_an_import = _is_computed_on_import(inputs, arguments, function)
        self.literals = _literals_in(assertion.checked)
        self.names = names_in(*assertion.checked) - {"self"}
        is_output = any(re.search("out|err", name) for name in self.names)
        is_empty = not any(self.literals) and len(self.names) <= _NAMES_IN_A_PLAIN_CHECK
        self.expects_silence = is_output and is_empty
        self.reads_an_exit = self.starts_programs and not self.names.isdisjoint(_OF_AN_EXIT)
        # `tool` for `assert args.tool == "cd"`.
        sides = assertion.compared
        is_pinned = any(isinstance(side, (ast.Constant, ast.List)) for side in sides)
        self.attributes = [s.attr for s in sides if isinstance(s, ast.Attribute) and is_pinned]
        # Also what it compares with by way of a variable, as in `expected = "..."`.
        values = (getattr(node, "value", node) for node in self._sources)
        written = [value for value in values if not isinstance(value, ast.Call | ast.stmt)]
        self.texts = [
            each if isinstance(each, str) else each.decode(errors="replace")
            for each in self.literals + _literals_in(written)
            if isinstance(each, str | bytes) and each.strip()
        ]

    def _trace_back(self, function: SourceFunction | None) -> tuple[list[ast.stmt], set[str]]:
        """Gives the statements that feed it, and the variables that it has from outside."""
        assertion, sources = self.assertion, []
        wanted = {name for part in assertion.checked for name in _variables(part, ast.Load)}
        earlier = [
            node
            for node in (ast.walk(function.node) if function else ())
            if isinstance(node, ast.stmt) and node.lineno < assertion.node.lineno
            if isinstance(node, ast.With | ast.For) or not hasattr(node, "body")
        ]
        for node in sorted(earlier, key=lambda node: -node.lineno):
            last = node.lineno if isinstance(node, ast.For) else node.end_lineno or 0
            lines = {(assertion.key.file, line) for line in range(node.lineno, last + 1)}
            heading = getattr(node, "items", None) or [
                node.target if isinstance(node, ast.For) else node
            ]
            assigned = wanted & {name for part in heading for name in _variables(part, ast.Store)}
            read = _variables(node.iter if isinstance(node, ast.For) else node, ast.Load)
            if assigned:
                self.feeding |= lines
                sources.append(node)
                wanted = wanted - assigned | read
            elif wanted & read and not hasattr(node, "body"):
                self.touching |= lines
        if assertion.is_tripwire and assertion.parent:
            lines_above = range(assertion.parent.lineno, assertion.node.lineno)
            self.feeding.update((assertion.key.file, line) for line in lines_above)
        return sources, wanted

    def is_next(self, progress: TrialProgress) -> bool:
        """Whether a test that has got so far is in the assertion, or on its way there."""
        if progress.within:
            return self.assertion.key in progress.within
        return progress.last_passed == self.earlier.get(max(self.earlier, default=0))

    def may_start_after(self, after: AssertionKey) -> bool:
        """Not if it is fed by the same call on both sides: even `f(1) == f(1)` would fail."""
        nodes = (n for part in (*self._sources, *self.assertion.checked) for n in ast.walk(part))
        calls = {(form(n), n.lineno <= after.line) for n in nodes if isinstance(n, ast.Call)}
        return not any((call, not is_before) in calls for call, is_before in calls)


def _sides(assertion: Assertion) -> list[ast.expr]:
    check = getattr(assertion.node, "test", None)
    if isinstance(check, ast.Compare):
        return [check.left, *check.comparators]
    return assertion.compared


def _is_computed_on_import(names: set[str], arguments: set[str], test: SourceFunction) -> bool:
    """Whether their values may have come from the project's code, as the module was imported."""
    source = test.source
    fixtures = [fixture for name in arguments for fixture in source.by_name.get(name, ())]
    names = names.union(*(fixture.mentions for fixture in fixtures))
    waiting: list[ast.AST] = [value for name in names for value in source.values.get(name, ())]
    for function in [test, *fixtures] if arguments else ():
        waiting += (each for each in function.node.decorator_list if not source.is_marker(each))
    seen = {*vars(builtins)}
    while waiting:
        node = waiting.pop()
        local = assigned_in(node) | {n.arg for n in ast.walk(node) if isinstance(n, ast.arg)}
        for name in _variables(node, ast.Load) - local - seen:
            seen.add(name)
            found = [*source.values.get(name, ()), *(f.node for f in source.by_name.get(name, ()))]
            waiting += found
            package = source.text.imports.get(name, name).partition(".")[0]
            if not (found or package in _NOT_THE_PROJECT):
                return True
    return False


def _literals_in(parts: list[ast.AST]) -> list[object]:
    found = (node for part in parts for node in ast.walk(part) if isinstance(node, ast.Constant))
    in_order = sorted(found, key=lambda node: (node.lineno, node.col_offset))
    return [node.value for node in in_order if type(node.value) in (int, float, str, bytes)]


def _variables(node: ast.AST, context: type[ast.expr_context]) -> set[str]:
    """`self.cart` counts as one variable, and `self` as none."""
    return {
        last_name(child)
        for child in ast.walk(node)
        if isinstance(getattr(child, "ctx", None), context)
        and (isinstance(child, ast.Name) or last_name(getattr(child, "value", child)) == "self")
        and last_name(child) not in ("self", "pytest")
        and not is_asserting(last_name(child))
    }
