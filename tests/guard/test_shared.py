"""A process that something still holds is shared, and the suite gets its chance to stop it."""

import pytest
from suites import IMPATIENT, ONE_WORKER, PATIENT, PYTEST, XDIST, at_once

from pytest_procsafe import owned_scratch

PORTABLE = ("-o", "procsafe_backend=portable")
PREAMBLE = """
import atexit, functools, multiprocessing, os, subprocess, time, unittest, plant, pytest
from concurrent.futures import ProcessPoolExecutor
"""
# Correct suites. In each, `test_first` happens to be the one that starts the process.
HOLDERS = {
    "a class that tearDownClass closes": """
class TestIt(unittest.TestCase):
    @classmethod
    def tearDownClass(cls): plant.end(cls.client)
    def test_first(self): type(self).client = subprocess.Popen(plant.NAP)
""",
    "a singleton that atexit stops": """
@functools.cache
def server():
    atexit.register(lambda: plant.end(server()))
    return subprocess.Popen(plant.NAP)
def test_first(): server()
""",
    "atexit alone": "def test_first(): atexit.register(plant.end, subprocess.Popen(plant.NAP))",
    "atexit, by its pid": """
def test_first(): atexit.register(os.kill, subprocess.Popen(plant.NAP).pid, 15)
""",
    "a context variable": """
import contextvars
server = contextvars.ContextVar("server")
def test_first(): server.set(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
""",
    "a module, until stdin ends": """
def test_first():
    global cat
    cat = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
""",
    "a wider fixture's local variable": """
@pytest.fixture(scope="session")
def start():
    started = []
    yield lambda: started.append(subprocess.Popen(plant.NAP))
    plant.end(started[0])
def test_first(start): start()
""",
    "a module's executor": """
executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
def test_first(): assert executor.submit(abs, -1).result() == 1
""",
    "a module's pool, from a fork server": """
def test_first():
    global pool
    pool = multiprocessing.get_context("forkserver").Pool(1)
""",
}


@pytest.fixture(scope="module", params=["keeper", "portable"])
def held(new_suite, request):
    suite = new_suite()
    suite.write_cases(HOLDERS, PREAMBLE)
    options = ["-oprocsafe_grace=600", f"-oprocsafe_backend={request.param}"]  # nobody waits
    with owned_scratch() as short:  # for the fork server's socket
        return suite.pytest(*options, env={"TMPDIR": str(short)})


@pytest.mark.parametrize("holder", HOLDERS)
def test_what_the_suite_stops_in_the_end_is_no_leak(held, holder):
    result = held.of_case(holder)
    assert (result.blamed, [*result.verdicts.values()]) == ([], ["pass"])
    (row,) = result.report["shared"]
    assert (row["test"].endswith("::test_first"), row["status"]) == (True, "shared")


def test_a_run_with_shared_processes_passes_in_silence(held):
    assert (held.code, held.blamed, held.report["findings"]) == (0, [], [])
    assert "Shared" not in held.output


@pytest.mark.parametrize("backend", ["keeper", "portable"])
def test_under_xdist_and_verbose_it_is_listed(suite, backend):
    suite.write("test_it.py", PREAMBLE + HOLDERS["a singleton that atexit stops"])
    result = suite.pytest(*PATIENT, "-v", *ONE_WORKER, "-o", f"procsafe_backend={backend}")
    assert (result.code, len(result.report["shared"])) == (0, 1)
    assert "suite to stop:\n  test_it.py::test_first: 1 process, sleep 300\n" in result.output


def test_an_exit_handler_that_is_older_than_the_guard_has_its_turn(suite):
    suite.write(
        "early.py",
        "import atexit, plant\nservers = []\natexit.register(lambda: plant.end(servers[0]))",
    )
    suite.write(
        "test_it.py",
        f"{PREAMBLE}import early\ndef test_it(): early.servers.append(subprocess.Popen(plant.NAP))",
    )
    result = suite.run([*PYTEST, "-pearly", "-pprocsafe", "-oprocsafe_backend=portable"])
    assert (result.code, "LEAK" in result.output) == (0, False)


