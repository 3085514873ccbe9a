"""Could-not-grade cannot be lost, or read as either other verdict."""

import itertools

import pytest
from suites import XDIST

from pytest_procsafe import Verdict, could_not_grade, expect_could_not_grade, require

WAYS = r"""
    import threading, unittest, pytest
    from pytest_procsafe import could_not_grade, require

    def test_plain():
        require(0, "why plain")

    def test_swallowed():
        try:
            could_not_grade("why swallowed")
        except BaseException:
            pass

    def test_then_skipped():
        with pytest.raises(Exception):
            could_not_grade("why then_skipped")
        pytest.skip()

    @pytest.mark.xfail(strict=True)
    def test_xfail():
        could_not_grade("why xfail")

    def test_thread():
        thread = threading.Thread(target=could_not_grade, args=["why thread"])
        thread.start()
        thread.join()

    def test_group():
        try:
            could_not_grade("why group")
        except Exception as error:
            raise ExceptionGroup("tasks", [error]) from None

    def test_hostile():
        could_not_grade("why hostile \udcff \x1b[0m <&>")

    @pytest.fixture(scope="session")
    def wide():
        could_not_grade("why wide_first, why wide_again")

    def test_wide_first(wide): pass
    def test_wide_again(wide): pass

    @pytest.fixture
    def late():
        yield
        could_not_grade("why teardown")

    def test_teardown(late): pass

    class Case(unittest.TestCase):
        def test_unittest(self):
            could_not_grade("why unittest")

    def test_passes(): require(1, "no")
    """


@pytest.mark.parametrize("guard", [True, False], ids=["guard", "installed"])
def test_every_way_reaches_every_output(suite, workers, guard):
    suite.write("test_it.py", WAYS)
    suite.write(
        "test_module.py", "import pytest_procsafe\npytest_procsafe.require(0, 'why module')"
    )
    result = suite.pytest("-Werror", *workers, guard=guard)
    assert (result.code, result.report["verdict"]) == (2, "could-not-grade")
    assert " 1 passed, 12 could-not-grade in " in result.output
    rows = [row for row in result.report["tests"] if not row["id"].endswith("passes")]
    assert len(rows) == 12
    for row in rows:
        why = "why " + row["id"].rpartition("test_")[2].removesuffix(".py")
        assert (row["verdict"], why in row["reason"]) == ("could-not-grade", True)
        assert f"COULD-NOT-GRADE {row['id']} - {row['reason']}" in result.output
    assert "\x1b" not in result.output
    assert [result.junit[0].get(count) for count in ("errors", "failures")] == ["12", "0"]
    assert (len([*result.junit.iter("error")]), [*result.junit.iter("failure")]) == (12, [])


def test_it_has_its_own_letter_and_shows_where(suite):
    suite.write(
        "test_it.py", "from pytest_procsafe import *\ndef test_it():\n    require(0, 'why')"
    )
    output = suite.pytest().output
    assert "test_it.py ? " in output
    assert "could-not-grade: why\n\n  at test_it.py:3\n" in output


UNGRADED = "from pytest_procsafe import *\ndef test_ungraded(): require(0, 'why')\n"
FAILS = "def test_fails(): assert False\n"
BROKEN = "import pytest\n@pytest.fixture\ndef f(): 1 / 0\ndef test_it(f): pass\n"
SKIPS = "import pytest\ndef test_skips(): pytest.skip()\n"
OWN_EXIT = ("-o", "procsafe_could_not_grade_exit=125")
SWALLOWS_THEN_FAILS = """
from pytest_procsafe import *
def test_it():
    try: require(0, 'why')
    except Exception: assert False
"""
FAILS_THEN_FINALLY = """
from pytest_procsafe import *
def test_it():
    try: assert False
    finally: require(0, 'why')
"""
REPLACES_A_FAILURE = FAILS_THEN_FINALLY.replace("finally", "except AssertionError")
LATE_TEARDOWN_FAILS = """
import pytest
@pytest.fixture(scope="module", params=[1, 2])
def wide(request):
    yield
    assert request.param == 2
def test_it(wide): pass
"""
XFAIL_BROKEN = BROKEN.replace("def test_it", "@pytest.mark.xfail(strict=True)\ndef test_it")
EXITS_0 = "import pytest\ndef test_a(): pass\ndef test_b(): pytest.exit('', returncode=0)"
STOPS_EARLY = """
import pytest
from pytest_procsafe import *
def late():
    yield
    require(0, 'why')
narrow = pytest.fixture(late, name="narrow")
wide = pytest.fixture(late, name="wide", scope="session")
def test_a(narrow, wide): pass
def test_b(): pass
"""


