"""`fails` and `after`: naming one of a test's assertions by a piece of its line."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from pytest_procsafe._controls import MARKER
from pytest_procsafe._controls.source.assertions import Assertion
from pytest_procsafe._controls.source.sources import Source, SourceFunction, helpers_of

Name = str | tuple[str, int]

_LAYOUT = re.compile(r",?\s*(?=[)\]}])|\s+")
_SHORT_PIECE = 60


class BadMarker(Exception):
    """The marker is wrong. The message says how to mend it."""


class NoSuchAssertion(BadMarker):
    """`fails` names none of this test's assertions, though it may name another test's."""


@dataclass
class Candidates:
    """The assertions that one test's controls can name."""

    own: list[Assertion]
    in_helpers: list[Assertion]

    @classmethod
    def of(cls, test: SourceFunction, sources: Sequence[Source]) -> Candidates:
        helpers = helpers_of(test, sources)
        return cls(test.assertions, [found for helper in helpers for found in helper.assertions])

    @property
    def all(self) -> list[Assertion]:
        return self.own + self.in_helpers

    def matching(self, piece: str) -> list[Assertion]:
        exact = [found for found in self.all if piece in found.written]
        if len({(found.text.path, found.lines) for found in exact}) == 1:
            return [found for found in exact if piece in found.source] or exact
        # A formatter may have wrapped the line or changed its quotes since the name was written.
        loose = _without_layout(piece)
        return exact or [
            found
            for found in self.all
            if loose in _without_layout(found.written) or loose in _without_layout(found.source)
        ]

    def named(self, name: object, argument: str = "fails") -> Assertion:
        match name:
            case None:
                found = self.own or self.in_helpers
                problem = f"{argument}= must say which assertion is meant"
            case str(piece) if piece.strip():
                found = self.matching(piece)
                problem = f"{argument}={name!r} names {len(found)} assertions"
            case (str(piece), int(n)) if piece.strip() and n >= 1:
                found = self.matching(piece)[n - 1 : n]
            case _:
                expected = "a piece of an assertion's line, or (piece, n) with n from 1"
                raise BadMarker(f"{argument}= must be {expected}, not {name!r}{self._offer()}")
        if len(found) > 1:
            raise BadMarker(problem + self._offer(found if name else ()))
        if not found:
            error = NoSuchAssertion if argument == "fails" else BadMarker
            raise error(f"{argument}={name!r} names no assertion{self._offer()}")
        return found[0]

    def name_of(self, assertion: Assertion) -> Name:
        """A name that `named` takes back to this assertion."""
        whole = assertion.condition
        for piece in (whole[:_SHORT_PIECE].rstrip(), whole, assertion.source):
            if self.matching(piece) == [assertion]:
                return piece
        if assertion not in self.matching(whole):
            whole = assertion.written.split("\n")[0].strip()
        return whole, self.matching(whole).index(assertion) + 1

    def _offer(self, among: Sequence[Assertion] = ()) -> str:
        rows = [f"\n  line {a.node.lineno}: {spell(self.name_of(a))}" for a in among or self.all]
        return f". Choose from:{''.join(rows)}" if rows else ": the test has no assertion"


def named_by(
    fails: object, test: SourceFunction, others: Sequence[Source] = ()
) -> Assertion | None:
    for sources in ([test.source], others):
        with suppress(BadMarker):
            return Candidates.of(test, sources).named(fails)
    return None


def _without_layout(code: str) -> str:
    return _LAYOUT.sub("", code).replace("'", '"')


def marker_text(sabotage: str, fails: Name, after: Name | None = None, when: str = "call") -> str:
    arguments = [sabotage, f"fails={spell(fails)}"]
    arguments += [f"after={spell(after)}"] if after else []
    arguments += [f"when={spell(when)}"] if when != "call" else []
    return f"@pytest.mark.{MARKER}({', '.join(arguments)})"


def spell(value: object) -> str:
    """`repr`, with the double quotes that formatters prefer."""
    if isinstance(value, tuple) and len(value) > 1:
        return f"({', '.join(map(spell, value))})"
    if isinstance(value, str) and not {'"', "'"} & set(value):
        return f'"{repr(value)[1:-1]}"'
    return repr(value)
