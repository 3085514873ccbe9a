"""A planted suite: assertions that cannot fail, and sound ones. The labels are model-labelled."""

SHOP = """
import asyncio
import warnings
from dataclasses import dataclass


class OutOfStock(Exception):
    pass


@dataclass
class Item:
    name: str
    cents: int


def slug(text):
    return "-".join(text.lower().split())


def discount(cents, percent=10):
    if not 0 <= percent <= 100:
        raise ValueError("percent must be from 0 to 100")
    return cents - cents * percent // 100


def rate(cents):
    return cents / 300


def parse_item(line):
    name, cents = line.split(",")
    return Item(name.strip(), int(cents))


def find(items, name):
    return next((item for item in items if item.name == name), None)


def pages(items, size):
    for start in range(0, len(items), size):
        yield items[start : start + size]


def legacy_price(cents):
    warnings.warn("use discount", DeprecationWarning, stacklevel=2)
    return discount(cents)


async def quote(cents):
    await asyncio.sleep(0)
    return {"net": cents, "gross": cents * 2}


class Cart:
    def __init__(self, limit=3, on_add=None):
        self.limit = limit
        self.items = []
        self.on_add = on_add

    def add(self, item):
        if len(self.items) >= self.limit:
            raise OutOfStock(item.name)
        self.items.append(item)
        if self.on_add:
            self.on_add(item.name)

    def clear(self):
        self.items.clear()

    def names(self):
        return sorted(item.name for item in self.items)

    @property
    def total(self):
        return sum(item.cents for item in self.items)

    def __len__(self):
        return len(self.items)

    def __contains__(self, name):
        return find(self.items, name) is not None
"""

# All that the vacuous suite calls. Each further line would cost a trial for every kind.
SMALL_SHOP = """
def discount(cents):
    return 90


def slug(text):
    return text
"""

_IMPORTS = """
import asyncio
import contextlib
import threading
import unittest
from unittest import mock

import pytest
from pytest_procsafe import sabotage

import shop
from shop import discount, slug
"""

# Each kind's body. Its last assertion cannot fail, whatever `discount` gives.
VACUOUS = {
    "loop_over_nothing": "for n in []:\n    assert discount(n) == 1",
    "branch_never_taken": "total = discount(100)\nif len('a') > 1:\n    assert total == 1",
    "swallowed": "try:\n    assert discount(100) == 90\nexcept Exception:\n    pass",
    "suppressed": "with contextlib.suppress(AssertionError):\n    assert discount(100) == 90",
    "return_in_finally": "try:\n    assert discount(100) == 90\nfinally:\n    return",
    "in_a_thread": (
        "def work():\n    assert discount(100) == 90\n"
        "thread = threading.Thread(target=work)\nthread.start()\nthread.join()"
    ),
    "in_a_forgotten_task": (
        "async def work():\n    assert discount(100) == 90\n"
        "async def main():\n    asyncio.ensure_future(work())\n    await asyncio.sleep(0)\n"
        "asyncio.run(main())"
    ),
    "after_the_raising_line": (
        "with pytest.raises(ValueError):  # no-control: not the one that is planted\n"
        "    total = discount(100)\n    int('x')\n    assert total == 1"
    ),
    "value_with_itself": "total = discount(100)\nassert total == total",
    "alias_with_itself": "total = discount(100)\nsame = total\nassert same == total",
    "call_with_itself": "assert discount(100) == discount(100)",
    "tuple": "assert (discount(100) == 1, 'wrong total')",
    "or_true": "assert discount(100) == 1 or 2",
    "constant": "discount(100)\nassert True",
    "function_not_called": "discount(100)\nassert discount",
    "generator": "totals = [discount(100)]\nassert (total == 1 for total in totals)",
    "all_of_nothing": "total = discount(100)\nassert all(total == n for n in [])",
    "length_not_negative": "assert len(str(discount(100))) >= 0",
    "instance_of_object": "assert isinstance(discount(100), object)",
    "mock_attribute": "callback = mock.Mock()\ncallback(discount(100))\nassert callback.call_once",
    "only_the_mock": "discount(100)\nfake = mock.Mock(return_value=5)\nassert fake() == 5",
    "after_return": "total = discount(100)\nreturn\nassert total == 1",
    "callback_never_called": "def check():\n    assert discount(100) == 1\ndiscount(100)",
    "raises_anything": "with pytest.raises(Exception):\n    discount(100)\n    misspelt_name",
    "text_never_printed": "assert 'text that cannot be printed' not in slug(str(discount(100)))",
    "message_for_a_value": "unittest.TestCase().assertTrue('total', discount(100) == 1)",
}


