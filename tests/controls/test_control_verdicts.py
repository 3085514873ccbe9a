"""Every row of a control's verdict table, and every kind of test that can carry a control."""

import re

import pytest
from projects import controls, verdicts, write_tests
from suites import XDIST

SHOWN = """
    import asyncio, multiprocessing, os, subprocess, sys, unittest
    from unittest import mock
    from hypothesis import HealthCheck, given, settings, strategies as st
    from app import add
    from test_shared import check_elsewhere

    def stop_does_nothing(monkeypatch):
        monkeypatch.setattr(app.Server, "stop", lambda self: None)

    @pytest.fixture
    def server():
        yield app.Server()
        assert app.add(1, 1) == 2  # the sabotage is undone by now

    @pytest.mark.positive_control(stop_does_nothing)
    def test_function_as_the_only_argument(server):
        server.stop()
        assert not server.alive

    def stop_it(server):
        server.alive = False
        yield
        server.alive = True

    @control(stop_it)
    def test_sabotage_with_a_fixture(server):
        assert server.alive

    @control(sabotage.returns("app.add", 0))
    def test_imported_by_name(server):
        assert add(1, 2) == 3

    @control(sabotage.returns("app.add", 0))
    def test_cache_that_the_ordinary_run_fills():
        assert app.cached(1) == 2

    @control(sabotage.returns("app.add", 0), fails=("== 2", 2), after=("== 2", 1))
    @control(sabotage.returns("app.add", 0, call=3), fails="== 4")
    def test_masked():
        assert add(1, 1) == 2
        assert add(1, 1) == 2
        assert (
            add(2, 2)
            == 4
        ), "a message"

    @pytest.fixture(scope="module")
    def greeting():
        return subprocess.check_output(["sh", "-c", "echo ${WORD:-hello}"])

    @control(sabotage.env(WORD="bye"), when="setup")
    def test_child_of_a_wide_fixture(greeting):
        assert greeting == b"hello\\n"

    @control(sabotage.returns("app.add", 0))
    @pytest.mark.parametrize("n", [0, 1, 2])
    def test_one_case_is_enough(n):
        assert app.double(n) == 2 * n

    @control(sabotage.returns("app.parse", 0), fails="raises(ValueError")
    @control(sabotage.raises("app.parse", ValueError("other")), fails="raises(ValueError")
    @control(sabotage.does_nothing("app.old"), fails="warns")
    def test_raises_and_warns():
        with pytest.warns(DeprecationWarning), pytest.raises(ValueError, match="number"):
            app.old()
            app.parse("x")

    @control(sabotage.returns("app.parse", 0))
    def test_stored_expectation():
        expectation = pytest.raises(ValueError)
        with expectation:
            app.parse("x")

    @control(sabotage.returns("app.parse", 0))
    def test_function_given_to_raises():
        pytest.raises(ValueError, app.parse, "x")

    @control(sabotage.does_nothing("app.notify"))
    def test_mock():
        callback = mock.Mock()
        app.notify(callback)
        callback.assert_called_once_with("done")

    def check(total):
        assert total == 3

    def assert_three(total):
        check(total)

    @control(sabotage.returns("app.add", 0), fails="total == 3")
    @control(sabotage.returns("app.add", 1), fails="assert_three")
    def test_helper():
        assert_three(add(1, 2))

    @control(sabotage.returns("app.add", 0))
    def test_helper_of_another_module():
        check_elsewhere(add(1, 2))

    @control(sabotage.returns("app.Server.port", 1), fails="port")
    class TestClass:
        def test_method(self, server):
            assert server.port == 80

        def test_that_the_marker_does_not_fit(self):
            assert add(1) == 1

    class TestUnit(unittest.TestCase):
        def setUp(self):
            self.assertEqual(add(1, 1), 2)

        tearDown = setUp

        @control(sabotage.returns("app.add", 0))
        def test_equal(self):
            self.assertEqual(add(1, 2), 3)

        @control(sabotage.returns("app.parse", 0))
        def test_raises(self):
            with self.assertRaises(ValueError):
                app.parse("x")

        @control(sabotage.returns("app.parse", 0))
        def test_function_given_to_assert_raises(self):
            self.assertRaises(ValueError, app.parse, "x")

        @control(sabotage.returns("app.add", 0))
        def test_subtest(self):
            for n in range(3):
                with self.subTest(n=n):
                    self.assertEqual(add(n), n)

    class TestOne:
        def verify(self):
            assert add(1) == 1

        @control(sabotage.returns("app.add", 0), fails="add(1) == 1")
        def test_own_method(self):
            self.verify()

    class TestSibling:
        def verify(self):
            assert add(1) == 1

    def make_test(n):
        @control(sabotage.returns("app.add", 0))
        def test():
            assert add(n) == n
        return test

    test_made_by_a_function = make_test(1)

    def hiding(test):
        def hidden():
            test()
        return hidden

    @control(sabotage.returns("app.add", 0))
    @hiding
    def test_behind_a_decorator():
        assert add(1) == 1

    @control(sabotage.rewrite("app.add", "a + b", "0"))
    def test_fake_file_system(fs):
        assert add(1) == 1

    class TestAsyncUnit(unittest.IsolatedAsyncioTestCase):
        @control(sabotage.returns("app.fetch", 0))
        async def test_fetch(self):
            self.assertEqual(await app.fetch(1), 1)

    @control(sabotage.returns("app.fetch", 0), fails="== 2", after="== 1")
    @pytest.mark.asyncio
    async def test_asyncio():
        assert await app.fetch(0) + await app.fetch(1) == 1
        assert await app.fetch(2) == 2

    @control(sabotage.returns("app.add", 0), fails="== n + 1", after="add(n) == n")
    @control(sabotage.returns("app.add", 0, call=2), fails="== n + 1")
    @control(sabotage.returns("app.add", 0), fails="add(n) == n")
    @given(st.integers(min_value=1))
    def test_hypothesis(n):
        assert add(n) == n
        assert add(n, 1) == n + 1

    def unless_hypothesis_minds_the_time(monkeypatch):
        if HealthCheck.too_slow in settings().suppress_health_check and not settings().deadline:
            monkeypatch.setattr(app, "add", lambda n: 0)

    @control(unless_hypothesis_minds_the_time)
    def test_a_trial_may_be_slow():
        assert app.add(1)

    @control(sabotage.returns("app.add", 0))
    def test_procs(procs):
        child = subprocess.Popen(["sleep", "60"])
        if add(1):
            child.terminate()
            child.wait()
        procs.assert_gone(child, within=0.01)

    @control(sabotage.returns("app.add", 1))
    def test_called_in_a_fork():
        child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(add(0)))
        child.start()
        child.join()
        assert child.exitcode == 0
"""


