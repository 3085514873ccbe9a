"""The values that the search may put in a marker: literals near the one that it observed."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from pytest_procsafe._core import redact
from pytest_procsafe._core.unpatched import os

_SCALARS = (bool, int, float, str, bytes)
_CONTAINERS = (list, tuple, set, frozenset, dict)
_MOST_ITEMS = 40
_LONGEST_TEXT = 60
# Beyond this a number is likely a hash, a pid or a time, which differs from run to run.
_LARGEST = 10_000


class Opaque(enum.Enum):
    """Stands for a value that no literal spells."""

    VALUE = enum.auto()


def capture(value: Any, depth: int = 3) -> Any:
    """A plain copy, made without running any of the value's own code."""
    kind = next((base for base in _SCALARS + _CONTAINERS if issubclass(type(value), base)), None)
    if type(value) in (str, bytes):
        start = value[: _LONGEST_TEXT + 1]
        return Opaque.VALUE if _holds_secret(os.fsdecode(start)) else start
    if value is None or value is NotImplemented or type(value) in _SCALARS:
        return value
    if kind not in _CONTAINERS or not depth or kind.__len__(value) > _MOST_ITEMS:
        return Opaque.VALUE
    if kind is dict:
        return {capture(key, 0): capture(item, depth - 1) for key, item in [*dict.items(value)]}
    depth = 1 if kind in (set, frozenset) else depth
    return kind(capture(item, depth - 1) for item in [*kind.__iter__(value)])


def _holds_secret(text: str) -> bool:
    """Asked in the trial, where a fixture may have told of a secret that no other process knows."""
    return any(secret in text for secret in (*redact.kept_secrets, *_secret_variables()))


_secret_variables = cache(redact.secrets_of)


def is_in(source: str, text: str | bytes) -> bool:
    """As it is, or as a literal spells it."""
    return os.fsdecode(text) in source or repr(text).lstrip("b")[1:-1] in source


def as_far_as_written(value: Any, source: str) -> Any:
    """With a stand-in for each text and long number that `source` does not have.

    A marker is committed, and nothing tells a password that a function has read from other text.
    """
    if isinstance(value, dict):
        return {
            as_far_as_written(k, source): as_far_as_written(v, source) for k, v in value.items()
        }
    if isinstance(value, _CONTAINERS):
        return type(value)(as_far_as_written(item, source) for item in value)
    if isinstance(value, str | bytes):
        return value if is_in(source, value) else "?" if isinstance(value, str) else b"?"
    if type(value) is int and _LARGEST <= abs(value) < 2**64 and str(value) not in source:
        return _LARGEST
    return value


def is_spellable(value: Any) -> bool:
    """Whether its `repr` is short code, and the same in every run."""
    if isinstance(value, dict):
        parts = [*value, *value.values()]
    elif isinstance(value, set | frozenset):
        parts = [*value] if len(value) < 2 else [Opaque.VALUE]
    else:
        parts = [*value] if isinstance(value, list | tuple) else []
    if value is Opaque.VALUE or value is NotImplemented:
        return False
    if isinstance(value, float) and not math.isfinite(value):
        return False
    if isinstance(value, int) and value.bit_length() > 64:
        return False
    return all(map(is_spellable, parts)) and len(repr(value)) <= _LONGEST_TEXT


def near(value: Any, hints: Sequence[Any] = ()) -> list[Any]:
    """Other values of its type, the most telling first. `hints` are the assertion's literals."""
    found = {repr(each): each for each in _near(value, hints) if is_spellable(each)}
    return [each for each in found.values() if each != value]


def _near(value: Any, hints: Sequence[Any]) -> Iterator[Any]:
    alike = [hint for hint in hints if type(hint) is type(value)]
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, int | float):
        is_steady = abs(value) < _LARGEST and value == round(value, 3)
        numbers = [hint for hint in hints if type(hint) in (int, float)]
        # Unless the value is what the assertion expects, its last number is likely a bound.
        is_expected = is_steady and value in numbers
        bounds = [] if is_expected else numbers[::-1]
        steps = [value + 1, 0, value - 1] if is_steady else [0, -1]
        yield from (type(value)(each) for each in (*steps[:1], *bounds[:1], *steps))
        yield from (hint + step for hint in bounds[:2] for step in (1, -1))
    elif isinstance(value, str | bytes):
        letter: Any = "x" if isinstance(value, str) else b"x"
        yield value[:0]
        yield from (value + hint for hint in alike[:2] if hint not in value)
        yield from (value + letter, letter, *alike[:2])
    elif value is NotImplemented:
        yield from (True, False)
    elif value is None:
        yield from (*hints[:1], 0, True)
    elif isinstance(value, dict):
        keys = sorted(value, key=lambda key: key not in hints)[:3]
        for key in keys:
            yield from ({**value, key: item} for item in _changed(value[key]))
        # Where the whole is too long to spell, the key that the assertion names may do alone.
        yield from ({key: _changed(value[key])[0]} for key in keys if key in hints)
        yield {}
        yield from ({k: item for k, item in value.items() if k != key} for key in keys[:1])
        yield from ({**value, hint: None} for hint in hints[:1])
        yield from ({hint: None} for hint in hints[:1])
    elif isinstance(value, list | tuple):
        kind, items = type(value), [*value]
        named = [hint % len(items) for hint in hints if type(hint) is int and items]
        spelled = [item if is_spellable(item) else None for item in items]
        changes = [
            kind([*spelled[:index], item, *spelled[index + 1 :]])
            for index in dict.fromkeys([*named[:1], *range(len(items))][:4])
            for item in _changed(items[index])
        ]
        yield from changes[:1]
        yield from (kind(), kind([*items, *(hints[:1] or [None])]), *changes[1:])
        yield from (kind(items[:-1]), kind(reversed(items)))
    elif isinstance(value, set | frozenset):
        yield from (type(value)(), type(value)(hints[:1] or [0]))


def _changed(item: Any) -> list[Any]:
    return [each for each in _near(item, ()) if each != item][:1] or [None]
