"""Which assertions a change makes new."""

import ast
import textwrap
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_procsafe._controls.gate import novelty
from pytest_procsafe._controls.source.sources import Source, Sources


def parsed(files):
    files = files if isinstance(files, dict) else {"test_a.py": files}
    return {
        Path(name): Source(
            Path(name), text if isinstance(text, bytes) else textwrap.dedent(text).encode()
        )
        for name, text in files.items()
    }


def new_assertions(before, after):
    sources = Sources()
    sources.update(parsed(after))
    change = novelty.between([*parsed(before).values()], [*sources], sources)
    return sorted(change.assertions, key=lambda assertion: assertion.key)


def new(before, after):
    return [assertion.source for assertion in new_assertions(before, after)]


def test_what_counts_as_an_assertion():
    module = """
        import pytest as pt
        from pytest import fixture as made, warns
        assert at_module_level

        @made
        def thing():
            assert in_a_fixture

        class TestIt:
            def setUp(self):
                assert in_set_up

            async def test_it(self):
                def nested():
                    assert 1
                with pt.raises(A), warns(B):
                    self.assertEqual(2, 3)
                sabotage.raises("a.b", C)
                assertion_count()
                assert_that(4).is_even()
                result.stdout.fnmatch_lines(5)
                pt.fail(6)
                self.fail(7)
                job.fail()
                raise AssertionError(8)
                raise ValueError

        def broken():
            assert in_a_sabotage

        @pt.mark.positive_control(broken)
        def test_other():
            mock.assert_called()
    """
    assert new("", module) == [
        "assert 1",
        "pt.raises(A)",
        "warns(B)",
        "self.assertEqual(2, 3)",
        "assert_that(4).is_even()",
        "result.stdout.fnmatch_lines(5)",
        "pt.fail(6)",
        "self.fail(7)",
        "raise AssertionError(8)",
        "mock.assert_called()",
    ]


ONE = "def test_a():\n    assert f('é') == 1\n"
TWO = ONE + "def test_b():\n    g()\n"
CONTROL = "@pytest.mark.positive_control(broken, fails='== 1')\n"


@pytest.mark.parametrize(
    "after",
    [
        ONE.replace("\n", "\r\n").encode(),
        ONE.encode("utf-8-sig"),
        ("# coding: latin-1\n" + ONE).encode("latin-1"),
        {"moved/test_b.py": ONE},
        "class TestIt:\n  def test_renamed(self):\n    assert f(u'é') == 1",
        ONE.replace("== 1", "== 1  # no-control: waived"),
        CONTROL + ONE,
    ],
)
def test_these_make_nothing_new(after):
    assert new(ONE, after) == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (TWO, "def test_a():\n    pass\ndef test_b():\n    g()\n    assert f('é') == 1"),
        (ONE, "def test_b():\n    g()\n    assert f('é') == 1"),
        (ONE, ONE + ONE.replace("test_a", "test_copy")),
        (ONE, {"test_a.py": ONE, "test_copy.py": ONE}),
        (ONE, ONE + ONE),
        (ONE.replace("1", "True"), ONE),
        (CONTROL + ONE, ONE),
        (f"c = pytest.mark.positive_control\n@c(broken)\n{ONE}", ONE),
        (ONE.replace("== 1", "== 1  # no-control: waived"), ONE),
        (ONE.replace("    assert", "    # no-control: waived\n    assert"), ONE),
        (
            "def test_old():\n    assert g()\n",
            "def test_new():\n  assert g()\n  assert f('é') == 1",
        ),
        (
            f"def check():\n    assert f('é') == 1\n{CONTROL}def test_a():\n    check()",
            "def check():\n    assert f('é') == 1\n",
        ),
    ],
)
def test_these_make_it_new(before, after):
    assert new(before, after) == ["assert f('é') == 1"]


def test_a_twin_is_new_where_it_was_put():
    steps = [f"    {call}()\n    assert ok\n" for call in "abc"]
    before, after = "def test():\n" + steps[0] + steps[2], "def test():\n" + "".join(steps)
    assert [assertion.node.lineno for assertion in new_assertions(before, after)] == [5]


def test_the_code_that_is_to_raise_is_part_of_the_condition():
    test = "def test():\n    with pytest.raises(E):\n        f({})\n"
    assert new(test.format(1), test.format(2)) == ["pytest.raises(E)"]
    assert new(test.format(1), test.format(1) + "        assert g()") == ["assert g()"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("assert x  # no-control: slow", "slow"),
        ("assert (\n  x\n)  # noqa  # no-control: slow", "slow"),
        ("assert x  # no-control:", None),
        ("assert x  # no-control: .", None),
        ("assert x  # no-control: - 1  # noqa", None),
        ("assert x  # no-control: 太慢", "太慢"),
        ("assert x == '# no-control: text'", None),
        ("y = 1  # no-control: of another line\n  assert x", None),
        ("with pytest.raises(E):\n    f()  # no-control: of another line", None),
    ],
)
def test_a_waiver_is_a_comment_on_the_assertion_with_a_reason(line, reason):
    assert new_assertions("", f"def test():\n  {line}")[0].waiver == reason


