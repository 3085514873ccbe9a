"""The gentler policy, and a gate that is spread over several jobs."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from projects import commit, rows, statuses, write_tests
from suites import PROCSAFE

import pytest_procsafe

GENTLE = ("--procsafe-gate=main", "-o", "procsafe_gate_requires=test", "-o", "procsafe_sandbox=off")
PROVED_ONCE = """
    @control(sabotage.returns("app.add", 0), fails="add")
    def test_{}():
        assert app.add(1) == 1
        {}
"""
# What follows a test's one proof, and the verdict and the flaw that it gets.
AFTER_A_PROOF = {
    "assert app.double(1) == 2": (None, None),
    "if not app:\n            pytest.fail('never fails')": (None, None),
    "if not app:\n            assert False, 'never fails'": (None, None),
    "for n in []:\n            assert n": ("fail", "never-executed"),
    "if not app:\n            if app: pytest.fail()": ("fail", "never-executed"),
    "try: assert app.parse('1') == 1\n        except AssertionError: pass": ("fail", "swallowed"),
    "pass\n    def tset_typo():\n        assert app.double(1) == 2": ("fail", "never-executed"),
    "pass\n    def test_other():\n        assert app.double(1) == 2": ("fail", None),
}


def gate_gently(suite, endings):
    write_tests(suite, "")
    commit(suite.path)
    write_tests(suite, "".join(PROVED_ONCE.format(*each) for each in enumerate(endings)))
    return suite.pytest(*GENTLE)


@pytest.fixture(scope="module")
def gentle(new_suite):
    return gate_gently(new_suite(), AFTER_A_PROOF)


@pytest.mark.parametrize(("number", "ending"), [*enumerate(AFTER_A_PROOF)])
def test_one_proof_in_each_test_is_enough_unless_an_assertion_is_dead(gentle, number, ending):
    shown, other = gentle.report["assertions"][2 * number : 2 * number + 2]
    assert (shown["status"], other["status"]) == ("shown", "not-shown")
    assert (other["verdict"], other["flaw"]) == AFTER_A_PROOF[ending]
    assert gentle.code == 1


def test_an_assertion_that_is_only_listed_leaves_the_gate_green(suite):
    result = gate_gently(suite, ["assert app"])
    assert (result.code, [*statuses(result).values()]) == (0, ["shown", "not-shown"])
    assert rows(result)["assert app"]["note"].endswith("since procsafe_gate_requires = test.")


def test_a_proof_that_was_not_asked_for_is_told_of(gentle):
    assert "--procsafe-prove would accept" in gentle.report["assertions"][-1]["note"]


SIDES = """
    import os

    @control(sabotage.returns("app.add", 0), fails="add")
    @control(sabotage.returns("app.parse", 0), fails="parse")
    def test_sides():
        if os.environ["JOB"] == "a":
            assert app.add(1) == 1
        else:
            assert app.parse("1") == 1

    @pytest.mark.xfail
    def test_known_fault():
        assert app.add(1) == 2
"""


def run_job(suite, name, *options):
    result = suite.pytest("--procsafe-gate=main", *options, env={"JOB": name[0]})
    shutil.copy(suite.report_path, suite.path / f"{name}.json")
    return result


def run_jobs(suite):
    write_tests(suite, "")
    commit(suite.path)
    write_tests(suite, SIDES)
    results = {name: run_job(suite, name, "--procsafe-partial") for name in "ab"}
    results["whole"] = run_job(suite, "a-whole")
    write_tests(suite, SIDES + "    # edited\n")
    run_job(suite, "b-edited", "--procsafe-partial")
    report = json.loads((suite.path / "b.json").read_bytes())
    (suite.path / "b-red.json").write_text(json.dumps(report | {"verdict": "fail"}))
    (suite.path / "b-bom.json").write_text(json.dumps(report), encoding="utf-8-sig")
    (suite.path / "unfinished.json").write_text('{"verdict": "could-not-grade"}')
    (suite.path / "other.json").write_text("[]")
    return suite, results


@pytest.fixture(scope="module")
def jobs(new_suite):
    return run_jobs(new_suite())


def test_a_job_does_not_fail_for_an_assertion_that_it_never_reaches(jobs):
    _, results = jobs
    assert [results[name].code for name in ("a", "b", "whole")] == [0, 0, 2]
    assert [*statuses(results["a"]).values()] == ["shown", "not-run", "not-run"]


@pytest.mark.parametrize(
    ("reports", "code", "says"),
    [
        ("a b", 0, "3 new assertions: 1 not run, 2 shown"),
        ("a b-bom", 0, "3 new assertions: 1 not run, 2 shown"),
        ("a", 1, "No job ran it"),
        ("a b-red", 1, "The job of b-red.json has itself the verdict fail"),
        ("a b-edited", 2, "the reports are of different commits"),
        ("a-whole b", 2, "a-whole.json is of a run without --procsafe-partial"),
        ("a unfinished", 2, "unfinished.json is of a run that had no gate, or did not finish"),
        ("a other", 2, "other.json is not a report"),
        ("a missing", 2, "missing.json"),
    ],
)
def test_merge_gives_the_one_verdict(jobs, reports, code, says):
    suite, _ = jobs
    result = merge(suite, *reports.split())
    assert result.code == code
    assert says in result.output


def merge(suite, *jobs):
    return suite.run([*PROCSAFE, "merge", *(f"{job}.json" for job in jobs)])


ONLY_IN_B = """
    import os
    IS_A = os.environ["JOB"] == "a"

    @pytest.mark.xfail(IS_A, reason="not there")
    @control(sabotage.returns("app.add", 0))
    def test_expected_to_fail_in_a():
        assert app.add(1) != IS_A

    @control(sabotage.returns("app.add", 0), fails="add")
    def test_with_a_branch():
        assert app.add(1)
        if not IS_A:
            if app.parse("1") != 1:
                pytest.fail("only in b")
