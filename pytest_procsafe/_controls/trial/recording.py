"""Notes which of the project's functions a test calls, and when, among its assertions."""

from __future__ import annotations

import dis
import inspect
import itertools
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from pytest_procsafe._controls.sabotages.children import Children
from pytest_procsafe._controls.sabotages.targets import CannotSabotage, Target
from pytest_procsafe._controls.source.assertions import Assertion, AssertionKey
from pytest_procsafe._controls.source.project import file_of, resolved
from pytest_procsafe._controls.trial.literals import Opaque, capture
from pytest_procsafe._controls.trial.tracing import TraceListener, Tracer, is_suspending
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._system import tree

# Of one target between two assertions, and in all. Later calls are only counted.
_MOST_ALIKE = 12
_MOST_CALLS = 5000
# When we are the project: the parts that run the trial itself.
_OURS = tuple(
    f"pytest_procsafe.{part}"
    for part in ("_controls.trial", "_controls.sabotages", "_controls.items", "_session", "_guard")
)


@dataclass(eq=False)
class RecordedCall:
    """One call of one of the project's functions."""

    target: str
    file: Path
    time: int
    # The n-th of this target: since the test's body began, and since the last assertion.
    nth: int
    nth_since: int
    # That assertion, unless it had been passed before, in a loop or a helper.
    since: AssertionKey | None
    in_setup: bool
    caller: RecordedCall | None
    # The lines of test code on the stack.
    lines: set[tuple[str, int]]
    arguments: dict[str, Any]
    # Equal for identical calls of a plain function. None for a method, which has state.
    fingerprint: Hashable
    returned: Any = None
    # Only a built-in exception can be named in a marker without an import.
    raised: type[BaseException] | Opaque | None = None

    @property
    def ancestry(self) -> list[RecordedCall]:
        return [self, *(self.caller.ancestry if self.caller else ())]


class RanLine(NamedTuple):
    path: Path  # in the tree, also if a copy is installed
    line: int
    time: int  # of the last assertion that had passed, or the test's beginning; 0 in setup
    loaded: int  # the same, for the start of the program that ran it, which no later edit reaches


@dataclass
class Recording:
    """What a test did with no sabotage, from which the search makes its guesses."""

    calls: list[RecordedCall] = field(default_factory=list)
    began: int = 0  # the time at which the test's body did
    # The times at which each assertion was first reached, and first passed.
    reached: dict[AssertionKey, int] = field(default_factory=dict)
    passed: dict[AssertionKey, int] = field(default_factory=dict)
    # Of the project's own code, in order, in the test's process and the Python programs below it.
    lines: list[RanLine] = field(default_factory=list)
    programs: list[tuple[str, int]] = field(default_factory=list)  # with times as for lines


