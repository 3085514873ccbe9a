"""However the run ends, the caller sees what bare pytest would show, and nothing survives."""

import os
import shlex
import signal

import pytest
from suites import IMPATIENT, ONE_WORKER, as_pid_1, wait_for

DEATHS = {
    "os._exit(0)": 2,
    "os._exit(7)": 7,
    "ctypes.string_at(0)": -signal.SIGSEGV,
    "time.sleep(300)": 1,  # pytest-timeout's thread calls os._exit(1)
}
TIMEOUT = ("-p", "timeout", "--timeout-method=thread")


def write_dying_test(suite, death):
    suite.write(
        "test_it.py",
        f"""
        import ctypes, os, resource, time, plant, pytest

        @pytest.fixture
        def started():
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            plant.daemon()
            if os.fork() == 0:  # it holds xdist's channel
                time.sleep(300)

        @pytest.mark.timeout({0.1 if "sleep" in death else 0}, func_only=True)
        def test_dies(started):
            {death}
        """,
    )


@pytest.mark.parametrize("death", DEATHS)
def test_a_death_in_mid_test(suite, death):
    write_dying_test(suite, death)
    suite.report_path.write_text('{"verdict": "pass"}')
    result = suite.pytest(*TIMEOUT)
    assert (result.code, result.report["verdict"]) == (DEATHS[death], "could-not-grade")
    assert "while running test_it.py::test_dies" in result.output
    assert result.blamed == ["test_dies"] * 2


def test_a_workers_death(suite):
    write_dying_test(suite, "os._exit(0)")
    result = suite.pytest(*TIMEOUT, *ONE_WORKER)
    assert result.code == 1
    assert "worker exited with status 0 while running test_it.py::test_dies" in result.output
    assert result.blamed == ["test_dies"] * 2


def test_a_segfault_as_pid_1(suite):
    write_dying_test(suite, "ctypes.string_at(0)")
    assert suite.run([*as_pid_1(), *suite.pytest_command(*TIMEOUT)]).code == 128 + signal.SIGSEGV


@pytest.mark.parametrize(
    ("conftest", "code"),
    [
        ("import os; os._exit(0)", 2),
        ("import atexit, os; atexit.register(os.kill, os.getpid(), 9)", -signal.SIGKILL),
    ],
    ids=["before the session", "after it"],
)
def test_a_death_outside_the_tests_is_no_pass(suite, conftest, code):
    suite.write("conftest.py", conftest)
    suite.write("test_it.py", "def test_it(): pass")
    result = suite.pytest()
    assert (result.code, result.report["verdict"]) == (code, "could-not-grade")


CODES = {"SIGINT": 2, "SIGTERM": -15, "SIGKILL": -9}


@pytest.mark.parametrize(
    ("way", "send", "name"),
    [
        *(("serial", send, name) for send in (os.kill, os.killpg) for name in CODES),
        # Not INT to the pid: xdist gives its workers ten seconds to notice.
        ("xdist", os.kill, "SIGTERM"),
        ("xdist", os.kill, "SIGKILL"),
        ("xdist", os.killpg, "SIGINT"),
    ],
)
def test_a_signal(suite, way, send, name):
    suite.write(
        "test_it.py",
        """
        import plant

        def test_hangs():
            plant.daemon()
            plant.python("signal.signal(15, signal.SIG_IGN); os.setsid()")
            plant.hang()
        """,
    )
    with suite.start(suite.pytest_command(*(ONE_WORKER if way == "xdist" else ()))) as process:
        suite.wait_for_file("started")
        send(process.pid, signal.Signals[name])
        result = suite.finish(process)
    assert (result.code, result.report["verdict"]) == (CODES[name], "could-not-grade")
    assert "2 processes still ran when test_it.py::test_hangs was cut short" in result.output
    assert ("KeyboardInterrupt" in result.output) == (name == "SIGINT")
    wait_for(lambda: not suite.survivors())  # after KILL, the keeper is the last to go


