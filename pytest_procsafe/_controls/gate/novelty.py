"""What a change made new: functions are matched first, then the assertions within them."""

from __future__ import annotations

import ast
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pytest_procsafe._controls.gate.git import Repository
from pytest_procsafe._controls.source.assertions import Assertion
from pytest_procsafe._controls.source.naming import named_by
from pytest_procsafe._controls.source.sources import (
    Source,
    SourceFunction,
    Sources,
    UnreadableSource,
)
from pytest_procsafe._controls.source.syntax import form

T = TypeVar("T")


@dataclass
class Change:
    """The assertions that are new, and the functions and markers that are new or edited."""

    assertions: set[Assertion] = field(default_factory=set)
    functions: set[SourceFunction] = field(default_factory=set)
    # Where the `fails` of a new or edited marker points; None if that takes running the module.
    markers: dict[SourceFunction, set[Assertion | None]] = field(default_factory=dict)
    unreadable: dict[Path, str] = field(default_factory=dict)


def since(
    ref: str, directory: Path, sources: Sources, holds_tests: Callable[[Path], bool]
) -> Change:
    """What is new since the merge base with `ref`. Few but the changed files are read."""
    repository = Repository.around(directory)
    changed = repository.changed_since(repository.merge_base(ref))
    # A module of inherited tests may have any name, and once it is gone nothing tells it apart.
    paths = [p for p in changed if (holds_tests(p) or not p.exists()) and not p.is_symlink()]
    blobs = {path: blob for path in paths if (blob := changed[path])}
    before = dict(zip(blobs, repository.contents([*blobs.values()]), strict=True))
    old = []
    for path, content in before.items():
        with suppress(OSError, UnreadableSource):
            # git also lists a file that was only touched.
            if path.is_file() and path.read_bytes() == content:
                paths.remove(path)
            elif holds_tests(path) or b"def test" in content:
                old.append(Source(path, content, sources.python_functions))
    # A control that was taken away may have named a helper's assertion in an unchanged module.
    imports = (
        name for source in old if source.has_markers for name in source.text.imports.values()
    )
    for path in repository.modules_named({part for name in imports for part in name.split(".")}):
        if holds_tests(path) and path not in paths and not path.is_symlink():
            with suppress(UnreadableSource):
                old.append(Source(path, None, sources.python_functions))
                paths.append(path)
    return between(old, [path for path in paths if path.is_file()], sources)


def between(old: Sequence[Source], paths: Iterable[Path], sources: Sources) -> Change:
    change = Change()
    new = []
    for path in paths:
        try:
            new.append(sources[path])
        except UnreadableSource as error:
            change.unreadable[path] = str(error)
    functions = [function for source in new for function in source.functions]
    earlier = _match_functions([f for source in old for f in source.functions], functions)
    was_controlled, is_controlled = controlled(old), controlled(new)
    for function in functions:
        was = earlier.get(function)
        if was is None:
            change.functions.add(function)
            change.assertions.update(function.assertions)
            continue
        known = {form(marker) for marker in was.markers}
        fresh = [marker for marker in function.markers if form(marker) not in known]
        if fresh:
            change.markers[function] = {_aim_of(marker, function) for marker in fresh}
        if function.written == was.written and not was_controlled:
            continue
        if (function.body, function.heading) != (was.body, was.heading):
            change.functions.add(function)
        twins = _match(was.assertions, function.assertions, _in_context, lambda found: found.form)
        for assertion in function.assertions:
            twin = twins.get(assertion)
            if (
                twin is None
                or (twin in was_controlled and assertion not in is_controlled)
                or (twin.waiver and not assertion.waiver)
            ):
                change.assertions.add(assertion)
    return change


def _in_context(assertion: Assertion) -> Hashable:
    """Tells apart assertions with the same text, so that a third one is found where it was put."""
    return assertion.form, form(assertion.before)


def _match_functions(
    old: list[SourceFunction], new: list[SourceFunction]
) -> dict[SourceFunction, SourceFunction]:
    pairs = _match(
        old,
        new,
        lambda function: (function.source.path, function.qualname, *function.written),
        lambda function: (function.source.path, function.qualname),
        lambda function: (function.qualname, function.body),
        lambda function: (function.name, function.body),
        lambda function: function.body,
        lambda function: function.qualname,
        lambda function: function.name,
    )
    # A test that was renamed and extended at once still holds every statement that it had.
    taken = set(pairs.values())
    by_opening = defaultdict(list)
    for function in old:
        if function not in taken:
            by_opening[function.body[:1]].append(function)
    for function in new:
        if function not in pairs:
            alike = by_opening[function.body[:1]]
            if was := next((was for was in alike if {*was.body} <= {*function.body}), None):
                alike.remove(was)
                pairs[function] = was
    return pairs


def _match(old: list[T], new: list[T], *likenesses: Callable[[T], Hashable]) -> dict[T, T]:
    """Pair each new thing with an old one, by each likeness in turn. None is used twice."""
    pairs: dict[T, T] = {}
    for likeness in likenesses:
        taken = set(pairs.values())
        free: dict[Hashable, deque[T]] = defaultdict(deque)
        for thing in old:
            if thing not in taken:
                free[likeness(thing)].append(thing)
        for thing in new:
            if thing not in pairs and free and (alike := free.get(likeness(thing))):
                pairs[thing] = alike.popleft()
    return pairs


def controlled(sources: Sequence[Source]) -> set[Assertion]:
    """The assertions that a marker names, as far as can be told without running anything."""
    return {
        named
        for source in sources
        for function in source.functions
        for marker in function.markers
        if (named := _aim_of(marker, function, sources))
    }


def _aim_of(
    marker: ast.Call, test: SourceFunction, others: Sequence[Source] = ()
) -> Assertion | None:
    fails = next((word.value for word in marker.keywords if word.arg == "fails"), None)
    if isinstance(fails, ast.Name):
        fails = test.source.values.get(fails.id, [fails])[-1]
    try:
        return named_by(fails and ast.literal_eval(fails), test, others)
    except (ValueError, TypeError):
        return None