@pytest.mark.parametrize(
    ("tests", "arguments", "guard", "code", "verdict"),
    [
        pytest.param(UNGRADED + FAILS, (), False, 1, "fail", id="fail outranks it"),
        pytest.param(SWALLOWS_THEN_FAILS, (), False, 1, "fail", id="in one test too"),
        pytest.param(FAILS_THEN_FINALLY, (), False, 1, "fail", id="nor in a finally"),
        pytest.param(REPLACES_A_FAILURE, (), False, 2, "could-not-grade", id="but in an except"),
        pytest.param(LATE_TEARDOWN_FAILS, (), True, 1, "fail", id="teardown in the next set-up"),
        pytest.param(XFAIL_BROKEN, (), True, 2, "could-not-grade", id="set-up error under xfail"),
        pytest.param(EXITS_0, (), True, 2, "could-not-grade", id="pytest.exit with 0"),
        pytest.param(SKIPS, ("--setup-plan",), True, 0, "could-not-grade", id="only listing"),
        pytest.param(STOPS_EARLY, ("-x",), True, 2, "could-not-grade", id="the last teardown"),
        pytest.param(FAILS, ("-o", "procsafe_grace=x"), True, 4, "could-not-grade", id="setting"),
        pytest.param(UNGRADED, OWN_EXIT, False, 125, "could-not-grade", id="its own exit code"),
        pytest.param(UNGRADED, (*OWN_EXIT, "-x", *XDIST), False, 125, "could-not-grade", id="-x"),
        pytest.param(FAILS, ("-x", *XDIST), True, 1, "fail", id="-x -n2 with the guard"),
        pytest.param(BROKEN, (), True, 2, "could-not-grade", id="set-up error with the guard"),
        pytest.param(BROKEN, (), False, 1, "fail", id="set-up error without"),
        pytest.param(SKIPS, XDIST, True, 2, "could-not-grade", id="all skipped with the guard"),
        pytest.param(SKIPS, (), False, 0, "pass", id="all skipped without"),
        pytest.param(SKIPS + "def test_it(): pass", (), True, 0, "pass", id="some skipped"),
        pytest.param("1 / 0", OWN_EXIT, True, 2, "could-not-grade", id="collection error"),
        pytest.param("1 / 0", XDIST, True, 2, "could-not-grade", id="collection error, xdist"),
        pytest.param("", (), True, 5, "could-not-grade", id="no tests"),
        pytest.param(FAILS, ("--nonsense",), True, 4, "could-not-grade", id="usage error"),
        pytest.param(
            UNGRADED + "def unused(): pass\ndef other():\n    pass",
            ("-p", "pytest_cov", "--cov=.", "--cov-fail-under=100"),
            False,
            1,
            "fail",
            id="another plugin's failure",
        ),
    ],
)
def test_exit_code(suite, tests, arguments, guard, code, verdict):
    suite.write("test_it.py", tests)
    suite.report_path.write_text('{"verdict": "an earlier run"}')
    result = suite.pytest(*arguments, guard=guard)
    assert (result.code, result.report["verdict"]) == (code, verdict)


