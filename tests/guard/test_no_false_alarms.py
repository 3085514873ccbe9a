"""Watching changes nothing."""

import os
import sys
from pathlib import Path

import pytest
from suites import IMPATIENT, PATIENT, wait_for


def test_a_correct_suite_passes_in_silence_even_with_warnings_as_errors(suite, worker, scratch):
    suite.use("test_correct.py")
    arguments = [*PATIENT, "-Werror", *worker]
    result = suite.pytest(*arguments, env={"PYTHONDEVMODE": "1", "TMPDIR": str(scratch)})
    assert (result.code, result.blamed) == (0, [])
    assert "35 passed in" in result.output
    assert "Warning" not in result.output
    zombies = [each for each in result.report["zombies"] if "zombie" in each["test"]]
    assert [(each["command"], each["test"]) for each in zombies] == [
        ("sh", "test_correct.py::test_leaves_a_zombie")
    ]


def test_the_resource_tracker_finishes_its_own_clean_up(suite):
    suite.write(
        "test_it.py",
        """
        from multiprocessing.shared_memory import SharedMemory
        from pathlib import Path

        def test_it():
            Path("name").write_text(SharedMemory(create=True, size=1).name)
        """,
    )
    result = suite.pytest(*IMPATIENT)
    assert (result.code, result.blamed) == (0, [])
    assert not Path("/dev/shm", (suite.path / "name").read_text()).exists()


PATCHES = {
    "mocks": """
        from unittest import mock
        names = "os.kill os.open os.read os.listdir os.pidfd_open builtins.open time.sleep"
        names += " time.monotonic psutil.Process psutil.process_iter select.poll"
        patches = [mock.patch(each, create=True, side_effect=OSError) for each in names.split()]
        """,
    "pyfakefs": "patches = []",
    "freezegun": "import freezegun; patches = [freezegun.freeze_time('2001-01-01')]",
}


@pytest.mark.parametrize("patches", PATCHES)
@pytest.mark.parametrize("backend", ["keeper", "portable"])
def test_patches_that_are_still_active_change_no_verdict(suite, patches, backend):
    suite.write("patches.py", PATCHES[patches])
    suite.write(
        "test_it.py",
        """
        import contextlib, plant, pytest
        from os import environ
        from posix import posix_spawnp
        from patches import patches
        from pytest_procsafe import require

        @pytest.fixture(scope="module", autouse=True)
        def patched(request):
            if not patches:
                request.getfixturevalue("fs_module")
            with contextlib.ExitStack() as stack:
                for patch in patches:
                    stack.enter_context(patch)
                yield

        def test_leaks():
            posix_spawnp("sleep", plant.NAP, environ)

        def test_ungraded():
            require(False, "no server")

        def test_clean():
            pass
        """,
    )
    options = ["-o", "procsafe_stop=test", "-o", f"procsafe_backend={backend}", "--tb=no", "-s"]
    result = suite.pytest(*IMPATIENT, *options, "-p", "pyfakefs.pytest_plugin")
    assert result.verdicts == {
        "test_leaks": "fail",
        "test_ungraded": "could-not-grade",
        "test_clean": "pass",
    }
    assert [leak["command"] for leak in result.report["leaks"]] == ["sleep 300"]


def test_identity_does_not_depend_on_the_wall_clock():
    from freezegun import freeze_time

    from pytest_procsafe._system import table

    ticks_since_boot = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    with freeze_time("2001-01-01"):
        assert table.read(os.getpid()).identity == (os.getpid(), ticks_since_boot)


@pytest.mark.parametrize("backend", ["keeper", "portable"])
def test_two_runs_at_once_stop_only_their_own(suite, backend):
    suite.write(
        "test_it.py",
        """
        import sys, plant
        from pathlib import Path

        def test_patient():
            daemon = plant.daemon()
            Path("started").touch()
            sys.stdin.read()
            assert plant.exists(daemon)
            plant.os.kill(daemon, 9)

        def test_leaky():
            plant.daemon()
        """,
    )
    chosen = ["-o", f"procsafe_backend={backend}"]
    patient = suite.pytest_command(*PATIENT, *chosen, "-sk", "patient")
    with suite.start(patient, stdin=-1) as first:
        suite.wait_for_file("started")
        assert suite.pytest(*IMPATIENT, *chosen, "-k", "leaky").blamed == ["test_leaky"]
        assert suite.finish(first).code == 0


@pytest.mark.parametrize("backend", ["keeper", "portable"])
def test_the_callers_earlier_children_in_our_group_are_left_alone(suite, backend):
    suite.write("test_it.py", "import plant\ndef test_it(): plant.child()")
    script = 'sleep 301 >/dev/null 2>&1 & exec "$@"'
    command = suite.pytest_command(*IMPATIENT, "-o", f"procsafe_backend={backend}")
    with suite.start(["sh", "-c", script, "sh", *command]) as process:
        result = suite.finish(process)
    left = suite.survivors()
    commands = [each.cmdline() for each in left]
    for each in left:
        each.kill()
    wait_for(lambda: not suite.survivors())
    assert commands == [["sleep", "301"]]
    assert (result.blamed, result.report["backend"]) == (["test_it"], backend)


def test_an_ignored_sigchld_is_inherited_by_the_tests_but_loses_no_exit_status(suite):
    suite.write(
        "test_it.py",
        """
        import signal
        def test_inherited(): assert signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN
        def test_mask(): assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == set()
        def test_fails(): assert False
        """,
    )
    ignore = "import os, signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN)\n"
    ignore += "os.execv(sys.argv[1], sys.argv[1:])"
    result = suite.run([sys.executable, "-c", ignore, *suite.pytest_command()])
    assert result.code == 1
    assert result.verdicts == {"test_inherited": "pass", "test_mask": "pass", "test_fails": "fail"}


UNDISTURBED = {
    "we keep no handle alive": """
class Forker:  # pexpect, for one, ends its child in `__del__`
    def __init__(self): os.waitpid(os.fork() or os._exit(0), 0)

def test_it(request):
    gc.disable()
    request.addfinalizer(gc.enable)
    child = subprocess.Popen(["true"])
    child.wait()
    handles = [weakref.ref(child), weakref.ref(Forker())]
    del child
    assert [handle() for handle in handles] == [None, None]
""",
    "a variable that is deleted after a fork is gone": """
def test_it():
    thing = set()
    reference = weakref.ref(thing)
    os.waitpid(os.fork() or os._exit(0), 0)
    del thing
    assert reference() is None
""",
    "atexit's register is no method": """
class Holder:
    register = atexit.register

def test_it(): assert Holder().register(int) is int
""",
    "there is no parent death signal": """
def test_it():
    number = ctypes.c_int(-1)
    ctypes.CDLL(None).prctl(2, ctypes.byref(number))
    assert number.value == 0
""",
}


@pytest.fixture(scope="module")
def watched(new_suite):
    suite = new_suite()
    suite.write_cases(UNDISTURBED, "import atexit, ctypes, gc, os, subprocess, weakref\n")
    return suite.pytest()


@pytest.mark.parametrize("case", UNDISTURBED)
def test_watching_changes_nothing(watched, case):
    assert watched.of_case(case).verdicts == {"test_it": "pass"}
