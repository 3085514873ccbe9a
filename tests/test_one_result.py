"""The exit code, the terminal, JSON and JUnit tell of one and the same result."""

import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from suites import PYTEST, Suite

from pytest_procsafe import owned_scratch

FAIL, NO_GRADE, PASS = "fail", "could-not-grade", "pass"
EXIT_CODES = {PASS: 0, FAIL: 1, NO_GRADE: 2}
IN_JUNIT = {PASS: [], FAIL: ["failure"], NO_GRADE: ["error"], None: ["skipped"]}

PREAMBLE = """
import os, plant, pytest
from pytest_procsafe import could_not_grade

@pytest.fixture
def broken(): 1 / 0

@pytest.fixture
def later():
    steps = []
    yield steps.append
    steps[0]()

@pytest.fixture(scope="module")
def leaky(): plant.daemon()
"""
# A test's parameters and body, and its verdict.
OUTCOMES = {
    "passes": ("", "pass", PASS),
    "skips": ("", "pytest.skip()", None),
    "fails": ("", "assert False", FAIL),
    "is_ungraded": ("", "could_not_grade('why')", NO_GRADE),
    "has_a_broken_fixture": ("broken", "pass", NO_GRADE),
    "fails_in_teardown": ("later", "later(pytest.fail)", FAIL),
    "fails_twice": ("later", "later(pytest.fail); assert False", FAIL),
    "fails_then_is_ungraded": ("later", "later(lambda: could_not_grade('why')); 1 / 0", FAIL),
    "is_ungraded_then_fails": ("later", "later(pytest.fail); could_not_grade('why')", FAIL),
    "skips_then_is_ungraded": (
        "later",
        "later(lambda: could_not_grade('')); pytest.skip()",
        NO_GRADE,
    ),
    "leaks": ("", "plant.daemon()", FAIL),
    "leaks_and_fails": ("", "plant.daemon(); assert False", FAIL),
    "leaks_and_skips": ("", "plant.daemon(); pytest.skip()", FAIL),
    "leaks_and_xfails": ("", "plant.daemon(); pytest.xfail()", FAIL),
    "has_a_leaky_fixture": ("leaky", "pass", PASS),
}
# What else may happen to the run, and the verdict of the finding that it gives.
ENDINGS = {
    "by pytest": ("pass", None),
    "with a late leak": ("plant.daemon()", FAIL),  # the keeper finds it, after pytest has gone
    "by the keeper": ("def pytest_sessionfinish(): os._exit(0)", NO_GRADE),
}


def worst(verdicts):
    return next((each for each in (FAIL, NO_GRADE) if each in verdicts), PASS)


def run_mix(kinds, ending, worker):
    with owned_scratch() as directory:
        suite = Suite(directory)
        suite.use("plant.py")
        only_once = "if 'PYTEST_XDIST_WORKER' not in os.environ:"
        suite.write("conftest.py", f"import os, plant\n{only_once}\n    {ENDINGS[ending][0]}")
        tests = [
            "def test_{}_{}({}): {}".format(number, kind, *OUTCOMES[kind])
            for number, kind in enumerate(kinds)
        ]
        suite.write("test_it.py", "\n".join([PREAMBLE, *tests]))
        return suite.pytest("-o", "procsafe_grace=0", *worker)


def assert_the_four_agree(kinds, ending, worker):
    kinds = ["passes", *kinds]
    result = run_mix(kinds, ending, worker)
    tests = {f"test_{number}_{kind}": OUTCOMES[kind][2] for number, kind in enumerate(kinds)}
    of_fixtures = [FAIL] * ("has_a_leaky_fixture" in kinds)
    late = ENDINGS[ending][1]
    findings = of_fixtures + [late] * bool(late)
    verdict = worst([*tests.values(), *findings])

    assert result.code == EXIT_CODES[verdict]

    assert (result.report["verdict"], result.verdicts) == (verdict, tests)
    assert [each["verdict"] for each in result.report["findings"]] == findings

    assert {name: result.junit_results(name) for name in tests} == {
        name: IN_JUNIT[each] for name, each in tests.items()
    }
    total = Counter([*tests.values(), *findings])
    counts = [int(result.junit[0].get(name)) for name in ("tests", "failures", "errors", "skipped")]
    assert counts == [total.total(), total[FAIL], total[NO_GRADE], total[None]]

    if late:
        assert result.output.endswith(f"procsafe: the verdict is {verdict}\n")
    if late != NO_GRADE:
        words = {PASS: "passed", FAIL: "failed", NO_GRADE: NO_GRADE, None: "skipped"}
        last_line = re.search(r"= (.*) in [\d.]+s =", result.output)[1]
        assert sorted(last_line.split(", ")) == sorted(
            f"{count} {words[each]}"
            for each, count in Counter([*tests.values(), *of_fixtures]).items()
        )


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_four_agree_on_every_outcome(ending, worker):
    assert_the_four_agree([*OUTCOMES], ending, worker)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("kind", ["skips", "is_ungraded"])
def test_the_four_agree_where_no_test_fails(kind, ending):
    assert_the_four_agree([kind], ending, ())


@settings(max_examples=3)
@given(
    kinds=st.lists(st.sampled_from([*OUTCOMES]), min_size=1, max_size=4),
    ending=st.sampled_from([*ENDINGS]),
)
def test_the_four_agree_on_random_mixes(kinds, ending, worker):
    assert_the_four_agree(kinds, ending, worker)


