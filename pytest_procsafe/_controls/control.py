"""A control, as its marker declares it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import isasyncgenfunction, iscoroutinefunction

from pytest_procsafe._controls.sabotages.kinds import Sabotage
from pytest_procsafe._controls.source.assertions import Assertion
from pytest_procsafe._controls.source.naming import BadName, Candidates

_KEYWORDS = ("fails", "when", "after")
_SIGNATURE = 'positive_control(sabotage, fails=None, when="call", after=None)'


class BadControl(Exception):
    """The marker is wrong. The message says how to mend it."""


@dataclass
class Control:
    sabotage: Sabotage | Callable[..., object]
    fails: Assertion
    when: str = "call"
    after: Assertion | None = None

    @classmethod
    def declared(
        cls, args: Sequence[object], kwargs: Mapping[str, object], candidates: Candidates
    ) -> Control:
        for keyword in kwargs:
            if keyword not in _KEYWORDS:
                raise BadControl(f"there is no argument {keyword}=. The marker is {_SIGNATURE}")
        if len(args) != 1:
            raise BadControl(f"it takes one sabotage, and the rest by keyword: {_SIGNATURE}")
        (sabotage,) = args
        if not (isinstance(sabotage, Sabotage) or callable(sabotage)):
            raise BadControl(
                f"a sabotage is a function, or one from pytest_procsafe.sabotage, not {sabotage!r}"
            )
        if iscoroutinefunction(sabotage) or isasyncgenfunction(sabotage):
            raise BadControl("a sabotage is a plain function or a generator, never `async def`")
        when, after = kwargs.get("when", "call"), kwargs.get("after")
        if when not in ("call", "setup"):
            raise BadControl(f'when= must be "call" or "setup", not {when!r}')
        if when == "setup" and after is not None:
            raise BadControl('a sabotage starts either when="setup" or after= an assertion')
        try:
            fails = candidates.named(kwargs.get("fails"))
            earlier = None if after is None else candidates.named(after, "after")
        except BadName as error:
            raise BadControl(str(error)) from None
        return cls(sabotage, fails, str(when), earlier)


def label(sabotage: object) -> str:
    """Short, and the same in every process: it becomes part of a test id."""
    if isinstance(sabotage, Sabotage):
        return f"{sabotage.kind}({sabotage.target})" if sabotage.target else sabotage.kind
    function = getattr(sabotage, "func", sabotage)
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")