SHOWN_TESTS = re.findall(r"(?s)control\(.*?\b(test_\w+)", SHOWN)


@pytest.fixture(scope="module")
def shown(new_suite):
    suite = new_suite()
    write_tests(suite, SHOWN)
    suite.write("test_shared.py", "def check_elsewhere(total):\n    assert total > 2\n")
    plugins = ["-p", "asyncio", "-p", "hypothesispytest", "-p", "fakefs"]
    return suite.pytest("--procsafe-controls", *plugins)


@pytest.mark.parametrize("test", SHOWN_TESTS)
def test_controls_show_assertions_failing(shown, test):
    found = [row for name, row in controls(shown).items() if test in re.split("::|-", name)]
    assert found
    assert [row for row in found if row["verdict"] != "pass"] == []


def test_each_marker_is_a_result_of_its_own(shown):
    assert len(verdicts(shown)) == SHOWN.count("control(")
    names = [case.get("name") for case in shown.junit.iter("testcase")]
    assert "test_function_as_the_only_argument[control:stop_does_nothing]" in names
    assert shown.code == 0


UNSHOWN = """
    import os, pathlib, time, unittest
    from unittest import mock

    @control(sabotage.returns("app.add", 5))
    def test_blind():
        assert app.add(1, 2) > 0

    @control(sabotage.returns("app.add", 5))
    @pytest.mark.parametrize("function", [app.add, abs])
    def test_blind_where_it_is_called(function):
        assert function(1) > 0

    @control(sabotage.does_nothing("app.add"))
    def test_crash():
        assert app.add(1, 2) > 0

    @control(lambda: os.abort())
    def test_dies():
        assert app.add(1, 2) > 0

    @control(sabotage.returns("app.add", 0), fails="== 4")
    def test_another_first():
        assert app.add(1, 2) == 3
        assert app.add(2, 2) == 4

    @control(sabotage.raises("app.add", AssertionError))
    def test_error_from_the_sabotage():
        assert app.add(1, 2) == 3

    @control(sabotage.returns("app.add", 0))
    def test_error_from_the_code():
        assert app.checked(1) == 1

    def boom(*args):
        raise AssertionError

    def patch_in_boom(monkeypatch):
        monkeypatch.setattr(app, "parse", boom)

    def assert_parses(text):
        app.parse(text)

    @control(patch_in_boom)
    def test_error_below_a_helper():
        assert_parses("1")

    class TestUnit(unittest.TestCase):
        @control(sabotage.returns("app.add", 0))
        def test_error_in_an_argument(self):
            self.assertEqual(app.checked(1), 1)

        @control(patch_in_boom)
        def test_error_in_the_callable(self):
            self.assertRaises(ValueError, app.parse, "x")

    def objects(monkeypatch):
        monkeypatch.setattr(app, "parse", mock.Mock(side_effect=AssertionError))

    @control(objects)
    def test_mock_given_to_raises():
        pytest.raises(ValueError, app.parse, "x")

    class TestMock(unittest.TestCase):
        @control(objects)
        def test_given_to_assert_raises(self):
            self.assertRaises(ValueError, app.parse, "x")

    @control(sabotage.raises("app.parse", KeyError))
    def test_other_error_through_raises():
        with pytest.raises(ValueError):
            app.parse("x")

    def broken_sabotage():
        assert False

    @control(broken_sabotage)
    def test_broken_sabotage():
        assert app.add(1, 2) == 3

    @control(lambda no_such: None)
    def test_unknown_fixture():
        assert app.add(1, 2) == 3

    @control(sabotage.returns("app.ad", 0))
    def test_missing():
        assert app.add(1, 2) == 3

    @control(sabotage.returns("app.unused", 0))
    def test_never_called():
        assert app.add(1, 2) == 3

    @control(sabotage.returns("app.add", float("nan")))
    def test_nan():
        assert app.add(1, 2) == app.add(2, 1)

    def nan(monkeypatch):
        monkeypatch.setattr(app, "add", lambda *args: float("nan"))

    @control(nan)
    def test_nan_by_hand():
        total = app.add(1, 2)
        same = total
        assert total == same

    @control(nan)
    def test_nan_in_order():
        total = app.add(1, 2)
        assert total <= total

    @control(sabotage.returns("app.add", [float("nan")]))
    def test_nan_within():
        unittest.TestCase().assertEqual(app.add([1], [])[0], app.add([1], [])[0])

    @control(nan)
    def test_nan_twice():
        assert app.add(1, 2) == app.add(1, 2)

    seen = []

    def test_leaves_state():
        seen.append(1)

    @control(sabotage.returns("app.add", 0))
    def test_fails_alone():
        assert app.add(len(seen)) == 1

    @control(sabotage.returns("app.add", 0))
    def test_fails_the_second_time():
        mark = pathlib.Path("ran")
        is_first = not mark.exists()
        mark.touch()
        assert app.add(is_first)

    @control(sabotage.returns("app.add", 0))
    @pytest.mark.skip
    def test_skipped():
        assert app.add(1, 2) == 3

    @control(sabotage.returns("app.add", 0))
    @pytest.mark.xfail
    def test_xfail():
        assert app.add(1, 2) == 4
"""