def test_our_check_in_a_teardown_fails_in_every_output_with_no_option(suite, worker):
    suite.write(
        "test_it.py",
        """
        import pytest

        @pytest.fixture
        def tidy(watch_files, tmp_path):
            watch = watch_files(tmp_path)
            yield
            watch.assert_unchanged()

        def test_it(tidy, tmp_path): (tmp_path / "stray").touch()
        """,
    )
    junit = f"--junitxml={suite.junit_path}"
    result = suite.run([*PYTEST, "-p", "pytest_procsafe", junit, *worker])
    assert (result.code, result.junit_results("test_it")) == (1, ["failure"])
    assert "FAILED test_it.py::test_it - AssertionError: 1 watched path changed" in result.output
    assert "= 1 failed in " in result.output


def test_one_case_has_both_a_failure_and_its_leak_whatever_its_name(suite):
    suite.use("plant.py")
    suite.write(
        "test_it.py",
        """
        import plant
        def test_it(record_xml_attribute):
            record_xml_attribute("name", "renamed")
            plant.daemon()
            assert "its" == "own"
        """,
    )
    result = suite.pytest("-o", "procsafe_grace=0", "-o", "junit_family=xunit1")
    (case,) = result.junit.iter("testcase")
    assert (case.get("name"), result.junit_results("renamed")) == ("renamed", ["failure"])
    assert re.search(r"'its' == 'own'.*1 process outlived", case[0].text, re.DOTALL)


def test_findings_with_one_title_have_distinct_names(suite):
    suite.write(
        "conftest.py",
        """
        import atexit, contextlib, os, pytest_procsafe
        atexit.register(os.kill, os.getpid(), 9)
        with contextlib.suppress(Exception):
            pytest_procsafe.could_not_grade("why")
        """,
    )
    suite.write("test_it.py", "def test_it(): pass")
    cases = suite.pytest().junit.iter("testcase")
    assert [case.get("name") for case in cases] == ["test_it", "the run", "the run #2"]


def test_an_exit_with_0_after_the_session_hides_no_failure(suite):
    suite.write("conftest.py", "import atexit, os; atexit.register(os._exit, 0)")
    suite.write("test_it.py", "def test_it(): assert False")
    result = suite.pytest()
    assert (result.code, result.reasons(FAIL)) == (1, ["assert False"])


@pytest.mark.parametrize("ending", ["pytest.exit('done', 0)", "sys.exit(0)"])
@pytest.mark.parametrize(
    ("options", "code"), [(["-p", "pytest_procsafe"], 0), (["-p", "procsafe"], 1)]
)
def test_an_exit_from_the_last_hook_is_overruled_only_if_we_were_asked(
    suite, ending, options, code
):
    suite.write("conftest.py", f"import sys, pytest\ndef pytest_sessionfinish(): {ending}")
    suite.write("test_it.py", "def test_it(): assert False")
    result = suite.run([*PYTEST, *options])
    assert (result.code, "the run" in result.output) == (code, False)


def test_the_junit_file_that_a_conftest_chooses_is_regraded_and_keeps_its_properties(suite):
    suite.write(
        "conftest.py",
        f"""
        import pytest
        @pytest.hookimpl(tryfirst=True)
        def pytest_configure(config): config.option.xmlpath = {str(suite.junit_path)!r}
        """,
    )
    suite.write(
        "test_it.py",
        """
        from pytest_procsafe import require
        def test_it(record_property):
            record_property("kept", 1)
            require(0, "why")
        """,
    )
    result = suite.run([*PYTEST, "-p", "procsafe"])
    assert (result.code, result.junit_results("test_it")) == (2, ["properties", "error"])


def test_junit_may_go_nowhere(suite):
    suite.write("test_it.py", "def test_it(): assert False")
    assert suite.pytest("--junitxml=/dev/null").reasons(NO_GRADE) == []


def test_the_reason_of_pytest_exit_is_the_runs(suite):
    suite.write("test_it.py", "import pytest\ndef test_it(): pytest.exit('no database', 1)")
    result = suite.pytest()
    assert (result.code, result.reasons(FAIL)) == (1, ["pytest.exit(): no database"])
    assert result.junit[0].get("tests") == "1"


def test_each_ungraded_module_is_reported_without_its_secrets(suite, workers):
    suite.write("needs.py", "import pytest_procsafe as p\ndef need(): p.require(0, 'why')")
    for name in ("test_a.py", "test_b.py"):
        suite.write(name, "import needs; needs.need()")
    suite.write(
        "test_c.py", "import pytest_procsafe as p; p.keep_secret('CANARY'); assert 0, 'CANARY'"
    )
    result = suite.pytest(*workers)
    reasons = result.reasons(NO_GRADE)
    assert (result.code, result.report["verdict"]) == (2, NO_GRADE)
    assert (reasons[:2], len(reasons), "CANARY" in reasons[2]) == (["why", "why"], 3, False)


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")
def test_a_test_whose_subtests_fail_counts_once(suite, worker):
    suite.write(
        "test_it.py",
        """
        def test_it(subtests):
            for n in range(2):
                with subtests.test(n=n):
                    assert False
        """,
    )
    result = suite.pytest(*worker)
    assert (result.junit_results("test_it"), "= 1 failed in " in result.output) == (
        ["failure"],
        True,
    )


def test_stepwise_stops_with_a_failure(suite):
    suite.write("test_it.py", "def test_a(): assert False\ndef test_b(): pass")
    result = suite.pytest("--stepwise")
    assert (result.code, result.verdicts) == (1, {"test_a": FAIL})


def test_a_configuration_that_pytester_only_parses_takes_no_verdict(suite):
    suite.write(
        "test_it.py",
        """
        import contextlib, pytest_procsafe
        def test_it(pytester):
            pytester.parseconfig("-p", "pytest_procsafe")
            with contextlib.suppress(Exception):
                pytest_procsafe.could_not_grade("why")
        """,
    )
    assert suite.pytest("-p", "pytester").reasons(NO_GRADE) == ["why"]