def test_a_second_interrupt_during_clean_up(suite):
    suite.write(
        "test_it.py",
        """
        import plant

        def test_hangs():
            plant.python("signal.signal(15, lambda *_: os.kill(os.getppid(), signal.SIGINT))")
            plant.hang()
        """,
    )
    with suite.start(suite.pytest_command()) as process:
        suite.wait_for_file("started")
        process.send_signal(signal.SIGINT)
        result = suite.finish(process)
    assert result.code in (2, -signal.SIGINT)
    assert result.report["verdict"] == "could-not-grade"


def test_pytest_is_not_spared_while_it_starts_a_helper_that_is(suite):
    suite.write(
        "test_it.py",
        """
        import os, sys, time

        def at_the_helpers_start(event, arguments):
            if event == "subprocess.Popen" and "procsafe" in arguments[1]:
                os.kill(os.getppid(), 9)  # the keeper
                time.sleep(30)
                open("went on", "w").close()

        sys.addaudithook(at_the_helpers_start)

        def test_it(procs): pass
        """,
    )
    assert suite.pytest().reasons("could-not-grade")[0] == "the keeper was killed"
    assert not (suite.path / "went on").exists()


def test_a_signal_that_the_front_sees_only_after_the_keeper_has_gone(suite):
    suite.write("test_it.py", "import plant\ndef test_hangs(): plant.hang()")
    with suite.start(suite.pytest_command()) as process:
        suite.wait_for_file("started")
        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED)
        os.killpg(process.pid, signal.SIGTERM)
        wait_for(lambda: len(suite.survivors()) == 2)  # the front and its witness
        process.send_signal(signal.SIGCONT)
        assert suite.finish(process).code == -signal.SIGTERM


@pytest.mark.parametrize("forker", ["front", "keeper"])
def test_a_signal_to_the_group_just_before_the_tests_process_exists(suite, forker):
    suite.write(
        "early.py",
        f"""
        import os, signal, psutil
        front = psutil.Process()

        def before_a_fork():
            has_its_witness = bool(front.children())
            if has_its_witness and (os.getpid() == front.pid) == {forker == "front"}:
                os.killpg(0, signal.SIGUSR1)

        os.register_at_fork(before=before_a_fork)
        """,
    )
    suite.write("test_it.py", "def test_it(): pass")
    with suite.start(suite.pytest_command("-p", "early")) as process:
        assert suite.finish(process).code == -signal.SIGUSR1


def test_each_signal_arrives_once(suite):
    suite.write(
        "test_it.py",
        """
        import os, signal

        def test_counts():
            # Real-time signals are queued, so a double delivery cannot merge into one.
            counted, question = signal.SIGRTMIN, signal.SIGRTMIN + 1
            signal.pthread_sigmask(signal.SIG_BLOCK, [counted, question])
            for round in range(3):
                print(flush=True)
                signal.sigwait([question])
                arrived = list(iter(lambda: signal.sigtimedwait([counted], 0), None))
                print("got", len(arrived), end="")
                if round == 1:
                    os.setpgid(0, 0)
            print()
        """,
    )
    with suite.start(suite.pytest_command("-sqq")) as process:
        process.stdout.readline()
        for send in (os.kill, os.killpg, os.killpg):
            send(process.pid, signal.SIGRTMIN)
            os.kill(process.pid, signal.SIGRTMIN + 1)
            assert process.stdout.readline() == b"got 1\n"
        assert suite.finish(process).code == 0


def test_a_pipe_reaches_its_end_though_a_detached_sleeper_holds_it(suite):
    suite.write("test_it.py", "import os\ndef test_it(): os.system('setsid sleep 300 &')")
    pipeline = f"{shlex.join(suite.pytest_command('-s', *IMPATIENT))} | cat; echo the end"
    assert suite.run(["sh", "-c", pipeline]).output.endswith("the end\n")