def test_one_that_belongs_to_no_test_is_the_runs(suite, workers):
    suite.write(
        "conftest.py",
        """
        import contextlib, os, pytest_procsafe
        def pytest_sessionfinish(session):
            if hasattr(session.config, "workerinput") or not session.config.getoption("dist", None):
                with contextlib.suppress(Exception):
                    pytest_procsafe.could_not_grade("why late")
        """,
    )
    suite.write("test_it.py", "def test_it(): pass")
    result = suite.pytest(*workers, guard=False)
    assert (result.code, result.report["verdict"]) == (2, "could-not-grade")
    assert "COULD-NOT-GRADE the run - why late" in result.output
    assert result.junit_results("the run") == ["error"]


@pytest.mark.parametrize("where", ["", "def pytest_sessionstart(): "], ids=["module", "hook"])
def test_one_in_a_conftest_is_the_runs(suite, where):
    suite.write("conftest.py", f"import pytest_procsafe\n{where}pytest_procsafe.require(0, 'why')")
    suite.write("test_it.py", "def test_it(): pass")
    result = suite.pytest(*OWN_EXIT)
    assert (result.code, result.report["verdict"]) == (125, "could-not-grade")
    assert "could-not-grade: why" in result.output
    assert result.report["findings"][0]["reason"].startswith("why")


@pytest.mark.parametrize("broken", ["table.last_pid", "tree.look", "describe.members"])
def test_a_fault_of_ours_is_could_not_grade_with_its_cause(suite, broken):
    suite.use("plant.py")
    suite.write(
        "test_it.py",
        f"""
        import plant
        from pytest_procsafe._tracking import describe
        from pytest_procsafe._system import table
        from pytest_procsafe._system import tree

        def fault(*_):
            raise RuntimeError("planted fault")

        def test_it(request):
            plant.child()
            sound, {broken} = {broken}, fault
            request.config.add_cleanup(lambda: mend(sound))

        def mend(sound):
            {broken} = sound
        """,
    )
    result = suite.pytest("-o", "procsafe_grace=0.05")
    assert result.verdicts == {"test_it": "could-not-grade"}
    assert "procsafe's guard failed: RuntimeError: planted fault" in result.output
    assert (result.code != 0, result.report["verdict"] != "pass") == (True, True)
    assert suite.survivors() == []


def test_the_report(suite, workers):
    suite.write(
        "test_it.py",
        UNGRADED + FAILS + SKIPS + "def test_passes(): pass\n"
        "@pytest.mark.xfail\ndef test_xfails(): assert False\n",
    )
    assert suite.pytest(*workers).report == {
        "format": 1,
        "verdict": "fail",
        "backend": "keeper",
        "tests": [
            {"id": "test_it.py::test_fails", "verdict": "fail", "reason": "assert False"},
            {"id": "test_it.py::test_passes", "verdict": "pass", "reason": None},
            {"id": "test_it.py::test_skips", "verdict": None, "reason": "Skipped"},
            {"id": "test_it.py::test_ungraded", "verdict": "could-not-grade", "reason": "why"},
            {"id": "test_it.py::test_xfails", "verdict": "pass", "reason": None},
        ],
        "leaks": [],
        "zombies": [],
        "assertions": [],
        "findings": [],
    }


def test_a_report_that_cannot_be_written_is_refused_at_the_start(suite):
    result = suite.pytest("--procsafe-report=/dev/null")
    assert result.code == 4
    assert "--procsafe-report: /dev/null is not a regular file" in result.output


@pytest.mark.parametrize("verdict", Verdict)
def test_a_verdict_has_no_truth_value(verdict):
    with pytest.raises(TypeError, match="neither true nor false"):
        require(verdict, "")


def test_the_order_of_verdicts():
    rising = [Verdict.PASS, Verdict.COULD_NOT_GRADE, Verdict.FAIL]
    for lower, higher in itertools.combinations(rising, 2):
        assert Verdict.worst(lower, higher) is Verdict.worst(higher, lower) is higher
    assert [str(verdict) for verdict in rising] == ["pass", "could-not-grade", "fail"]


def test_expecting_it_catches_it():
    with expect_could_not_grade() as caught:
        could_not_grade("why")
    assert caught.reason == "why"


def test_expecting_it_in_vain_fails():
    with pytest.raises(AssertionError, match="was graded"), expect_could_not_grade():
        require(True, "why")
