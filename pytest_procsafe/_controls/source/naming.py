"""`fails` and `after`: naming one of a test's assertions by a piece of its line."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from pytest_procsafe._controls.source.assertions import Assertion
from pytest_procsafe._controls.source.sources import Source, SourceFunction, helpers_of

Name = str | tuple[str, int]

_LAYOUT = re.compile(r",?\s*(?=[)\]}])|\s+")
_SHORT_PIECE = 60


class BadName(Exception):
    """The name fits no assertion, or several."""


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
        if name is None:
            only = self.own or self.in_helpers
            if len(only) == 1:
                return only[0]
            raise self._refusal(f"{argument}= must say which assertion is meant", self.all)
        match name:
            case str(piece) if piece.strip():
                found = self.matching(piece)
                if len(found) > 1:
                    raise self._refusal(f"{argument}={name!r} names {len(found)} assertions", found)
            case (str(piece), int(n)) if piece.strip() and n >= 1:
                found = self.matching(piece)[n - 1 : n]
            case _:
                expected = "a piece of an assertion's line, or (piece, n) with n from 1"
                raise self._refusal(f"{argument}= must be {expected}, not {name!r}", self.all)
        if not found:
            raise self._refusal(f"{argument}={name!r} names no assertion", self.all)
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

    def _refusal(self, problem: str, offered: list[Assertion]) -> BadName:
        if not offered:
            return BadName(f"{problem}: the test has no assertion")
        rows = (f"  line {found.node.lineno}: {spell(self.name_of(found))}" for found in offered)
        return BadName("\n".join([f"{problem}. Choose from:", *rows]))


def named_by(
    fails: object, test: SourceFunction, others: Sequence[Source] = ()
) -> Assertion | None:
    for sources in ([test.source], others):
        with suppress(BadName):
            return Candidates.of(test, sources).named(fails)
    return None


def _without_layout(code: str) -> str:
    return _LAYOUT.sub("", code).replace("'", '"')


def spell(value: object) -> str:
    """`repr`, with the double quotes that formatters prefer."""
    if isinstance(value, tuple) and len(value) > 1:
        return f"({', '.join(map(spell, value))})"
    if isinstance(value, str) and not {'"', "'"} & set(value):
        return f'"{repr(value)[1:-1]}"'
    return repr(value)
