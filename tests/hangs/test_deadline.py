"""A run that hangs is ended from outside, and the hang is explained."""

import re
import sys
import time

import pytest
from suites import IMPATIENT, ONE_WORKER, PROCSAFE, XDIST, at_once
from terminals import on_terminal

ORPHAN = "a pipe that `sleep 300` (pid N, an orphan) holds open."
SENTENCES = {
    "test_orphan": f"TEST is reading from {ORPHAN}",
    "test_orphan_behind_poll": f"but it has the reading end of {ORPHAN}",
    "test_full_pipe": "TEST is waiting for `yes` (pid N) to exit. "
    "`yes` (pid N) is writing to a full pipe, which TEST holds open without reading it.",
    "test_stdin": "`cat` (pid N) is waiting for input or the end of its stdin, "
    "a pipe that TEST holds open.",
    "test_terminal": "`cat` (pid N) is waiting for input from a terminal.",
    "test_stopped": "`sleep 300` (pid N) is stopped",
    "test_file_lock": "/lock that `sleep 300` (pid N) holds.",
    "test_in_a_thread": f"One of its threads is reading from {ORPHAN}",
    "test_in_c": "TEST is running, not waiting. hangs.py:L in test_in_c: sum(range(10**15))",
    "test_teardown": "The teardown of TEST is waiting for `sh -c sleep 300; : --token=***` "
    "(pid N) to exit. hangs.py:L in server: child.wait()",
}


def plain(text, test):
    text = re.sub(r"pid \d+", "pid N", " ".join(text.split()))
    return re.sub(r"\.py:\d+", ".py:L", text.replace(f"hangs.py::{test}", "TEST"))


def run_to_the_deadline(suite, test, *options, first="hangs.py::test_passes_first"):
    suite.use("hangs.py", "clock.py")
    return suite.pytest("-pclock", "--procsafe-timeout=1", first, f"hangs.py::{test}", *options)


WAYS = {"serial": (), "xdist": ONE_WORKER}
# What a worker's keeper does differently: it adopts orphans, sees execnet's thread and gets stacks.
HANGS = [(test, "serial") for test in SENTENCES]
HANGS += [(test, "xdist") for test in ("test_orphan", "test_in_a_thread", "test_teardown")]


@pytest.fixture(scope="module")
def hung(new_suite):
    return at_once(lambda hang: run_to_the_deadline(new_suite(), hang[0], *WAYS[hang[1]]), HANGS)


@pytest.mark.parametrize(("test", "way"), HANGS)
def test_the_hang_is_explained(hung, test, way):
    result = hung[test, way].result()
    assert (result.code, result.report["verdict"]) == (2, "could-not-grade")
    assert result.verdicts == {"test_passes_first": "pass", test: "could-not-grade"}
    assert (result.junit_results("test_passes_first"), result.junit_results(test)) == (
        [],
        ["error"],
    )
    in_json = " ".join(result.reasons("could-not-grade"))
    assert SENTENCES[test] in plain(result.output, test)
    assert SENTENCES[test] in plain(in_json, test)
    assert "CANARY" not in result.output + in_json


def test_many_processes_stay_readable(suite):
    explanation = run_to_the_deadline(suite, "test_crowd").report["findings"][0]["reason"]
    assert "So are 299 more like it." in plain(explanation, "test_crowd")
    assert len(explanation.splitlines()) < 40


def test_earlier_failures_are_listed_and_idle_workers_are_not(suite):
    suite.write("test_it.py", "def test_fails(): assert False")
    suite.write(
        "conftest.py",
        """
        import os, pytest, time

        @pytest.hookimpl(wrapper=True)
        def pytest_cmdline_main():
            code = yield
            open("one is idle", "w").close()
            return code

        def pytest_runtest_setup(item):
            while item.name == "test_stdin" and not os.path.exists("one is idle"):
                time.sleep(0.01)
        """,
    )
    result = run_to_the_deadline(suite, "test_stdin", *XDIST, "--dist=loadfile", first="test_it.py")
    assert "These tests had failed:\n  test_it.py::test_fails\n" in result.output
    assert result.output.count("timed out") == 2  # the run, and the one worker
    assert "run_worker" not in result.output