"""


@pytest.fixture(scope="module")
def without_b(new_suite):
    suite = new_suite()
    write_tests(suite, "")
    commit(suite.path)
    write_tests(suite, ONLY_IN_B)
    run_job(suite, "a", "--procsafe-partial", *GENTLE)
    run_job(suite, "b", "--procsafe-partial", *GENTLE)
    assert merge(suite, "a", "b").code == 0
    return merge(suite, "a")


@pytest.mark.parametrize(
    "lines",
    [
        "assert app.add(1) != IS_A No job ran it",
        'pytest.fail("only in b") It has no control. Searched: it was never executed',
    ],
)
def test_merge_misses_the_only_job_that_can_show_an_assertion(without_b, lines):
    assert without_b.code == 1
    assert lines in " ".join(without_b.output.split())


@pytest.fixture(scope="module")
def split(new_suite):
    """Jobs that divide the suite by procsafe_gate_paths: a and b with -o, a-ini and b-ini not."""
    suite = new_suite()
    commit(suite.path)
    test = '@control(sabotage.returns("app.add", 0))\ndef test():\n    assert app.add(1)\n'
    for job in "ab":
        write_tests(suite, test, f"{job}/test_{job}.py")
    for job in "ab":
        suite.write(f"{job}.ini", f"[pytest]\nprocsafe_gate_paths = {job}\n")
        run_job(suite, job, "--procsafe-partial", "-o", f"procsafe_gate_paths={job}")
        run_job(suite, f"{job}-ini", "--procsafe-partial", "-c", f"{job}.ini")
    return suite


@pytest.mark.parametrize(
    ("reports", "code", "says"),
    [
        ("a b", 0, "2 new assertions: 2 shown"),
        ("a", 1, "not-run    b/test_b.py:9  assert app.add(1)\n           No job ran it"),
        ("a", 1, "Its test was not selected.\n"),
        ("a-ini", 0, "1 new assertion: 1 shown"),
        ("a-ini b-ini", 2, "limited to b"),
    ],
)
def test_merge_misses_a_job_of_those_that_are_split_by_paths(split, reports, code, says):
    result = merge(split, *reports.split())
    assert result.code == code
    assert says in result.output


def test_merge_misses_the_job_whose_old_test_reaches_a_helpers_new_assertion(suite):
    helpers = "def check(n):\n    _positive(n)\ndef _positive(n):\n    pass\n"
    suite.write("tests/helpers.py", helpers)
    suite.write("tests/test_a.py", "def test():\n    pass\n")
    suite.write("tests/test_b.py", "from helpers import check\ndef test():\n    check(1)\n")
    commit(suite.path)
    suite.write("tests/helpers.py", helpers.replace("pass", "assert n > 0"))
    assert run_job(suite, "a", "--procsafe-partial", "tests/test_a.py").code == 0
    result = merge(suite, "a")
    assert result.code == 1
    assert "not-run    tests/helpers.py:4  assert n > 0" in result.output


def another_python():
    for minor in range(11, 16):
        program = shutil.which(f"python3.{minor}")
        if program and minor != sys.version_info.minor:
            # A version manager has stand-ins for Pythons that it will not run.
            if subprocess.run([program, "-c", ""], capture_output=True).returncode == 0:
                return minor
    pytest.skip("there is no second Python from 3.11 to 3.15 on PATH")


TOX = """
    [tox]
    no_package = true

    [testenv]
    pass_env = PYTHONPATH, PYTEST_*, PROCSAFE_ROOT, GIT_*
    allowlist_externals = cp
    # An installation that needs no index.
    commands_pre = cp src/app.py {env_site_packages_dir}
    commands = python -m pytest -p pytest_procsafe --procsafe-gate=main --procsafe-prove \\
        -o procsafe_sandbox=off --procsafe-partial --procsafe-report={work_dir}/{env_name}.json
"""
BY_VERSION = """
    import sys, app

    def test():
        if sys.version_info[1] == {}:
            assert app.add(1, 1) == 2
        else:
            assert app.add(2, 2) == 4
"""


def test_a_tox_matrix_is_green_through_merge_and_red_without_one_of_its_jobs(suite):
    if not find_spec("tox"):
        pytest.skip("tox is not installed")
    minors = [sys.version_info.minor, another_python()]
    suite.write("tox.ini", TOX)
    suite.write("src/app.py", "def add(a, b):\n    return a\n")
    commit(suite.path)
    suite.write("src/app.py", "def add(a, b):\n    return a + b\n")
    suite.write("test_it.py", BY_VERSION.format(minors[0]))
    # Both Pythons borrow this one's libraries, none of which is built for a single version.
    borrowed = [str(Path(each.__file__).parents[1]) for each in (pytest_procsafe, pytest)]
    env = {"PYTHONPATH": os.pathsep.join(borrowed), "HOME": str(suite.path.parent)}
    env |= {"VIRTUALENV_NO_SEED": "1", "VIRTUALENV_NO_PERIODIC_UPDATE": "1"}
    names = [f"py3{minor}" for minor in minors]
    assert suite.run([sys.executable, "-m", "tox", "-e", ",".join(names)], env=env).code == 0
    reports = [f".tox/{name}" for name in names]
    both, one = merge(suite, *reports), merge(suite, reports[0])
    assert (both.code, both.output.count("old-source: the whole change undone")) == (0, 2)
    assert one.code == 1
    assert "not-shown  test_it.py:7  assert app.add(2, 2) == 4" in one.output
