"""Reads the collected tests' markers as controls."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from inspect import isasyncgenfunction, iscoroutinefunction

import pytest

from pytest_procsafe._controls import MARKER, SIGNATURE
from pytest_procsafe._controls.sabotages.kinds import Sabotage
from pytest_procsafe._controls.source.assertions import Assertion
from pytest_procsafe._controls.source.catalog import Catalog
from pytest_procsafe._controls.source.naming import BadMarker, Candidates, NoSuchAssertion, named_by
from pytest_procsafe._controls.trial.trial import When


@dataclass(eq=False)
class Control:
    """One marker on one test. `cases` are that test's items, by their numbers in the catalog."""

    sabotage: Sabotage | Callable[..., object]
    cases: list[int]
    fails: Assertion
    when: When
    after: Assertion | None


@dataclass(eq=False)
class WrongMarker:
    """A marker that is no control. It is reported in every run."""

    sabotage: object
    cases: list[int]
    problem: BadMarker


def read_markers(catalog: Catalog) -> list[Control | WrongMarker]:
    found: dict[object, tuple[pytest.Mark, object, list[int]]] = {}
    for number, item in enumerate(catalog.tests):
        if MARKER in item.keywords:
            # The classes that inherit a test are its cases, as its parameters are.
            name = getattr(item, "originalname", item.name)
            test = catalog.function_of(item) or (item.parent, name)
            # Decorators apply from the bottom up.
            for node, mark in reversed([*item.iter_markers_with_node(MARKER)]):
                *_, cases = found.setdefault((test, id(mark)), (mark, node, []))
                cases.append(number)
    read = [(mark, holder, _read(mark, cases, catalog)) for mark, holder, cases in found.values()]
    # A marker on a class or a module applies to those of its tests that it fits, if it fits any.
    fits = {id(mark): True for mark, _, each in read if isinstance(each, Control)}

    def fits_another_test(mark: pytest.Mark, holder: object) -> bool:
        if not isinstance(holder, pytest.Class | pytest.Module):
            return False
        if id(mark) not in fits:  # the test that it fits may not have been selected
            tests, sources = catalog.tests_written_for(holder), catalog.sources_near(holder)
            fits[id(mark)] = any(named_by(mark.kwargs.get("fails"), t, sources) for t in tests)
        return fits[id(mark)]

    return [
        each
        for mark, holder, each in read
        if isinstance(each, Control)
        or not (isinstance(each.problem, NoSuchAssertion) and fits_another_test(mark, holder))
    ]


def _read(mark: pytest.Mark, cases: list[int], catalog: Catalog) -> Control | WrongMarker:
    try:
        return _control(mark, cases, catalog.candidates(catalog.tests[cases[0]]))
    except BadMarker as error:
        return WrongMarker(next(iter(mark.args), None), cases, error)


def _control(mark: pytest.Mark, cases: list[int], candidates: Candidates) -> Control:
    for keyword in mark.kwargs:
        if keyword not in ("fails", "when", "after"):
            raise BadMarker(f"there is no argument {keyword}=. The marker is {SIGNATURE}")
    if len(mark.args) != 1:
        raise BadMarker(f"it takes one sabotage, and the rest by keyword: {SIGNATURE}")
    (sabotage,) = mark.args
    if not (isinstance(sabotage, Sabotage) or callable(sabotage)):
        raise BadMarker(
            f"a sabotage is a function, or one from pytest_procsafe.sabotage, not {sabotage!r}"
        )
    if iscoroutinefunction(sabotage) or isasyncgenfunction(sabotage):
        raise BadMarker("a sabotage is a plain function or a generator, never `async def`")
    when, after = mark.kwargs.get("when", "call"), mark.kwargs.get("after")
    if when not in ("call", "setup"):
        raise BadMarker(f'when= must be "call" or "setup", not {when!r}')
    if when == "setup" and after is not None:
        raise BadMarker('a sabotage starts either when="setup" or after= an assertion')
    fails = candidates.named(mark.kwargs.get("fails"))
    earlier = None if after is None else candidates.named(after, "after")
    return Control(sabotage, cases, fails, when, earlier)


def label(sabotage: object) -> str:
    """Short, and the same in every process: it becomes part of a test id."""
    if isinstance(sabotage, Sabotage):
        return f"{sabotage.kind}({sabotage.target})" if sabotage.target else sabotage.kind
    function = getattr(sabotage, "func", sabotage)
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")
