"""The ready-made sabotages, on every kind of target."""

import asyncio
import functools
import inspect
import os
import time
from contextlib import contextmanager
from time import monotonic
from unittest.mock import Mock

import pytest

from pytest_procsafe import sabotage
from pytest_procsafe._controls.sabotages.targets import CannotSabotage

LIMIT = 3


def scale(n, by=2, **options):
    return n * by + options.get("plus", 0)


def numbers():
    yield 1


async def fetch(n):
    return n


async def stream():
    yield 1


@functools.cache
def cached(n):
    return n + 1


@contextmanager
def opened():
    yield 1


def make_closure(base):
    def closure():
        return base + 1

    return closure


closure = make_closure(0)
TABLE = {"scale": scale}


class Base:
    def inherited(self):
        return 1


class Thing(Base):
    __hidden = 1

    def method(self):
        return self.__hidden + 0 * super().inherited()

    @staticmethod
    def static():
        return 1

    @classmethod
    def of_class(cls):
        return 1

    @property
    def size(self):
        return 1

    @functools.cached_property
    def lazy(self):
        return 1

    def __len__(self):
        return 1


thing = Thing()
bound = thing.method


def applied(broken):
    return broken.applied(lambda: None)


def here(name):
    return f"{__name__}.{name}"


async def first(items):
    return await anext(items)


@pytest.mark.parametrize(
    ("target", "value", "use"),
    [
        ("scale", 7, lambda: TABLE["scale"](1, 1)),
        ("numbers", [7], lambda: next(numbers())),
        ("fetch", 7, lambda: asyncio.run(fetch(1))),
        ("stream", [7], lambda: asyncio.run(first(stream()))),
        ("cached", 7, lambda: cached(0)),
        ("closure", 7, closure),
        ("Thing.method", 7, bound),
        ("Thing.static", 7, Thing.static),
        ("Thing.of_class", 7, Thing.of_class),
        ("Thing.size", 7, lambda: thing.size),
        ("Thing.lazy", 7, lambda: Thing().lazy),
        ("Thing.__len__", 7, lambda: len(thing)),
        ("Thing.inherited", 7, lambda: thing.inherited() * Base().inherited()),
        ("thing.method", 7, lambda: thing.method() * Thing().method()),
    ],
)
def test_a_target_is_reached_by_every_route_and_restored(target, value, use):
    with applied(sabotage.returns(here(target), value)):
        assert use() == 7
    assert use() == 1


def test_a_builtin_is_reached_through_from_import():
    with applied(sabotage.returns("time.monotonic", -1)):
        seen = time.monotonic(), monotonic()
    assert seen == (-1, -1)
    assert monotonic() > 0


def test_a_target_keeps_its_signature_and_kind():
    with applied(sabotage.does_nothing(here("fetch"))):
        assert inspect.iscoroutinefunction(fetch)
        assert list(inspect.signature(fetch).parameters) == ["n"]


def test_call_breaks_only_the_nth():
    uses = []
    with sabotage.does_nothing(here("scale"), call=2).applied(lambda: uses.append(1)):
        assert [scale(1), scale(2), scale(3)] == [2, None, 6]
    assert uses == [1]


def test_raises():
    with applied(sabotage.raises(here("scale"), KeyError("x"))), pytest.raises(KeyError):
        scale(1)


@pytest.mark.parametrize(("values", "expected"), [({"n": 5}, 10), ({"by": 5}, 5), ({"plus": 5}, 7)])
def test_argument(values, expected):
    with applied(sabotage.argument(here("scale"), **values)):
        assert scale(1) == expected


@pytest.mark.parametrize(
    ("target", "old", "new", "use"),
    [
        ("closure", "+ 1", "+ 7", closure),
        ("Thing.method", "+ 0", "+ 6", bound),
        ("opened", "yield 1", "yield 7", lambda: opened().__enter__()),
        ("fetch", "return n", "return 7", lambda: asyncio.run(fetch(1))),
    ],
)
def test_rewrite(target, old, new, use):
    with applied(sabotage.rewrite(here(target), old, new)):
        assert use() == 7
    assert use() == 1


def test_env(monkeypatch):
    monkeypatch.setenv("GOES", "1")
    with sabotage.env(COMES=2, GOES=None).spread(Mock()):
        assert (os.environ.get("COMES"), os.environ.get("GOES")) == ("2", None)
    assert (os.environ.get("COMES"), os.environ.get("GOES")) == (None, "1")


@pytest.mark.parametrize(
    ("broken", "why"),
    [
        (sabotage.does_nothing("no_such_module.f"), "missing: No module named"),
        (sabotage.does_nothing(here("LIMIT")), "of type int, which cannot be called"),
        (sabotage.does_nothing("builtins.str.upper"), "cannot be replaced"),
        (sabotage.argument(here("fetch"), m=1), r"no parameter m \(it has n\)"),
        (sabotage.rewrite(here("scale"), "gone", ""), "must occur once .* not 0 times"),
        (sabotage.rewrite(here("scale"), "by", "to"), "not 2 times"),
        (sabotage.rewrite(here("scale"), "n * by", "n *)"), "does not compile"),
        (sabotage.rewrite(here("scale"), "by=2", "by=3"), "use argument"),
        (sabotage.rewrite("time.sleep", "a", "b"), "not a Python function"),
    ],
    ids=repr,
)
def test_what_cannot_be_sabotaged_says_why(broken, why):
    with pytest.raises(CannotSabotage, match=why), applied(broken):
        pass


@pytest.mark.parametrize(
    "make",
    [
        lambda: sabotage.returns(scale, 1),
        lambda: sabotage.returns("scale", 1),
        lambda: sabotage.returns("a.b", 1, call=0),
        lambda: sabotage.raises("a.b", "boom"),
        lambda: sabotage.argument("a.b"),
    ],
)
def test_a_bad_argument_is_refused_at_once(make):
    with pytest.raises((TypeError, ValueError), match=r"dotted name|from 1|exception|parameter"):
        make()
