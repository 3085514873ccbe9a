"""Follows a running test by tracing: when it begins, and when each assertion is passed."""

from __future__ import annotations

import dis
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from pytest_procsafe._controls.source.assertions import Assertion
from pytest_procsafe._controls.source.catalog import CodeStart
from pytest_procsafe._controls.source.project import file_of
from pytest_procsafe._controls.trial.failures import is_failure

Tracer = Callable[[FrameType, str, Any], Any]


class TraceListener:
    """Hears from an `AssertionTracer`. Each method does nothing unless it is overridden."""

    def test_began(self) -> None:
        """Once for each Hypothesis example."""

    def reached(self, assertion: Assertion) -> None: ...

    def passed(self, assertion: Assertion) -> None: ...

    def raised(self, error: BaseException) -> None:
        """A failure, within an assertion's lines."""

    def entered(self, frame: FrameType) -> Tracer | None:
        """For any frame with no assertion that is followed. May give a tracer for it."""
        return None


class AssertionTracer:
    """Tells a listener when the test's body begins, and how it gets on with `assertions`.

    `on_error` hears of every exception in any frame, also after `stop`.
    """

    def __init__(
        self,
        test: CodeStart | None,
        assertions: Sequence[Assertion],
        listener: TraceListener,
        on_error: Callable[[BaseException], None] | None,
    ) -> None:
        self._on_error = on_error
        self._test = test
        self._listener = listener
        self._in_file: dict[Path, list[Assertion]] = defaultdict(list)
        for assertion in assertions:
            self._in_file[assertion.text.path].append(assertion)
        self._known: dict[tuple[CodeType, str], tuple[bool, dict[int, list[Assertion]]]] = {}
        self._is_on = False

    def start(self) -> None:
        self._is_on = True
        _trace_with(self._on_call_with_errors if self._on_error else self._on_call)

    def start_on_errors(self) -> None:
        if self._on_error:
            _trace_with(self._on_call_with_errors)

    def stop(self) -> None:
        if self._is_on and not self._on_error:
            _trace_with(None)
        self._is_on = False

    def _on_call_with_errors(self, frame: FrameType, event: str, argument: object) -> Tracer:
        if frame.f_trace:
            return frame.f_trace
        if (inner := self._on_call(frame, event, argument)) is None:
            frame.f_trace_lines = False
            return self._on_event

        def both(frame: FrameType, event: str, argument: Any) -> None:
            self._on_event(frame, event, argument)
            inner(frame, event, argument)

        return both

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "exception" and self._on_error:
            self._on_error(argument[1])

    def _on_call(self, frame: FrameType, event: str, _: object) -> Tracer | None:
        if not self._is_on:
            return None
        if frame.f_trace:  # a coroutine or generator goes on
            return frame.f_trace
        # Code objects from two files can be equal.
        code = frame.f_code, frame.f_code.co_filename
        if code not in self._known:
            self._known[code] = self._examine(frame)
        is_test, by_line = self._known[code]
        if is_test:
            self._listener.test_began()
        return self._follow(by_line) if by_line else self._listener.entered(frame)

    def _examine(self, frame: FrameType) -> tuple[bool, dict[int, list[Assertion]]]:
        code, path = frame.f_code, file_of(frame)
        lines = {line for *_, line in code.co_lines()} if path in self._in_file else set()
        by_line = defaultdict(list)
        for assertion in self._in_file.get(path, ()):
            # A comprehension or a lambda within an assertion is only a part of it.
            if not (code.co_name.startswith("<") and code.co_firstlineno in assertion.extent):
                for line in lines.intersection(assertion.extent):
                    by_line[line or 0].append(assertion)
        return (path, code.co_firstlineno, code.co_name) == self._test, dict(by_line)

    def _follow(self, by_line: dict[int, list[Assertion]]) -> Tracer:
        within: list[Assertion] = []
        listener = self._listener

        def step(frame: FrameType, event: str, argument: Any) -> Tracer | None:
            if not self._is_on:
                return None
            here = by_line.get(frame.f_lineno, []) if event != "return" else []
            if event == "exception":
                if is_failure(argument[1]):
                    listener.raised(argument[1])
                    within[:] = [each for each in within if frame.f_lineno not in each.lines]
            elif event == "line" or not is_suspending(frame):
                left = [each for each in within if each not in here]
                reached = [each for each in here if each not in within]
                within[:] = here
                for assertion in left:
                    listener.passed(assertion)
                for assertion in reached:
                    listener.reached(assertion)
            return step

        return step


def _trace_with(tracer: Tracer | None) -> None:
    threading.settrace(tracer)
    sys.settrace(tracer)


def is_suspending(frame: FrameType) -> bool:
    """A tracer is told of `await` and `yield` as of a return. 3.13 has stepped on by then."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] in ("YIELD_VALUE", "RESUME")
