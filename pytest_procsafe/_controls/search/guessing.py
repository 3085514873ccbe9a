"""Which sabotages to try for an assertion, the simplest and most telling first."""

from __future__ import annotations

import ast
import linecache
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from pytest_procsafe._controls.sabotages.kinds import (
    Argument,
    DoesNothing,
    Raises,
    Returns,
    Sabotage,
)
from pytest_procsafe._controls.source.assertions import Assertion, AssertionKey
from pytest_procsafe._controls.source.sources import SourceFunction
from pytest_procsafe._controls.source.syntax import is_asserting, last_name, names_in
from pytest_procsafe._controls.trial.literals import Opaque, as_far_as_written, near
from pytest_procsafe._controls.trial.recording import RecordedCall, Recording
from pytest_procsafe._controls.trial.trial import When
from pytest_procsafe._core import redact

# A guess's cost is the sum of three, and the cheapest guess is tried first.
# 1. Which call to break. A call within the assertion costs nothing.
_FEEDS_THE_ASSERTION = 1.0
_SHARES_A_VARIABLE = 2.5
_UNRELATED = 5.0
_A_LEVEL_DEEPER = 1.5
_A_STEP_EARLIER = 0.4
_IN_SETUP = 1.0
_RAISED_THE_EXPECTED_ERROR = -1.0
# 2. How to spare the assertions that come earlier.
_ONE_CALL_ONLY = 0.6
_NOT_SPARED = 2.0
# 3. How to break it. The most telling value in place of its result costs nothing.
_A_LATER_RESULT = 1.0
_RESULT_OF_ANOTHER_TYPE = 1.5
_NONE_AT_MOST = 2.0
_RAISE_ITS_OWN_ERROR = -0.5
_ARGUMENT_THAT_SHOWS = 0.5
_OTHER_ARGUMENT = 2.0
_A_LATER_PARAMETER = 0.2
_A_LATER_ARGUMENT = 1.2
_NONE_AS_ARGUMENT = 1.0
_RESULT_WOULD_DO = 1.0

_MOST_CALLS = 40
_MOST_ARGUMENTS = 3


@dataclass(frozen=True)
class Guess:
    """A sabotage to try, and when to start it. Guesses are equal if their markers would be."""

    sabotage: Sabotage = field(compare=False)
    code: str
    when: When
    after: AssertionKey | None


