"""Reads from a traceback which assertions' own checks failed, as opposed to anything near them."""

from __future__ import annotations

import ast
import dis
import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice, pairwise
from types import FrameType, TracebackType

from pytest_procsafe._controls.sabotages.kinds import unequal_to_itself
from pytest_procsafe._controls.source.assertions import Assertion, chain
from pytest_procsafe._controls.source.project import Project, file_of
from pytest_procsafe._controls.source.syntax import form, is_asserting, last_name
from pytest_procsafe._core import redact

_EXITS = ("__exit__", "__aexit__")
_AWAITING = re.compile(r"raises|warns|deprecated_call|assert(Raises|Warns)(Regex)?")
# These raise from within any check, for reasons of their own.
_INTRUDERS = ("pytest_procsafe._controls.", "pytest_timeout")


def leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from leaves(inner)
    else:
        yield error


def is_failure(error: BaseException) -> bool:
    """An AssertionError, or what `pytest.fail` raises."""
    return isinstance(error, AssertionError) or (
        type(error).__name__ == "Failed" and not isinstance(error, Exception)
    )


def _steps(error: BaseException) -> list[TracebackType]:
    steps = []
    step = error.__traceback__
    while step:
        steps.append(step)
        step = step.tb_next
    return steps


def checks_behind(
    error: BaseException, assertions: Sequence[Assertion], project: Project
) -> dict[Assertion, FrameType]:
    """Several only if one calls another, as `assert_ok(x)` does the `assert` within it."""
    steps = _steps(error) if is_failure(error) else []
    return {
        assertion: step.tb_frame
        for index, step in enumerate(steps)
        for assertion in assertions
        if (step.tb_lineno in assertion.extent or step.tb_lineno in assertion.lines)
        and file_of(step.tb_frame) == assertion.text.path
        and _is_own_check(assertion, step, [s.tb_frame for s in steps[index + 1 :]], project)
    }


def _is_own_check(
    assertion: Assertion, step: TracebackType, below: list[FrameType], project: Project
) -> bool:
    code = step.tb_frame.f_code
    _, end_line, _, end_column = next(islice(code.co_positions(), step.tb_lasti // 2, None))
    node, block = assertion.node, assertion.block
    if isinstance(node, ast.Assert | ast.Raise):
        end = (end_line or step.tb_lineno, end_column or node.end_col_offset)
        return (
            not below
            and dis.opname[code.co_code[step.tb_lasti]] == "RAISE_VARARGS"
            and (node.lineno, node.col_offset) < end <= (node.end_lineno, node.end_col_offset)
        )
    if block and below and below[0].f_code.co_name in _EXITS:
        is_here = step.tb_lineno <= (block.items[-1].context_expr.end_lineno or 0) and (
            len(block.items) == 1 or _is_exit_of(node, below[0], project)
        )
    else:
        is_here = any(
            call.end_lineno == end_line and end_column in (call.end_col_offset, None)
            for call in chain(node)
            # These fail only on leaving their context. Any other error just passes through them.
            if not _AWAITING.fullmatch(last_name(call))
            or any(frame.f_code.co_name in _EXITS for frame in below)
        )
    return is_here and _all_checking(below, last_name(node), project)


def _is_exit_of(call: ast.Call, frame: FrameType, project: Project) -> bool:
    """Python 3.11 gives every item of a `with` the same position."""
    about_warnings = any(word in last_name(call).lower() for word in ("warn", "deprecated"))
    return _is_library(frame, project) and about_warnings == ("Warn" in frame.f_code.co_qualname)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_library(frame: FrameType, project: Project) -> bool:
    return _module(frame).startswith("pytest_procsafe.") or not project.owns(file_of(frame))


def _all_checking(frames: list[FrameType], called: str, project: Project) -> bool:
    """Whether these frames are all the check's, with none of the tested code's or a sabotage's."""

    def is_checker(frame: FrameType) -> bool:
        name = frame.f_code.co_name
        return name == called or is_asserting(name.lstrip("_")) or _is_library(frame, project)

    if any(_module(frame).startswith(_INTRUDERS) for frame in frames):
        return False
    # The check itself may lie behind decorators.
    check = list(dropwhile(lambda f: not (is_checker(f) or f.f_code.co_name in _EXITS), frames))
    return bool(check or not frames) and all(
        is_checker(frame)
        or (file_of(frame) == file_of(caller) and frame.f_code.co_name in caller.f_code.co_names)
        for caller, frame in pairwise(check)
    )


def compares_with_itself(assertion: Assertion, frame: FrameType) -> bool:
    """Whether it failed only because a value is unequal to itself, as NaN is."""
    sides = assertion.compared
    names = [side.id for side in sides if isinstance(side, ast.Name)]
    if len(sides) == 2 and form(sides[0]) == form(sides[1]):
        if not any(isinstance(node, ast.Call | ast.Await) for node in ast.walk(sides[0])):
            return True
        # Where pytest's rewriting keeps the results of the calls.
        names += [name for name in frame.f_locals if name.startswith("@py_assert")]
    return any(unequal_to_itself(frame.f_locals.get(name)) for name in names)


def describe(error: BaseException, project: Project) -> str:
    """One line, with the innermost place in the project."""
    places = [
        f" at {project.shown(file_of(step.tb_frame))}:{step.tb_lineno}"
        for step in _steps(error)
        if not _is_library(step.tb_frame, project)
    ]
    try:
        message = redact.redact(str(error), redact.secrets_of()).strip().partition("\n")[0][:200]
    except Exception:
        message = ""
    return f"{type(error).__name__}{': ' if message else ''}{message}{''.join(places[-1:])}"
