"""The gentler policy, and a gate that is spread over several jobs."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from projects import commit, statuses, write_tests
from suites import PROCSAFE

import pytest_procsafe

GENTLE = ("--procsafe-gate=main", "-o", "procsafe_gate_requires=test", "-o", "procsafe_sandbox=off")
PROVED_ONCE = """
    @control(sabotage.returns("app.add", 0), fails="add")
    def test_new():
        assert app.add(1) == 1
        {}
"""


@pytest.mark.parametrize(
    ("rest", "code", "flaw"),
    [
        ("assert app.double(1) == 2", 0, None),
        ("for n in []:\n            assert n", 1, "never-executed"),
        ("try: assert app.parse('1') == 1\n        except AssertionError: pass", 1, "swallowed"),
        ("pass\n    def tset_typo():\n        assert app.double(1) == 2", 1, "never-executed"),
        ("pass\n    def test_other():\n        assert app.double(1) == 2", 1, None),
    ],
)
def test_one_proof_in_each_test_is_enough_unless_an_assertion_is_dead(suite, rest, code, flaw):
    write_tests(suite, "")
    commit(suite.path)
    write_tests(suite, PROVED_ONCE.format(rest))
    result = suite.pytest(*GENTLE)
    shown, other = result.report["assertions"]
    assert (shown["status"], other["status"]) == ("shown", "not-shown")
    assert (result.code, other["flaw"]) == (code, flaw)


SIDES = """
    import os

    @control(sabotage.returns("app.add", 0), fails="add")
    @control(sabotage.returns("app.parse", 0), fails="parse")
    def test_sides():
        if os.environ["JOB"] == "a":
            assert app.add(1) == 1
        else:
            assert app.parse("1") == 1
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
def jobs(once):
    return once("jobs", run_jobs)


def test_a_job_does_not_fail_for_an_assertion_that_it_never_reaches(jobs):
    _, results = jobs
    assert [results[name].code for name in ("a", "b", "whole")] == [0, 0, 2]
    assert [*statuses(results["a"]).values()] == ["shown", "not-run"]


@pytest.mark.parametrize(
    ("reports", "code", "says"),
    [
        ("a b", 0, "2 new assertions: 2 shown"),
        ("a b-bom", 0, "2 new assertions: 2 shown"),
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
    result = suite.run([*PROCSAFE, "merge", *(f"{name}.json" for name in reports.split())])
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
    result = suite.run([*PROCSAFE, "merge", "a.json"])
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
    merge = [*PROCSAFE, "merge", *(f".tox/{name}.json" for name in names)]
    both, one = suite.run(merge), suite.run(merge[:-1])
    assert (both.code, both.output.count("old-source: the whole change undone")) == (0, 2)
    assert one.code == 1
    assert "not-shown  test_it.py:7  assert app.add(2, 2) == 4" in one.output