class Guesser:
    """Makes the guesses for one assertion, from a recording of a test that reached it."""

    def __init__(
        self, assertion: Assertion, function: SourceFunction | None, recording: Recording
    ) -> None:
        self._assertion = assertion
        self._recording = recording
        self._start = recording.reached[assertion.key]
        end = recording.passed.get(assertion.key, float("inf"))
        self._calls = [call for call in recording.calls if call.time < end]
        self._of_target = defaultdict(list)
        for call in self._calls:
            self._of_target[call.target].append(call)
        self._feeding, self._touching = _related_lines(assertion, function)
        self._hints = _literals_in(assertion)
        self._names = names_in(assertion.node) - {"self"}

    def guesses(self) -> list[Guess]:
        costs: dict[Guess, float] = {}
        for call, cost in sorted(self._priced_calls(), key=lambda pair: pair[1])[:_MOST_CALLS]:
            for scope_cost, nth, after in self._scopes(call):
                for kind_cost, sabotage in self._sabotages(call, nth):
                    when: When = "setup" if call.in_setup else "call"
                    guess = Guess(sabotage, repr(sabotage), when, after)
                    total = cost + scope_cost + kind_cost
                    costs[guess] = min(total, costs.get(guess, total))
        # A marker is printed as it is, and then committed.
        secrets = redact.secrets_of()
        return [
            guess
            for guess in sorted(costs, key=costs.__getitem__)
            if self.is_fair(guess) and redact.redact(guess.code, secrets) == guess.code
        ]

    def _feeds(self, call: RecordedCall) -> bool:
        return call.time > self._start or not self._feeding.isdisjoint(call.lines)

    def _priced_calls(self) -> Iterator[tuple[RecordedCall, float]]:
        steps: dict[float, dict[RecordedCall, int]] = defaultdict(dict)
        for call in reversed(self._calls):
            ancestry = call.ancestry
            if call.time > self._start:
                cost = 0.0
            elif self._feeds(call):
                cost = _FEEDS_THE_ASSERTION
            else:
                cost = _UNRELATED if self._touching.isdisjoint(call.lines) else _SHARES_A_VARIABLE
            step = steps[cost].setdefault(ancestry[-1], len(steps[cost]))
            # However deep, a constructor that is given what the assertion reads is a good place.
            is_source = call.target.endswith(".__init__") and any(
                self._shows(*argument) for argument in call.arguments.items()
            )
            depth = min(len(ancestry) - 1, 1 if is_source else _MOST_CALLS)
            cost += _A_STEP_EARLIER * step + _A_LEVEL_DEEPER * depth
            if call.raised and self._feeds(call):
                cost += _RAISED_THE_EXPECTED_ERROR
            yield call, cost + _IN_SETUP * call.in_setup

    def _scopes(
        self, call: RecordedCall
    ) -> Iterator[tuple[float, int | None, AssertionKey | None]]:
        """Ways to break this call, and to spare earlier assertions: a cost, call= and after=."""
        alike = [other for other in self._of_target[call.target] if other.in_setup <= call.in_setup]
        after = call.since if call.nth > call.nth_since and not call.in_setup else None
        if after:
            alike = [other for other in alike if other.time > self._recording.passed[after]]
        is_masked = after is None and call.nth > call.nth_since
        yield _NOT_SPARED * is_masked, None, after
        if len(alike) > 1:
            yield _ONE_CALL_ONLY, call.nth_since if after else call.nth, after

    def _sabotages(self, call: RecordedCall, nth: int | None) -> Iterator[tuple[float, Sabotage]]:
        target, is_used = call.target, self._feeds(call) or call.caller is not None
        is_plain = call.returned is not None and call.returned is not Opaque.VALUE
        values = self._near(call.returned, call) if not call.raised else []
        if target.endswith(".__init__") or (call.returned is None and not is_used):
            values = []
        for index, value in enumerate(values):
            cost = _A_LATER_RESULT * index + (0 if is_plain else _RESULT_OF_ANOTHER_TYPE)
            yield cost, Returns(target, nth, value)
        if call.returned is None:
            yield 0, DoesNothing(target, nth)
        else:
            yield min(_A_LATER_RESULT * len(values), _NONE_AT_MOST), Returns(target, nth, None)
        is_nameable = call.raised not in (None, Opaque.VALUE, AssertionError)
        if is_nameable and self._assertion.block is None:
            yield _RAISE_ITS_OWN_ERROR, Raises(target, nth, call.raised)
        for cost, name, value in self._other_arguments(call):
            yield cost + _RESULT_WOULD_DO * is_plain, Argument(target, nth, **{name: value})

    def _other_arguments(self, call: RecordedCall) -> Iterator[tuple[float, str, object]]:
        for place, (name, value) in enumerate(call.arguments.items()):
            if name.isidentifier() and name not in ("self", "cls", "call"):
                cost = _OTHER_ARGUMENT + _A_LATER_PARAMETER * place
                if self._shows(name, value):
                    cost = _ARGUMENT_THAT_SHOWS
                others = self._near(value, call)[:_MOST_ARGUMENTS]
                for index, other in enumerate(others):
                    yield cost + _A_LATER_ARGUMENT * index, name, other
                if not others:
                    yield cost + _NONE_AS_ARGUMENT, name, None

    def _near(self, value: object, call: RecordedCall) -> list[object]:
        source = "\n".join([*self._assertion.text.lines, *linecache.getlines(str(call.file))])
        return [
            each for each in near(as_far_as_written(value, source), self._hints) if each != value
        ]

    def _shows(self, parameter: str, value: object) -> bool:
        """A parameter that the assertion names, or whose value it spells, likely shows in it."""
        return parameter in self._names or any(value == hint for hint in self._hints)

    def is_fair(self, guess: Guess) -> bool:
        """Not if identical calls of a function would differ, which fails even `f(1) == f(1)`."""
        if guess.after is None and guess.sabotage.call is None:
            return True
        began = self._recording.passed.get(guess.after, 0) if guess.after else 0
        broken = [
            call
            for call in self._of_target.get(guess.sabotage.target, ())
            if call.time > began and call.in_setup <= (guess.when == "setup")
        ]
        if nth := guess.sabotage.call:
            broken = broken[nth - 1 : nth]
        affected = {above for call in broken for above in call.ancestry}
        return not any(
            (twin.fingerprint, repr(twin.returned)) == (call.fingerprint, repr(call.returned))
            for call in affected
            if call.fingerprint is not None and call.caller is None and self._feeds(call)
            for twin in self._of_target[call.target]
            if twin not in affected and twin.caller is None and self._feeds(twin)
        )


def _literals_in(assertion: Assertion) -> list[object]:
    node = assertion.node.test if isinstance(assertion.node, ast.Assert) else assertion.node
    found = (child for child in ast.walk(node) if isinstance(child, ast.Constant))
    in_order = sorted(found, key=lambda child: (child.lineno, child.col_offset))
    return [child.value for child in in_order if type(child.value) in (int, float, str, bytes)]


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


def _related_lines(
    assertion: Assertion, function: SourceFunction | None
) -> tuple[set[tuple[str, int]], set[tuple[str, int]]]:
    """The lines whose results flow into the assertion, and those that use the same variables."""
    feeding: set[tuple[str, int]] = set()
    touching: set[tuple[str, int]] = set()
    wanted = _variables(assertion.node, ast.Load)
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
            feeding |= lines
            wanted = wanted - assigned | read
        elif wanted & read and not hasattr(node, "body"):
            touching |= lines
    return feeding, touching
