"""Which stubs to try for an assertion, the simplest and most telling first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from pytest_procsafe._controls.proof import Proof
from pytest_procsafe._controls.sabotages.kinds import (
    Argument,
    Diversion,
    DoesNothing,
    Program,
    Raises,
    Returns,
    Sabotage,
)
from pytest_procsafe._controls.search.context import AssertionContext
from pytest_procsafe._controls.search.guess import Guess
from pytest_procsafe._controls.search.project_files import ProjectFiles
from pytest_procsafe._controls.source.assertions import AssertionKey
from pytest_procsafe._controls.trial.literals import Opaque, as_far_as_written, is_in, near
from pytest_procsafe._controls.trial.recording import RecordedCall
from pytest_procsafe._controls.trial.trial import When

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
# A program in place of all three.
_A_PROGRAM = 4.0

_MOST_CALLS = 40
_MOST_ARGUMENTS = 3


class StubGuesser:
    """Makes the guesses for one assertion, from a recording of a test that reached it."""

    def __init__(self, context: AssertionContext, files: ProjectFiles) -> None:
        self._context = context
        self._assertion = context.assertion
        self._recording = context.recording
        self._files = files
        self._calls = [call for call in context.recording.calls if call.time < context.end]
        self._of_target = defaultdict(list)
        for call in self._calls:
            self._of_target[call.target].append(call)
        # Text that only the assertion has would fail even `"never printed" not in output`.
        ran = {each.path for each in context.recording.lines}
        self._hints = [
            each
            for each in context.literals
            if not isinstance(each, str | bytes)
            or any(is_in(files[path].text, each) for path in ran)
        ]

    def guesses(self) -> Iterator[Guess]:
        costs: dict[Guess, float] = {}
        for call, cost in sorted(self._priced_calls(), key=lambda pair: pair[1])[:_MOST_CALLS]:
            for scope_cost, nth, after in self._scopes(call):
                for kind_cost, sabotage in self._sabotages(call, nth):
                    guess = self._guess(sabotage, "setup" if call.in_setup else "call", after)
                    total = cost + scope_cost + kind_cost
                    costs[guess] = min(total, costs.get(guess, total))
        costs.update((guess, _A_PROGRAM + n) for n, guess in enumerate(self._programs()))
        return filter(self.is_fair, sorted(costs, key=costs.__getitem__))

    def _guess(self, sabotage: Sabotage, when: When, after: AssertionKey | None) -> Guess:
        code, target = repr(sabotage), sabotage.target
        account = code.removeprefix("sabotage.")
        spares_fixtures = when == "call" and (
            (target, 0) in self._recording.programs
            or any(call.in_setup for call in self._of_target.get(target, ()))
        )
        return Guess(sabotage, Proof.STUB, account, when, after, target, code, spares_fixtures)

    def _programs(self) -> Iterator[Guess]:
        for name, time in reversed(self._recording.programs):
            if time < self._context.end:
                for returncode in (0, 1):
                    when: When = "call" if time else "setup"
                    yield self._guess(
                        Program(name, returncode), when, self._context.earlier.get(time)
                    )

    def _feeds(self, call: RecordedCall) -> bool:
        return call.time > self._context.start or not self._context.feeding.isdisjoint(call.lines)

    def _priced_calls(self) -> Iterator[tuple[RecordedCall, float]]:
        steps: dict[float, dict[RecordedCall, int]] = defaultdict(dict)
        for call in reversed(self._calls):
            ancestry = call.ancestry
            if call.time > self._context.start:
                cost = 0.0
            elif self._feeds(call):
                cost = _FEEDS_THE_ASSERTION
            else:
                is_apart = self._context.touching.isdisjoint(call.lines)
                cost = _UNRELATED if is_apart else _SHARES_A_VARIABLE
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
        source = "\n".join([*self._assertion.text.lines, self._files[call.file].text])
        return [
            each for each in near(as_far_as_written(value, source), self._hints) if each != value
        ]

    def _shows(self, parameter: str, value: object) -> bool:
        """A parameter that the assertion names, or whose value it spells, likely shows in it."""
        return parameter in self._context.names or value in self._context.literals

    def is_fair(self, guess: Guess) -> bool:
        """Not if identical calls of a function would differ, which fails even `f(1) == f(1)`."""
        context, nth = self._context, guess.sabotage.call
        splits_setup_from_call = guess.spares_fixtures or (nth and guess.when == "setup")
        if splits_setup_from_call and context.reads_a_fixture:
            return False
        if nth and context.reads_an_import:
            return False
        if guess.after is None and nth is None:
            return True
        if guess.after and not isinstance(guess.sabotage, Diversion):
            return context.may_start_after(guess.after)
        began = self._recording.passed.get(guess.after, 0) if guess.after else 0
        broken = [
            call
            for call in self._of_target.get(guess.sabotage.target, ())
            if call.time > began and call.in_setup <= (guess.when == "setup")
        ]
        if nth:
            broken = broken[nth - 1 : nth]
        affected = {above for call in broken for above in call.ancestry}

        def feeds(call: RecordedCall) -> bool:
            return call.caller is None and self._feeds(call)

        return not any(
            (twin.fingerprint, repr(twin.returned)) == (call.fingerprint, repr(call.returned))
            for call in affected
            if call.fingerprint is not None and feeds(call)
            for twin in self._of_target[call.target]
            if twin not in affected and feeds(twin)
        )