def test_strict_fails_it_at_once(suite):
    suite.write("test_it.py", PREAMBLE + HOLDERS["atexit alone"])
    result = suite.pytest(*IMPATIENT, "-o", "procsafe_leaks=strict")
    assert (result.verdicts, result.report["shared"]) == ({"test_first": "fail"}, [])


def test_warn_leaves_it_to_its_exit_handler(suite):
    suite.write(
        "test_it.py",
        """
        import atexit, subprocess
        def test_it():
            cat = subprocess.Popen(["cat"], stdin=-1, stdout=-1, text=True)
            atexit.register(lambda: print(cat.communicate("its last words")[0]))
        """,
    )
    assert suite.pytest("--procsafe-leaks=warn").output.endswith("its last words\n")


FORGETTERS = {
    "a local variable": "def test_it(): process = subprocess.Popen(plant.NAP)",
    "the traceback": "@pytest.mark.xfail\ndef test_it(): p = subprocess.Popen(plant.NAP); 1 / 0",
    "the test's instance": "class TestIt:\n"
    " def test_it(self): self.process = subprocess.Popen(plant.NAP)",
    "its own fixture": "@pytest.fixture\ndef own(): return []\n"
    "def test_it(own): own.append(subprocess.Popen(plant.NAP))",
    "a thread": "import threading\n"
    "def test_it(): threading.Thread(target=subprocess.Popen(plant.NAP).wait).start()",
    "multiprocessing's lists": "def test_it():\n"
    " multiprocessing.get_context('fork').Pool(1).apply_async(time.sleep, [300])",
    "an event loop": "import asyncio\nloop = asyncio.new_event_loop()\n"
    "def test_it(): loop.run_until_complete(asyncio.create_subprocess_exec(*plant.NAP))",
    "a handler that was taken back": "def test_it():\n"
    " atexit.register(plant.end, subprocess.Popen(plant.NAP)); atexit.unregister(plant.end)",
    "a module, but it is an orphan": "def test_it():\n global shell\n"
    " shell = subprocess.Popen('sleep 300 &', shell=True); shell.wait()",
}


@pytest.fixture(scope="module")
def forgotten(new_suite):
    suite = new_suite()
    suite.write_cases(FORGETTERS, PREAMBLE)
    return suite.pytest(*IMPATIENT)


@pytest.mark.parametrize("holder", FORGETTERS)
def test_these_holders_do_not_count(forgotten, holder):
    result = forgotten.of_case(holder)
    assert (result.blamed, [*result.verdicts.values()]) == (["test_it"], ["fail"])


NEVER_STOPPED = """
import subprocess
SERVER = ["sh", "-c", "read job; eval $job; echo; exec sleep 300"]
def test_first():
    global shell
    shell = subprocess.Popen(SERVER, stdin=-1, stdout=-1, bufsize=0)

def test_innocent(): pass

def test_starts_a_daemon_through_it():
    shell.stdin.write(b"(setsid sleep 301 >&- &)\\n")
    shell.stdout.readline()

def test_last(): pass
"""


JOINED_AT_EXIT = """
worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[300])
def test_it(): worker.start()
"""
BUSY = """
executor = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
def test_it(): executor.submit(time.sleep, 300)
"""
# The code and the options of runs that give a shared process its 5 s.
OUTLIVED = {
    "never stopped, keeper": (NEVER_STOPPED, ()),
    "never stopped, xdist": (NEVER_STOPPED, ONE_WORKER),
    "never stopped, portable": (NEVER_STOPPED, PORTABLE),
    "a worker without a keeper": (
        f"{PREAMBLE}def test_it(): global p; p = subprocess.Popen(plant.NAP)",
        (*PORTABLE, *ONE_WORKER),
    ),
    "joined at exit, keeper": (PREAMBLE + JOINED_AT_EXIT, ()),
    "joined at exit, portable": (PREAMBLE + JOINED_AT_EXIT, PORTABLE),
    "a busy executor": (PREAMBLE + BUSY, (*PORTABLE, "-oprocsafe_exit_timeout=1")),
}


@pytest.fixture(scope="module")
def outlived(new_suite):
    def run(name):
        code, options = OUTLIVED[name]
        suite = new_suite()
        suite.write("test_it.py", code)
        return suite.pytest(*IMPATIENT, *options)

    return at_once(run, OUTLIVED)


