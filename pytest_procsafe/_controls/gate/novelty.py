"""What a change made new: functions are matched first, then the assertions within them."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pytest_procsafe._controls.gate.git import Difference
from pytest_procsafe._controls.source.assertions import Assertion, statements
from pytest_procsafe._controls.source.naming import named_by
from pytest_procsafe._controls.source.sources import (
    Source,
    SourceFunction,
    Sources,
    UnreadableSource,
)
from pytest_procsafe._controls.source.syntax import assigned_in, form, heading_of

T = TypeVar("T")

_OUTSIDE_THE_CHECKOUT = (
    "it has changed, but lies outside this sparse checkout. Add it with `git sparse-checkout add`, "
    "or limit the gate with procsafe_gate_paths"
)


@dataclass
class Change:
    """The assertions that are new, and the functions and markers that are new or edited."""

    assertions: set[Assertion] = field(default_factory=set)
    functions: set[SourceFunction] = field(default_factory=set)
    added: set[SourceFunction] = field(default_factory=set)
    # Where the `fails` of a new or edited marker points; None if that takes running the module.
    markers: dict[SourceFunction, set[Assertion | None]] = field(default_factory=dict)
    unreadable: dict[Path, str] = field(default_factory=dict)


def in_difference(
    difference: Difference, sources: Sources, holds_tests: Callable[[Path], bool]
) -> Change:
    """Few but the changed files are read."""
    repository = difference.repository
    modules = (path for path in difference.files if path.suffix == ".py")
    # A module of inherited tests may have any name, and once it is gone nothing tells it apart.
    before = difference.old_contents(p for p in modules if holds_tests(p) or not p.exists())
    paths, old = [*before], []
    for path, content in before.items():
        if content and (holds_tests(path) or b"def test" in content):
            with suppress(UnreadableSource):
                old.append(sources.parse(path, content))
    # A control that was taken away may have named a helper's assertion in an unchanged module.
    imports = (
        name for source in old if source.has_markers for name in source.text.imports.values()
    )
    for path in repository.modules_named({part for name in imports for part in name.split(".")}):
        if holds_tests(path) and path not in paths and not path.is_symlink():
            with suppress(UnreadableSource):
                old.append(sources.parse(path))
                paths.append(path)
    change = between(old, [path for path in paths if path.is_file()], sources)
    for path in filter(repository.is_left_out, filter(holds_tests, difference.files)):
        change.unreadable[path] = _OUTSIDE_THE_CHECKOUT
    return change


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
            change.added.add(function)
        if was is None or was.skips - function.skips:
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
        twins = _match_assertions(was, function)
        for assertion in function.assertions:
            twin = twins.get(assertion)
            if (
                twin is None
                or (twin in was_controlled and assertion not in is_controlled)
                or (twin.waiver and not assertion.waiver)
            ):
                change.assertions.add(assertion)
    return change


def _match_assertions(was: SourceFunction, now: SourceFunction) -> dict[Assertion, Assertion]:
    # A variable that only one version has goes by the statement that first sets it.
    renamed = assigned_in(was.node) ^ assigned_in(now.node)
    blanks = dict.fromkeys(renamed)
    aliases: dict[str, Hashable] = {}
    for function in (was, now):
        for statement, *_ in statements(function.node.body):
            parts = heading_of(statement)
            names = (n.id for part in parts for n in ast.walk(part) if isinstance(n, ast.Name))
            for place, name in enumerate(names):
                if name in renamed:
                    aliases.setdefault(name, (place, form(parts, (), blanks)))
    return _match(
        was.assertions,
        now.assertions,
        # Of assertions with the same text, a third one is to be found where it was put.
        lambda each: (each.form(aliases), form(each.before, (), aliases)),
        lambda each: each.form(aliases),
    )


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
    taken = set(pairs.values())
    return pairs | _match_edited(
        [function for function in old if function not in taken],
        [function for function in new if function not in pairs],
    )


def _match_edited(
    old: list[SourceFunction], new: list[SourceFunction]
) -> dict[SourceFunction, SourceFunction]:
    """Functions that were renamed and edited at once, by the statements that they still share."""
    steps = {function: _steps(function) for function in (old + new if old and new else ())}
    holders = defaultdict(list)
    for was in old:
        for step in dict.fromkeys(steps.get(was, ())):
            holders[step].append(was)
    pairs, free = {}, set(old)
    for now in new:
        own = steps.get(now, [])
        shared = Counter(was for step in dict.fromkeys(own) for was in holders[step] if was in free)
        for was, count in shared.most_common(1):
            is_extended = count == len({*steps[was]}) and steps[was][0] == own[0]
            # One statement in common may be an assertion that was moved into another test.
            is_edited = count > 1 or len(steps[was]) == len(own)
            if is_extended or (is_edited and 2 * count >= max(len(own), len(steps[was]))):
                pairs[now] = was
                free.remove(was)
    return pairs


def _steps(function: SourceFunction) -> list[Hashable]:
    blanks = dict.fromkeys(assigned_in(function.node))
    return [
        form(heading_of(each) if hasattr(each, "body") else each, (), blanks)
        for each, *_ in statements(function.node.body)
    ]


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
