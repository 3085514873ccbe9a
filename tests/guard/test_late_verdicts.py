"""Without a keeper, a verdict may come only as the interpreter exits."""

import sys

import pytest
from suites import IMPATIENT, PYTEST

ORPHAN_AND_A_HANDLER = """
import atexit, plant
plant.daemon(keep_environment=True)
atexit.register(lambda: None)
def test_it(): pass
"""


def test_the_program_that_called_pytest_main_fails_and_loses_no_write(suite):
    suite.write("test_it.py", ORPHAN_AND_A_HANDLER)
    suite.write(
        "program.py",
        """
        import sys, pytest
        unclosed = open("written", "w")
        unclosed.write(f"returned {int(pytest.main(sys.argv[1:]))}")
        """,
    )
    result = suite.run([sys.executable, "program.py", "-p", "procsafe", *IMPATIENT])
    assert (result.code, "1 process outlived the run" in result.output) == (1, True)
    assert (suite.path / "written").read_text() == "returned 0"
    assert suite.survivors() == []


def test_a_run_inside_a_test_does_not_decide_the_outer_runs_exit_code(suite):
    suite.write("inner.py", ORPHAN_AND_A_HANDLER)
    suite.write(
        "test_outer.py",
        f"import pytest\ndef test_it(): pytest.main(['-pprocsafe', 'inner.py', *{IMPATIENT}])",
    )
    result = suite.run([sys.executable, "-m", "pytest"])
    assert (result.code, "1 process outlived the run" in result.output) == (0, True)
    assert suite.survivors() == []


HELD_BY_A_FINALIZER = """
import subprocess

class Service:
    def __init__(self):
        self.workers = [subprocess.Popen(["sleep", "300"])]

    def __del__(self):
        print("finalized")
        BODY

def test_it():
    global service
    service = Service()
"""


@pytest.mark.parametrize(
    ("body", "code"), [("self.workers[0].kill()", 0), ("self.workers[0].wait()", 1)]
)
def test_a_finalizer_has_its_one_chance_to_stop_a_shared_process(suite, body, code):
    suite.write("test_it.py", HELD_BY_A_FINALIZER.replace("BODY", body))
    arguments = suite.pytest_command()[len(PYTEST) :]
    result = suite.run([sys.executable, "-c", "import pytest; exit(pytest.main())", *arguments])
    assert (result.code, result.blamed) == (code, ["test_it"] * code)
    assert result.output.count("finalized\n") == 1


def test_a_finalizer_that_a_daemon_thread_keeps_from_running_excuses_nothing(suite):
    watched = "threading.Thread(target=lambda it: time.sleep(300), args=[service], daemon=True)"
    source = HELD_BY_A_FINALIZER.replace("BODY", "self.workers[0].kill()")
    suite.write("test_it.py", f"import threading, time{source}    {watched}.start()")
    result = suite.pytest("-o", "procsafe_backend=portable")
    assert (result.code, result.blamed, "finalized" in result.output) == (1, ["test_it"], False)


@pytest.mark.parametrize("backend", ["keeper", "portable"])
def test_what_only_an_exit_handler_holds_is_finalized_while_modules_still_work(suite, backend):
    test = """
    import atexit, json

    class Resource:
        def close(self): pass
        def __del__(self): print(json.dumps("finalized"))

    def test_it():
        atexit.register(Resource().close)
    """
    suite.write("test_it.py", test)
    assert suite.pytest("-o", f"procsafe_backend={backend}").output.endswith('"finalized"\n')
