"""Could-not-grade cannot be lost, or read as either other verdict."""

import itertools

import pytest
from suites import ONE_WORKER, PROCSAFE, PYTEST, XDIST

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


@pytest.mark.parametrize(
    ("guard", "workers"),
    [(True, ()), (True, ONE_WORKER), (False, ()), (False, XDIST)],
    ids=["guard", "guard, xdist", "installed", "installed, xdist"],
)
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


COVERAGE = ("-p", "pytest_cov", "--cov=.", "--cov-fail-under=100")
UNCOVERED = UNGRADED + "def unused():\n    pass"
FAIL, NO_GRADE = "fail", "could-not-grade"
SET_UP_FAILED = "set-up failed: ZeroDivisionError"

# The tests and the arguments; then the exit code, the verdict, and a piece of the reason for it.
WITHOUT_THE_GUARD = {
    "fail outranks it": (UNGRADED + FAILS, (), 1, FAIL, "assert False"),
    "in one test too": (SWALLOWS_THEN_FAILS, (), 1, FAIL, "assert False"),
    "nor in a finally": (FAILS_THEN_FINALLY, (), 1, FAIL, "CouldNotGrade: why"),
    "but in an except": (REPLACES_A_FAILURE, (), 2, NO_GRADE, "why"),
    "its own exit code": (UNGRADED, OWN_EXIT, 125, NO_GRADE, "why"),
    "one that pytest uses": (UNGRADED, ("-oprocsafe_could_not_grade_exit=6",), 6, NO_GRADE, "why"),
    "-x": (UNGRADED, (*OWN_EXIT, "-x", *ONE_WORKER), 125, NO_GRADE, "why"),
    "set-up error": (BROKEN, (), 1, FAIL, "ZeroDivisionError"),
    "all skipped": (SKIPS, (), 0, "pass", None),
    "another plugin's failure": (UNCOVERED, COVERAGE, 1, FAIL, "pytest exited with status 1"),
}
WITH_THE_GUARD = {
    "teardown in the next set-up": (LATE_TEARDOWN_FAILS, (), 1, FAIL, "assert 1 == 2"),
    "set-up error": (BROKEN, (), 2, NO_GRADE, SET_UP_FAILED),
    "set-up error under xfail": (XFAIL_BROKEN, (), 2, NO_GRADE, SET_UP_FAILED),
    "pytest.exit with 0": (EXITS_0, (), 2, NO_GRADE, "pytest.exit() ended it early"),
    "only listing": (SKIPS, ("--setup-plan",), 0, NO_GRADE, None),
    "the last teardown": (STOPS_EARLY, ("-x",), 2, NO_GRADE, "why"),
    "setting": (FAILS, ("-o", "procsafe_grace=x"), 4, NO_GRADE, "the run did not finish"),
    "-x, xdist": (FAILS, ("-x", *ONE_WORKER), 1, FAIL, "assert False"),
    "all skipped": (SKIPS, ONE_WORKER, 2, NO_GRADE, "every test was skipped"),
    "some skipped": (SKIPS + "def test_it(): pass", (), 0, "pass", None),
    "collection error": ("1 / 0", OWN_EXIT, 2, NO_GRADE, "ZeroDivisionError"),
    "no tests": ("", (), 5, NO_GRADE, "no test was collected"),
    "usage error": (FAILS, ("--nonsense",), 4, NO_GRADE, "pytest exited with status 4"),
}


def assert_ends_so(suite, tests, arguments, code, verdict, reason, *, guard):
    suite.write("test_it.py", tests)
    suite.report_path.write_text('{"verdict": "pass", "of": "an earlier run"}')
    result = suite.pytest(*arguments, guard=guard)
    assert (result.code, result.report["verdict"]) == (code, verdict)
    reasons = result.reasons(verdict)
    assert any(reason in each for each in reasons) if reason else not any(reasons), reasons


@pytest.mark.parametrize("case", WITHOUT_THE_GUARD)
def test_exit_code(suite, case):
    assert_ends_so(suite, *WITHOUT_THE_GUARD[case], guard=False)


@pytest.mark.parametrize("case", WITH_THE_GUARD)
def test_exit_code_with_the_guard(suite, case):
    assert_ends_so(suite, *WITH_THE_GUARD[case], guard=True)


EARLY_EXITS = {
    "import": "sys.exit()",
    **{
        hook: f"def pytest_{hook}(): pytest.exit('why', 0)"
        for hook in ("configure", "sessionstart", "collection_modifyitems")
    },
}


@pytest.mark.parametrize(
    ("where", "asked_by"),
    [
        *((where, "the guard") for where in EARLY_EXITS),
        ("import", "the gate"),
        ("collection_modifyitems", "the gate"),
    ],
)
def test_an_early_exit_with_0_is_no_pass(suite, where, asked_by):
    suite.write("conftest.py", f"import sys, pytest\n{EARLY_EXITS[where]}")
    suite.write("test_it.py", "def test_it(): pass")
    gate = ["--procsafe-gate=all"] if asked_by == "the gate" else []
    result = suite.pytest(*gate, guard=not gate)
    assert (result.code, result.report["verdict"]) == (2, NO_GRADE)
    assert result.reasons(NO_GRADE)[0].endswith(".exit() ended it early")
    assert result.junit_results("the run") == ["error"]
    assert "ended it early" in result.output


def test_a_suite_that_uses_nothing_of_ours_keeps_another_plugins_exit_code(suite):
    suite.write("conftest.py", "def pytest_sessionfinish(session): session.exitstatus = 0")
    suite.write("test_it.py", FAILS + BROKEN)
    result = suite.run([*PYTEST, "-p", "pytest_procsafe", f"--junitxml={suite.junit_path}"])
    assert (result.code, result.junit_results("test_it")) == (0, ["error"])
    assert " 1 failed, 1 error in " in result.output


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


def test_the_report(suite):
    suite.write(
        "test_it.py",
        UNGRADED + FAILS + SKIPS + "def test_passes(): pass\n"
        "@pytest.mark.xfail\ndef test_xfails(): assert False\n",
    )
    assert suite.pytest().report == {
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
        "shared": [],
        "zombies": [],
        "assertions": [],
        "findings": [],
    }


def test_a_report_that_cannot_be_written_is_refused_at_the_start(suite):
    result = suite.pytest("--procsafe-report=/dev/null")
    assert result.code == 4
    assert "--procsafe-report: /dev/null is not a regular file" in result.output


@pytest.mark.parametrize(
    "content",
    ["def test(): pass\n", '{"verdict": "guilty"}', "5"],
    ids=["code", "object", "number"],
)
def test_a_report_replaces_no_file_but_a_report(suite, content):
    """As when its name is forgotten, and it takes the next argument."""
    victim = suite.write("test_it.py", content)
    by_pytest = suite.pytest("--procsafe-report", "test_it.py")
    by_command = suite.run([*PROCSAFE, "run", "--report", "test_it.py", "true"])
    assert (by_pytest.code, by_command.code, victim.read_text()) == (4, 2, content)
    assert all("test_it.py exists, and is no report" in r.output for r in (by_pytest, by_command))


def test_a_report_may_replace_an_empty_file(suite):
    suite.report_path.touch()
    assert suite.run([*PROCSAFE, "run", f"--report={suite.report_path}", "true"]).code == 0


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