class CallRecorder(TraceListener):
    """Makes a `Recording`. Its clock only counts events, so that every run gives the same one."""

    def __init__(self, children: Children) -> None:
        self.recording = Recording()
        self._project = children.project
        self._children = children
        self._log = children.log_lines()
        self._stretch = 0
        self._starts: dict[int, int] = {}  # of the processes below us: their stretches, by pid
        self._clock = itertools.count(1)
        self._in_setup = True
        self._since: AssertionKey | None = None
        self._counts: Counter[str] = Counter()
        self._counts_since: Counter[str] = Counter()
        self._open: dict[FrameType, RecordedCall] = {}

    def test_began(self) -> None:
        if self._in_setup:
            self.recording.began = next(self._clock)
            self._begin_stretch(self.recording.began)
        self._in_setup, self._since = False, None
        self._counts.clear()
        self._counts_since.clear()

    def reached(self, assertion: Assertion) -> None:
        self.recording.reached.setdefault(assertion.key, next(self._clock))

    def passed(self, assertion: Assertion) -> None:
        self._since = None if assertion.key in self.recording.passed else assertion.key
        if self._since:
            self._begin_stretch(next(self._clock))
            self.recording.passed[assertion.key] = self._stretch
        self._counts_since.clear()

    def _begin_stretch(self, time: int) -> None:
        self.recording.programs += [(name, self._stretch) for name in self._children.started]
        self._children.started.clear()
        # One that nobody has waited for may not yet have said that it is there.
        if root := tree.look(os.getpid()):
            for process in tree.walk(root, tree.children_reader())[1:]:
                self._starts.setdefault(process.pid, self._stretch)
        self._stretch = time
        self._log.mark(time)

    def finished(self) -> Recording:
        self._begin_stretch(next(self._clock))
        for file, line, time, loaded in self._children.logged_lines(self._starts):
            if self._project.is_under_test(path := resolved(file)):
                self.recording.lines.append(
                    RanLine(self._project.original_of(path) or path, line, time, loaded)
                )
        return self.recording

    def entered(self, frame: FrameType) -> Tracer | None:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(_OURS) or not self._project.is_under_test(file_of(frame)):
            return None
        if (target := self._target_of(frame)) is None:
            return self._await_end
        self._counts[target] += 1
        self._counts_since[target] += 1
        calls = self.recording.calls
        if self._counts_since[target] > _MOST_ALIKE or len(calls) >= _MOST_CALLS:
            return self._await_end  # so that a generator which goes on is not counted again
        calls.append(self._describe(target, frame))
        self._open[frame] = calls[-1]
        return self._await_end

    def _target_of(self, frame: FrameType) -> str | None:
        """The dotted name that reaches this function, if there is one."""
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if "<" in code.co_qualname:
            # A decorator's wrapper goes by the name of the function that it has closed over.
            enclosed = (frame.f_locals.get(name) for name in code.co_freevars)
            functions = (each for each in enclosed if type(each) is FunctionType)
            found = (_look_up(each.__module__, each.__qualname__) for each in functions)
            return next((name for name, codes in found if codes[:1] == [code]), None)
        name, codes = _look_up(module, code.co_qualname)
        if codes and frame.f_back and self._is_wrapper(frame.f_back, codes):
            return None
        # A property's setter shares its getter's name, and a class's body is no function.
        is_another = code not in codes and any(each.co_name == code.co_name for each in codes)
        return name if code.co_flags & inspect.CO_OPTIMIZED and not is_another else None

    def _is_wrapper(self, frame: FrameType, codes: list[CodeType]) -> bool:
        """Whether the call has been counted already, where it entered the decorator."""
        return frame.f_code in codes[:-1] and self._project.is_under_test(file_of(frame))

    def _describe(self, target: str, frame: FrameType) -> RecordedCall:
        caller, lines = None, set()
        outer = frame.f_back
        while outer and not outer.f_code.co_name.startswith("pytest_"):
            caller = caller or self._open.get(outer)
            if self._project.is_test_code(path := file_of(outer)):
                lines.add((str(path), outer.f_lineno))
            outer = outer.f_back
        names, rest, keywords, values = inspect.getargvalues(frame)
        given = {name: values.get(name) for name in (*names, rest, keywords) if name}
        arguments = {name: capture(value) for name, value in given.items()}
        fingerprint = tuple(
            id(given[name]) if value is Opaque.VALUE else repr(value)
            for name, value in arguments.items()
        )
        is_method = "." in frame.f_code.co_qualname and names[:1] == ["self"]
        return RecordedCall(
            target,
            file_of(frame),
            next(self._clock),
            self._counts[target],
            self._counts_since[target],
            self._since,
            self._in_setup,
            caller,
            lines,
            arguments,
            None if is_method else fingerprint,
            returned=[] if frame.f_code.co_flags & inspect.CO_GENERATOR else None,
        )

    def _await_end(self, frame: FrameType, event: str, argument: Any) -> Tracer:
        if event == "line":
            self._log.note(str(file_of(frame)), frame)
        if event == "line" or (call := self._open.get(frame)) is None:
            return self._await_end
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
        if event == "exception":
            call.raised = argument[0] if argument[0].__module__ == "builtins" else Opaque.VALUE
        elif event == "return" and is_suspending(frame):
            if is_generator and len(call.returned) <= _MOST_ALIKE:
                call.returned.append(capture(argument))
        elif event == "return":
            del self._open[frame]
            if dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN"):
                call.raised = None
                call.returned = call.returned if is_generator else capture(argument)
        return self._await_end


@cache
def _look_up(module: str, qualname: str) -> tuple[str | None, list[CodeType]]:
    """A target's name, and the code that a call of it enters: a decorator's, and its own."""
    *classes, name = qualname.split(".")
    if classes and name.startswith("__") and not name.endswith("__"):
        name = f"_{classes[-1].lstrip('_')}{name}"
    dotted = ".".join([str(module), *classes, name])
    try:
        outermost = Target.find(dotted).callable
        layers = [outermost, inspect.unwrap(outermost)]
    except (CannotSabotage, ValueError):
        return None, []
    return dotted, [*dict.fromkeys(each.__code__ for each in layers if type(each) is FunctionType)]