def vacuous_suite(markers=""):
    tests = (
        f"{markers}def test_{kind}():\n" + "".join(f"    {line}\n" for line in body.splitlines())
        for kind, body in VACUOUS.items()
    )
    return "\n\n".join([_IMPORTS, *tests])


def planted_rows(result):
    """Each kind's row in the report of a gate on the vacuous suite."""
    rows = [row for row in result.report["assertions"] if row["status"] != "waived"]
    return dict(zip(VACUOUS, rows, strict=True))


SOUND = (
    _IMPORTS
    + """from shop import Cart, Item


@pytest.fixture
def cart():
    cart = Cart()
    cart.add(Item("tea", 300))
    return cart


def test_slug():
    assert slug("Green Tea") == "green-tea"
    assert slug("") == ""
    assert " " not in slug("a b")
    assert slug("Green Tea").startswith("green")


@pytest.mark.parametrize(("cents", "percent", "expected"), [(0, 10, 0), (200, 50, 100)])
def test_discount(cents, percent, expected):
    assert discount(cents, percent) == expected


def test_discount_bounds():
    total = discount(100)
    assert total > 0
    assert total < 100
    assert isinstance(total, int)


def test_bad_percent():
    with pytest.raises(ValueError) as caught:
        discount(100, 101)
    assert "percent" in str(caught.value)


def test_rate():
    assert shop.rate(100) == pytest.approx(0.333, abs=0.001)


def test_parse_item():
    item = shop.parse_item(" tea ,300")
    assert item.name == "tea"
    assert item.cents == 300


def test_find(cart):
    assert shop.find(cart.items, "tea") is not None
    assert shop.find(cart.items, "jam") is None


def test_pages():
    found = list(shop.pages([1, 2, 3], 2))
    assert len(found) == 2
    assert found[0] == [1, 2]
    assert found[1] == [3]


def test_legacy():
    with pytest.warns(DeprecationWarning):
        total = shop.legacy_price(100)
    assert total == 90


def test_quote():
    quote = asyncio.run(shop.quote(5))
    assert "net" in quote
    assert quote["net"] == 5
    assert quote["gross"] == 10


def test_fixture_state(cart):
    assert cart.items


def test_add_and_clear(cart):
    assert len(cart) == 1
    cart.add(Item("jam", 200))
    assert len(cart) == 2
    assert cart.total == 500
    assert "jam" in cart
    assert cart.names() == ["jam", "tea"]
    cart.clear()
    assert cart.items == []
    assert "jam" not in cart


def test_limit():
    cart = Cart(limit=1)
    assert cart.limit == 1
    cart.add(Item("tea", 1))
    with pytest.raises(shop.OutOfStock):
        cart.add(Item("jam", 1))


def test_callback():
    callback = mock.Mock()
    Cart(on_add=callback).add(Item("tea", 1))
    callback.assert_called_once_with("tea")


def check_cheaper(before, after):
    assert after < before


def test_helper():
    check_cheaper(100, discount(100))


class TestCart(unittest.TestCase):
    def setUp(self):
        self.cart = Cart()

    def test_empty(self):
        self.assertEqual(self.cart.total, 0)
        self.assertFalse(self.cart.names())
        self.assertNotIn("tea", self.cart)

    def test_subtests(self):
        for cents in (100, 200):
            with self.subTest(cents=cents):
                self.assertLess(discount(cents), cents)

    def test_raises(self):
        self.assertRaises(ValueError, discount, 100, -1)
"""
)