NOT_ITS_OWN = "an error that none of its assertions raised"
REASONS = {
    "test_blind": ("fail", "blind"),
    "test_blind_where_it_is_called": ("fail", "blind"),
    "test_crash": ("could-not-grade", "crashed with TypeError"),
    "test_dies": ("could-not-grade", "SIGABRT"),
    "test_another_first": ("could-not-grade", "another assertion came first"),
    "test_error_from_the_sabotage": ("could-not-grade", NOT_ITS_OWN),
    "test_error_from_the_code": ("could-not-grade", "AssertionError at app.py:"),
    "test_error_below_a_helper": ("could-not-grade", NOT_ITS_OWN),
    "TestUnit::test_error_in_an_argument": ("could-not-grade", NOT_ITS_OWN),
    "TestUnit::test_error_in_the_callable": ("could-not-grade", NOT_ITS_OWN),
    "test_mock_given_to_raises": ("could-not-grade", NOT_ITS_OWN),
    "TestMock::test_given_to_assert_raises": ("could-not-grade", NOT_ITS_OWN),
    "test_other_error_through_raises": ("could-not-grade", "crashed with KeyError"),
    "test_broken_sabotage": ("could-not-grade", "the sabotage itself raised AssertionError"),
    "test_unknown_fixture": ("could-not-grade", "are fixtures, and there is no 'no_such'"),
    "test_missing": ("could-not-grade", "app.ad is missing (did you mean add?)"),
    "test_never_called": ("could-not-grade", "app.unused was never called"),
    "test_nan": ("could-not-grade", "unequal to itself"),
    "test_nan_by_hand": ("could-not-grade", "unequal to itself"),
    "test_nan_in_order": ("could-not-grade", "unequal to itself"),
    "test_nan_within": ("could-not-grade", "unequal to itself"),
    "test_nan_twice": ("could-not-grade", "unequal to itself"),
    "test_fails_alone": ("could-not-grade", "even without the sabotage"),
    "test_fails_the_second_time": ("could-not-grade", "even without the sabotage"),
    "test_skipped": (None, "is skipped"),
    "test_xfail": (None, "is expected to fail"),
}


