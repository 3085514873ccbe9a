"""A run that has passed, but whose interpreter never exits."""

import pytest
from suites import ONE_WORKER, at_once

PREAMBLE = """
import atexit, multiprocessing, subprocess, threading, time
from concurrent.futures import ThreadPoolExecutor
def test_it():
    global kept
    """
STARTED = ", which test_it.py::test_it started, is"
CAUSES = {
    "a thread": (
        "threading.Thread(target=lambda: time.sleep(300), name='poller').start()",
        f"The thread poller{STARTED} sleeping. test_it.py:5 in <lambda>",
    ),
    "an executor": (
        "ThreadPoolExecutor().submit(lambda: threading.Event().wait())",
        f"The thread ThreadPoolExecutor-0_0{STARTED} waiting for a lock or a thread. test_it.py:5",
    ),
    "a queue": (
        "kept = multiprocessing.Queue(); kept.put(bytes(10**6))",
        f"The thread QueueFeederThread{STARTED} writing to a full pipe whose other end only its",
    ),
    "an exit handler": (
        "atexit.register(subprocess.Popen(['sleep', '300']).wait)",
        "Python's exit is waiting for `sleep 300`",
    ),
}


SOON = ("-o", "procsafe_exit_timeout=1")
# The test's code, and the options.
RUNS = {
    **{cause: (code, SOON) for cause, (code, _) in CAUSES.items()},
    "a thread, xdist": (CAUSES["a thread"][0], (*SOON, *ONE_WORKER)),
    "an exit handler, xdist": (CAUSES["an exit handler"][0], (*SOON, *ONE_WORKER)),
    "a handler and a daemon thread": (
        "threading.Thread(target=time.sleep, args=[300], name='idle', daemon=True).start(); "
        "atexit.register(threading.Event().wait)",
        SOON,
    ),
    "a slow handler in C": (
        "import ctypes; atexit.register(lambda: print('left', ctypes.CDLL(None).sleep(4)))",
        (),
    ),
    "a slow handler, xdist": ("atexit.register(time.sleep, 15)", ONE_WORKER),
}


@pytest.fixture(scope="module")
def runs(new_suite):
    def run(name):
        code, options = RUNS[name]
        suite = new_suite()
        suite.write("test_it.py", PREAMBLE + code)
        return suite.pytest(*options)

    return at_once(run, RUNS)


@pytest.mark.parametrize("name", [*CAUSES, "a thread, xdist", "an exit handler, xdist"])
def test_it_is_ended_and_fails_with_the_cause(runs, name):
    result, cause = runs[name].result(), name.removesuffix(", xdist")
    assert (result.code, result.verdicts) == (1, {"test_it": "pass"})
    assert result.reasons("fail")[0].startswith("Python had not exited 1 s after pytest")
    assert CAUSES[cause][1] in " ".join(result.output.split())
    assert result.blamed == ["test_it"] * (cause == "an exit handler")


def test_a_daemon_thread_is_not_blamed_for_a_handler(runs):
    output = runs["a handler and a daemon thread"].result().output
    assert ("Python's exit is waiting" in output, "idle" in output) == (True, False)


def test_a_slow_handler_in_c_is_not_interrupted(runs):
    assert runs["a slow handler in C"].result().output.endswith("left 0\n")


def test_a_slow_handler_that_xdist_ends_is_no_failure(runs):
    assert runs["a slow handler, xdist"].result().code == 0


def test_a_thread_is_named_early_and_may_still_finish(suite):
    suite.write("test_it.py", PREAMBLE + "threading.Thread(target=input, name='asks').start()")
    with suite.start(suite.pytest_command("-s"), stdin=-1) as process:
        next(line for line in process.stdout if line.startswith(b"The thread asks"))
        process.stdin.write(b"\n")
        assert suite.finish(process).code == 0
