"""A run that has passed, but whose interpreter never exits."""

import pytest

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


@pytest.mark.parametrize("cause", CAUSES)
def test_it_is_ended_and_fails_with_the_cause(suite, cause, workers):
    code, sentence = CAUSES[cause]
    suite.write("test_it.py", PREAMBLE + code)
    result = suite.pytest("-o", "procsafe_exit_timeout=1", *workers)
    assert (result.code, result.verdicts) == (1, {"test_it": "pass"})
    assert result.reasons("fail")[0].startswith("Python had not exited 1 s after pytest")
    assert sentence in " ".join(result.output.split())
    assert result.blamed == ["test_it"] * (cause == "an exit handler")


def test_a_daemon_thread_is_not_blamed_for_a_handler(suite):
    code = "threading.Thread(target=time.sleep, args=[300], name='idle', daemon=True).start()"
    suite.write("test_it.py", f"{PREAMBLE}{code}; atexit.register(threading.Event().wait)")
    output = suite.pytest("-o", "procsafe_exit_timeout=1").output
    assert ("Python's exit is waiting" in output, "idle" in output) == (True, False)


def test_a_slow_handler_in_c_is_not_interrupted(suite):
    code = "import ctypes; atexit.register(lambda: print('left', ctypes.CDLL(None).sleep(4)))"
    suite.write("test_it.py", PREAMBLE + code)
    assert suite.pytest().output.endswith("left 0\n")


def test_a_slow_handler_that_xdist_ends_is_no_failure(suite):
    suite.write("test_it.py", PREAMBLE + "atexit.register(time.sleep, 15)")
    assert suite.pytest("-pxdist", "-n1").code == 0


def test_a_thread_is_named_early_and_may_still_finish(suite):
    suite.write("test_it.py", PREAMBLE + "threading.Thread(target=input, name='asks').start()")
    with suite.start(suite.pytest_command("-s"), stdin=-1) as process:
        next(line for line in process.stdout if line.startswith(b"The thread asks"))
        process.stdin.write(b"\n")
        assert suite.finish(process).code == 0
