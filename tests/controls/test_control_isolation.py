"""A control changes nothing outside its own processes."""

import json
import signal
from contextlib import suppress

import psutil
import pytest
from projects import controls, verdicts, write_tests
from suites import PYTEST, XDIST, wait_for

# For tests that learn what a trial did from the files that it writes.
UNCONFINED = ("-o", "procsafe_sandbox=off")
either_way = pytest.mark.parametrize("sandbox", [(), UNCONFINED], ids=["default", "unconfined"])


def assert_nothing_is_left(suite, result):
    assert result.report["leaks"] == []
    assert suite.survivors() == []
    assert list(suite.path.parent.rglob("litter")) == []
    assert list(suite.path.parent.glob("root/*")) == []


@either_way
def test_a_hang_is_cut_off_and_leaves_no_process_scratch_or_evidence(suite, sandbox):
    write_tests(
        suite,
        """
        import subprocess, time

        @control(sabotage.returns("app.add", 0))
        def test_hangs(scratch, artifacts, tmp_path):
            if not app.add(1):
                subprocess.Popen(["sleep", "60"], start_new_session=True)
                for directory in (scratch, artifacts, tmp_path):
                    (directory / "litter").touch()
                time.sleep(60)
            assert True
        """,
    )
    result = suite.pytest("--procsafe-controls", "-o", "procsafe_control_timeout=1", *sandbox)
    assert verdicts(result) == {"test_hangs": "could-not-grade"}
    assert "hung, and was cut off after 1 s" in controls(result)["test_hangs"]["reason"]
    assert_nothing_is_left(suite, result)


@either_way
def test_what_a_trial_leaves_running_is_stopped_without_blame(suite, sandbox):
    write_tests(
        suite,
        """
        import subprocess

        @control(sabotage.returns("app.add", 0))
        def test_leaks(scratch):
            (scratch / "litter").touch()
            child = subprocess.Popen(["sleep", "60"])
            if app.add(1):
                child.kill()
                child.wait()
            assert child.returncode
        """,
    )
    result = suite.pytest("--procsafe-controls", *sandbox)
    assert (result.code, verdicts(result)) == (0, {"test_leaks": "pass"})
    assert_nothing_is_left(suite, result)


def test_ordinary_tests_see_no_trace_and_their_fixtures_are_down(suite):
    write_tests(
        suite,
        """
        import os, pathlib, psutil

        @pytest.fixture(scope="session")
        def port():
            os.mkdir("port")  # only one can have it
            yield
            os.rmdir("port")

        @control(sabotage.returns("app.add", 0))
        def test_controlled(port, tmp_path, capfd):
            (tmp_path / "kept").touch()
            with capfd.disabled():
                print("printed")
            assert app.cached(1) == 2

        def test_later(port, tmp_path):
            (tmp_path / "later").touch()
            assert app.cached(1) == 2
            assert psutil.Process().children() == []
        """,
    )
    suite.write("conftest.py", "def pytest_runtest_setup(item):\n    item.function\n")
    result = suite.pytest("--procsafe-controls", "--basetemp=base", "--pdb")
    assert result.code == 0
    assert verdicts(result) == {"test_controlled": "pass"}
    assert result.output.count("printed") == 1
    assert sorted(path.name for path in suite.path.glob("base/*[0-9]/*")) == ["kept", "later"]


def test_coverage_and_the_hypothesis_database_are_left_alone(suite):
    write_tests(
        suite,
        """
        import subprocess, sys
        from hypothesis import given, settings, strategies as st
        from hypothesis.database import DirectoryBasedExampleDatabase

        @control(sabotage.returns("app.add", 0))
        @settings(database=DirectoryBasedExampleDatabase("examples"), max_examples=5)
        @given(st.integers(min_value=1))
        def test_it(n):
            if not app.add(n):
                app.unused()
                subprocess.run([sys.executable, "-c", "import app; app.unused()"])
            assert app.add(n) == n
        """,
    )
    suite.write(".coveragerc", "[run]\npatch = subprocess, _exit\n")
    coverage = ["-p", "pytest_cov", "--cov=app", "--cov-report=json"]
    result = suite.pytest("--procsafe-controls", "-p", "hypothesispytest", *coverage, *UNCONFINED)
    assert verdicts(result) == {"test_it": "pass"}
    functions = json.loads((suite.path / "coverage.json").read_text())["files"]["app.py"][
        "functions"
    ]
    assert functions["add"]["executed_lines"]
    assert not functions["unused"]["executed_lines"]
    assert not (suite.path / "examples").exists()