def test_where_the_system_call_is_hidden_we_say_what_we_know(suite):
    suite.write(
        "no_tracing.py",
        """
        from pytest_procsafe._hangs import waits
        read = waits.read_bytes
        waits.read_bytes = lambda path: b"" if path.endswith("/syscall") else read(path)
        """,
    )
    output = plain(
        run_to_the_deadline(suite, "test_stdin", "-p", "no_tracing").output, "test_stdin"
    )
    assert f"TEST is waiting for a child. {SENTENCES['test_stdin']}" in output


@pytest.mark.parametrize(
    ("method", "way", "verdict"),
    [
        ("signal", "serial", "fail"),
        ("thread", "serial", "could-not-grade"),
        ("thread", "xdist", "fail"),
    ],
)
def test_when_pytest_timeout_fires(suite, method, way, verdict):
    suite.use("hangs.py")
    options = ["-ptimeout", "--timeout=1", f"--timeout-method={method}", *IMPATIENT, *WAYS[way]]
    result = suite.pytest("hangs.py::test_orphan", *options)
    assert SENTENCES["test_orphan"] in plain(result.output, "test_orphan")
    assert result.verdicts == {"test_orphan": verdict}


def test_when_procsafe_run_times_out(suite):
    program = "import subprocess; subprocess.Popen(['yes'], stdout=subprocess.PIPE).wait()"
    result = suite.run([*PROCSAFE, "run", "--timeout=1.5", sys.executable, "-ISc", program])
    assert (result.code, "the command timed out after 1.5 s" in result.output) == (2, True)
    assert "`yes` (pid N) is writing to a full pipe, which `" in plain(result.output, "")


PROMPTS = ["breakpoint()", "pdb.Pdb().set_trace()"]


@pytest.fixture(scope="module")
def debugged(new_suite):
    def stay_at_the_prompt(call):
        suite = new_suite()
        suite.write("test_it.py", f"import pdb\ndef test_it(): {call}")
        with on_terminal(suite, suite.pytest_command("-s", "--procsafe-timeout=4")) as terminal:
            terminal.expect("(Pdb) ")
            time.sleep(4.2)
            terminal.type("c\n")
            terminal.expect("1 passed")
            return terminal.process.wait(60)

    return at_once(stay_at_the_prompt, PROMPTS)


@pytest.mark.parametrize("call", PROMPTS)
def test_time_at_a_debuggers_prompt_does_not_count(debugged, call):
    assert debugged[call].result() == 0


def test_a_deadline_that_nobody_can_keep_is_no_pass(suite):
    suite.write("test_it.py", "def test_it(): pass")
    result = suite.pytest("--procsafe-timeout=60", "-o", "procsafe_backend=portable")
    assert result.reasons("could-not-grade")[0].startswith("--procsafe-timeout needs a keeper")
    assert "--procsafe-timeout must be more than 0" in suite.pytest("--procsafe-timeout=0").output


TIMEOUTS = {
    "run": "procs.run(STUCK, timeout=1).assert_passed()",
    "wait": "procs.spawn(STUCK).wait(timeout=1)",
    "readiness": "procs.spawn(STUCK, ready_port=0, timeout=1)",
    "assert_output": "procs.spawn(STUCK).assert_output('never', within=1)",
    "assert_stops": "procs.spawn(STUCK).assert_stops(signal.SIGWINCH, within=1)",
}


@pytest.fixture(scope="module")
def timed_out(new_suite):
    suite = new_suite()
    preamble = "import signal\nSTUCK = ['sh', '-c', 'yes | sleep 300']\ndef test_it(procs): "
    suite.write_cases(TIMEOUTS, preamble)
    return suite.pytest(guard=False)


@pytest.mark.parametrize("call", TIMEOUTS)
def test_when_procs_times_out(timed_out, call):
    (test,) = timed_out.of_case(call).report["tests"]
    sentence = "`yes` (pid N) is writing to a full pipe, which `sleep 300` (pid N) holds open"
    assert sentence in plain(test["reason"], "")