@pytest.mark.parametrize("way", ["keeper", "xdist", "portable"])
def test_one_that_outlives_the_run_is_a_leak_and_so_is_its_daemon(outlived, way):
    result = outlived[f"never stopped, {way}"].result()
    assert (result.code, result.report["verdict"], result.report["shared"]) == (1, "fail", [])
    leaks = {leak["command"]: leak for leak in result.report["leaks"]}
    assert {command: leak["test"] for command, leak in leaks.items()} == {
        "sleep 300": "test_it.py::test_first",
        "sleep 301": "test_it.py::test_starts_a_daemon_through_it",
    }
    assert leaks["sleep 300"]["started_at"] == "test_it.py:5"
    assert leaks["sleep 301"]["started_at"] is None
    assert "1 process that test_it.py::test_first started outlived the whole run" in result.output
    assert result.junit_results("LEAK in test_first") == ["failure"]


def test_a_worker_without_a_keeper_leaves_it_to_the_controller(outlived):
    result = outlived["a worker without a keeper"].result()
    assert (result.code, result.blamed) == (1, ["test_it"])


@pytest.mark.parametrize("backend", ["keeper", "portable"])
def test_one_that_python_would_wait_for_at_exit_is_a_leak(outlived, backend):
    result = outlived[f"joined at exit, {backend}"].result()
    assert (result.code, result.blamed) == (1, ["test_it"])
    assert "1 process that test_it.py::test_it started kept Python from exiting" in result.output


def test_a_busy_executor_does_not_hang_a_run_without_a_keeper(outlived):
    result = outlived["a busy executor"].result()
    assert (result.code, result.blamed) == (1, ["test_it"])


def test_a_daemon_that_escapes_from_a_known_leak_is_not_excused(suite, worker):
    suite.write("test_it.py", NEVER_STOPPED)
    known = ["-o", "procsafe_leaks=strict", "-o", "procsafe_known_leaks=test_it.py::test_first"]
    result = suite.pytest(*IMPATIENT, *known, *worker)
    statuses = dict(
        zip(result.blamed, (leak["status"] for leak in result.report["leaks"]), strict=True)
    )
    assert statuses == {"test_first": "known", "test_starts_a_daemon_through_it": "fail"}
    assert result.code == 1


def test_a_workers_leak_is_left_until_every_worker_has_ended(suite):
    suite.write(
        "conftest.py",
        """
        import os, pathlib
        def pytest_unconfigure():
            if os.environ.get("PYTEST_XDIST_WORKER") == "gw0":
                pathlib.Path("gw0 has ended").touch()
        """,
    )
    suite.write(
        "test_it.py",
        """
        import pathlib, time, plant, pytest

        @pytest.fixture(scope="session")
        def server(worker_id):
            if worker_id == "gw0":
                pathlib.Path("pid").write_text(str(plant.daemon()))

        def test_it(server, worker_id):
            while worker_id == "gw1" and not pathlib.Path("gw0 has ended").exists():
                time.sleep(0.01)
            time.sleep(0.2)
            assert plant.exists(int(pathlib.Path("pid").read_text()))
        """,
    )
    result = suite.pytest(*IMPATIENT, "--procsafe-leaks=warn", *XDIST, "--dist=each")
    assert (result.code, result.verdicts, result.blamed) == (0, {"test_it": "pass"}, ["server"])


def test_stopping_a_leaked_pool_spares_the_worker_that_was_handed_over(suite):
    suite.write(
        "test_it.py",
        """
        import multiprocessing, plant
        from pytest_procsafe import hand_over

        def test_leaks():
            plant.kept.append(multiprocessing.get_context("fork").Pool(2))
            plant.kept.extend(multiprocessing.active_children())
            hand_over(plant.kept[1])

        def test_later():
            assert multiprocessing.active_children() == [plant.kept[1]]
        """,
    )
    result = suite.pytest(*IMPATIENT, "-o", "procsafe_stop=test")
    assert (result.verdicts["test_later"], result.blamed) == ("pass", ["test_leaks"])