operands = st.sampled_from(["x", "f(x)", "1", "1.0", "True", "'a'", "b'a'", "[x]", "(x,)", "None"])
conditions = st.tuples(operands, st.sampled_from(["==", "!=", "<", "in", "and"]), operands)
SHAPES = ["assert (\n{0}\n){1}", "self.assertTrue(\n{0}\n{1})", "self.assertEqual(x, (\n{0}\n){1})"]
modules = st.lists(
    st.lists(st.tuples(st.sampled_from(SHAPES), conditions), min_size=1, max_size=3),
    min_size=1,
    max_size=4,
)


def written(tests):
    return "".join(
        f"def test_{number}(self):\n    x = {number}\n"
        + "".join(f"    {shape.format(' '.join(words), '')}\n" for shape, words in test)
        for number, test in enumerate(tests)
    )


@st.composite
def rewritten(draw, tests):
    """The same tests, reordered, renamed, moved, commented, reworded and laid out anew."""
    files = {}
    for number, test in draw(st.permutations(list(enumerate(tests)))):
        name = draw(st.sampled_from([f"test_{number}", f"test_renamed_{number}"]))
        text = f"def {name}(self):\n" + draw(st.sampled_from(["", "\t'A docstring.'\n"]))
        text += f"\tx = {number}\n"
        for shape, words in test:
            gap = draw(st.sampled_from([" ", "   ", "\n", "  # a comment\n"]))
            text += f"\t{shape.format(gap.join(words), draw(st.sampled_from(MESSAGES)))}\n"
        if draw(st.booleans()):
            text = ast.unparse(ast.parse(text)) + "\n"
        file = draw(st.sampled_from(["test_a.py", "test_b.py"]))
        files[file] = files.get(file, b"") + text.encode()
    return files


MESSAGES = ["", ", 'a message'", ", f'got {x}'"]


@given(modules, st.data())
def test_edits_that_change_no_meaning_make_nothing_new(tests, data):
    assert new(written(tests), data.draw(rewritten(tests))) == []


@given(modules, conditions, st.integers(0, 2), st.data())
def test_a_changed_condition_is_always_new(tests, other, word, data):
    before = written(tests)
    test = data.draw(st.sampled_from(tests))
    index = data.draw(st.integers(0, len(test) - 1))
    shape, old = test[index]
    condition = (*old[:word], other[word], *old[word + 1 :])
    test[index] = shape, condition if condition != old else ("not", *condition)
    expected = ast.unparse(ast.parse(" ".join(test[index][1])))
    found = new_assertions(before, data.draw(rewritten(tests)))
    assert any(expected in ast.unparse(assertion.node) for assertion in found)


STEPS = "def test_a():\n    got = f()\n    other = g()\n    assert got.a\n    assert got.b == 1\n"


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (STEPS.replace("got", "result"), []),
        (STEPS.replace("got", "result").replace("test_a", "test_b"), []),
        (STEPS.replace("test_a", "test_b").replace("1", "2"), ["assert got.b == 2"]),
        (STEPS.replace("test_a", "test_b").replace("f()", "h()"), []),
        (STEPS.replace("got.a", "other.a"), ["assert other.a"]),
        (STEPS.replace("assert got.a", "new = h()\n    assert new.a"), ["assert new.a"]),
    ],
)
def test_renaming_makes_only_what_was_edited_new(after, expected):
    assert new(STEPS, after) == expected


@pytest.mark.parametrize(
    "before",
    [
        f"@pytest.mark.skip\n{ONE}",
        f"@pytest.mark.xfail(reason='soon')\n{ONE}",
        f"@unittest.skipUnless(ready, 'soon')\n{ONE}",
        f"pytestmark = [pytest.mark.skipif(old, reason='soon')]\n{ONE}",
        f"later = pytest.mark.skip('soon')\n@later\n{ONE}",
        f"@pytest.mark.skip\nclass TestIt:\n{textwrap.indent(ONE, '  ')}",
        ONE.replace("    assert", "    pytest.skip('soon')\n    assert"),
    ],
)
def test_a_test_that_is_no_longer_skipped_is_new(before):
    assert new(before, ONE) == ["assert f('é') == 1"]
    assert new(before, before.replace("soon", "another reason")) == []


def test_a_failure_by_hand_is_new_when_what_leads_to_it_changes():
    test = "def test():\n    if f() != {}:\n        pytest.fail({!r})\n"
    assert new(test.format(1, "a"), test.format(1, "b")) == []
    assert new(test.format(1, "a"), test.format(2, "a")) == ["pytest.fail('a')"]