def run_unshown(suite):
    write_tests(suite, UNSHOWN)
    return suite.pytest("--procsafe-controls")


@pytest.fixture(scope="module")
def unshown(new_suite):
    return run_unshown(new_suite())


@pytest.mark.parametrize("test", REASONS)
def test_no_other_ending_earns_credit(unshown, test):
    verdict, reason = REASONS[test]
    row = controls(unshown)[test]
    assert reason in row["reason"]
    assert row["verdict"] == verdict
    element = {"fail": "failure", "could-not-grade": "error", None: "skipped"}[verdict]
    assert unshown.junit_results(row["id"].rpartition("::")[2]) == [element]


def test_a_blind_assertion_fails_the_run(unshown):
    assert controls(unshown).keys() == REASONS.keys()
    assert unshown.verdicts["test_fails_the_second_time"] == "pass"
    assert unshown.code == 1


WRONG_MARKERS = {
    'fails="total == 4"': 'names no assertion. Choose from:\n  line 10: "total == 3"',
    'fails="total"': "names 2 assertions",
    'fails=("total", 3)': "names no assertion",
    'fails=("total", 0)': "(piece, n) with n from 1",
    'fail="total == 3"': "no argument fail=. The marker is positive_control(sabotage, fails",
    'when="call"': "fails= must say which assertion is meant",
    'fails="== 3", when="before"': 'when= must be "call" or "setup"',
    'fails="== 3", after="gone"': "after='gone' names no assertion",
    '"total == 3"': "it takes one sabotage",
}


def run_wrong_markers(workers, suite):
    test = """
@control(sabotage.returns("app.add", 0), {})
def test_{}():
    total = app.add(1, 2)
    assert total == 3
    assert total > 0
"""
    write_tests(suite, "".join(map(test.format, WRONG_MARKERS, range(len(WRONG_MARKERS)))))
    return suite.pytest(*workers, guard=False)


@pytest.fixture(scope="module", params=["serial", "xdist"])
def wrongly_marked(request, new_suite):
    workers = XDIST if request.param == "xdist" else ()
    return run_wrong_markers(workers, new_suite())


@pytest.mark.parametrize("arguments", WRONG_MARKERS)
def test_a_wrong_marker_is_an_error_in_any_run(wrongly_marked, arguments):
    test = f"test_{[*WRONG_MARKERS].index(arguments)}"
    error = wrongly_marked.junit.find(f".//*[@name='{test}[control:returns(app.add)]']/error")
    assert WRONG_MARKERS[arguments] in error.text
    assert wrongly_marked.verdicts[test] == "pass"
    assert wrongly_marked.code == 2


@pytest.mark.parametrize("guard", [True, False])
def test_without_an_option_controls_are_only_counted(suite, guard):
    write_tests(
        suite,
        """
        @control(lambda: open("sabotaged", "w").close())
        @pytest.mark.parametrize("n", [1, 2])
        def test_it(n):
            assert n
        """,
    )
    result = suite.pytest(*(["-p", "xdist", "-n1"] if guard else []), guard=guard)
    assert result.verdicts == {"test_it[1]": "pass", "test_it[2]": "pass"}
    assert result.output.count("1 positive control was not run") == 1
    assert not (suite.path / "sabotaged").exists()