def test_reruns_and_timeouts_earn_no_credit(suite):
    write_tests(
        suite,
        """
        import subprocess

        @control(sabotage.returns("app.add", 60))
        @pytest.mark.timeout(1, func_only=True)
        def test_timeout_within_a_check(procs):
            child = subprocess.Popen(["sleep", str(app.add(0))])
            procs.assert_gone(child, within=30)
            child.wait()

        @control(sabotage.returns("app.add", 5))
        def test_blind():
            with open("runs", "a") as file:
                file.write("x")
            assert app.add(1)
        """,
    )
    plugins = ["-p", "timeout", "-p", "rerunfailures", "--reruns=2", "-p", "randomly"]
    result = suite.pytest("--procsafe-controls", *plugins, *UNCONFINED)
    assert verdicts(result) == {
        "test_timeout_within_a_check": "could-not-grade",
        "test_blind": "fail",
    }
    assert "Timeout" in controls(result)["test_timeout_within_a_check"]["reason"]
    assert (suite.path / "runs").read_text() == "xx"


def test_the_runs_with_and_without_the_sabotage_meet_the_same_chance(suite):
    write_tests(
        suite,
        """
        import random

        @control(sabotage.returns("app.add", 0))
        def test_it():
            with open("drawn", "a") as file:
                print(random.random(), file=file)
            assert app.add(1)
        """,
    )
    assert suite.pytest("--procsafe-controls", *UNCONFINED).code == 0
    _, broken, unbroken = (suite.path / "drawn").read_text().split()
    assert broken == unbroken


def test_controls_run_in_parallel_under_xdist(suite):
    test = """
def meet_{0}():
    pathlib.Path("{0}").touch()
    while not pathlib.Path("{1}").exists():
        time.sleep(0.01)
    app.add = lambda n: 0

@control(meet_{0})
def test_{0}():
    assert app.add(1)
"""
    for names in ("ab", "ba"):
        write_tests(suite, "import pathlib, time\n" + test.format(*names), f"test_{names[0]}.py")
    result = suite.pytest("--procsafe-controls", *XDIST, "--dist=loadfile", *UNCONFINED)
    assert verdicts(result) == {"test_a": "pass", "test_b": "pass"}


def is_asleep(suite):
    with suppress(psutil.NoSuchProcess):
        return any(each.name() == "sleep" for each in suite.survivors())


@either_way
def test_an_interrupt_stops_the_trial(suite, sandbox):
    write_tests(
        suite,
        """
        import subprocess

        def hang():
            subprocess.run(["sleep", "60"])

        @control(hang)
        def test_it():
            assert app.add(1)
        """,
    )
    command = suite.pytest_command("--procsafe-controls", *sandbox, guard=False)
    with suite.start(command) as run:
        wait_for(lambda: is_asleep(suite))
        run.send_signal(signal.SIGINT)
        result = suite.finish(run)
    assert result.code == 2
    assert "KeyboardInterrupt" in result.output
    assert not is_asleep(suite)
    assert list(suite.path.parent.glob("root/*")) == []


def test_controls_stay_in_their_tests_xdist_group(suite):
    tests = """
    import os

    @pytest.mark.xdist_group("port")
    @control(sabotage.returns("app.add", 0))
    @control(sabotage.returns("app.add", None))
    @pytest.mark.parametrize("n", [1, 2])
    def test(n):
        open(f"on-{os.environ['PYTEST_XDIST_WORKER']}", "w").close()
        assert app.add(n)
    """
    write_tests(suite, tests)
    result = suite.pytest("--procsafe-controls", *XDIST, "--dist=loadgroup", *UNCONFINED)
    assert (result.code, verdicts(result)) == (0, {"test": "pass", "test-2": "pass"})
    assert len([*suite.path.glob("on-*")]) == 1


def test_without_linux_a_control_is_could_not_grade(suite):
    """Windows, as far as Linux can play it: its name, and none of Unix's calls."""
    suite.write(
        "windows.py",
        """
        import asyncio, multiprocessing.connection, os, pdb, psutil, signal, sys, tempfile
        sys.platform = "win32"
        sys.modules.update(dict.fromkeys(["fcntl", "pwd", "resource", "posix"]))
        del os.fork, os.getuid, os.geteuid, os.O_DIRECTORY, os.O_NOFOLLOW, signal.SIGKILL
        """,
    )
    write_tests(suite, '@control(sabotage.returns("app.add", 0))\ndef test(): assert app.add(1)\n')
    options = ["-s", "-p", "no:faulthandler", "--procsafe-controls"]
    command = suite.pytest_command(*options, guard=False)
    result = suite.run([*PYTEST, "-p", "windows", *command[len(PYTEST) :]])
    assert (result.code, result.verdicts["test"]) == (2, "pass")
    assert "only Linux" in controls(result)["test"]["reason"]
