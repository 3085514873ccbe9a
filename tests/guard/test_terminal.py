"""The launched process is still pytest, or still the command, to the person at the terminal."""

import os
import shlex
import signal
import subprocess
import time

import psutil
import pytest
from suites import PROCSAFE, wait_for
from terminals import on_terminal


@pytest.fixture(params=["the guard", "procsafe run"])
def command(request, suite):
    if request.param == "the guard":
        return suite.pytest_command("-s")
    return [*PROCSAFE, "run", "--", *suite.pytest_command("-s", guard=False)]


def test_pdb(suite, command):
    suite.write("test_it.py", "def test_it():\n    answer = 6\n    assert False")
    with on_terminal(suite, [*command, "--pdb"]) as terminal:
        terminal.expect("(Pdb) ")
        terminal.type("p answer * 1111\n")
        terminal.expect("6666")
        terminal.type("c\n")
        terminal.expect("1 failed")
        assert terminal.process.wait(60) == 1


def test_ctrl_c_interrupts_once(suite, command):
    suite.write(
        "test_it.py",
        """
        import time, plant, pytest

        def test_it():
            with pytest.raises(KeyboardInterrupt):
                print("waiting", flush=True)
                plant.await_signal()
            time.sleep(0.2)
        """,
    )
    with on_terminal(suite, command) as terminal:
        terminal.expect("waiting")
        terminal.type("\x03")
        terminal.expect("1 passed")
        assert terminal.process.wait(60) == 0


ASKS = """
    import os, sys

    def test_it():
        print(f"pid {os.getpid()} asks", flush=True)
        assert sys.stdin.readline().strip() == "yes"  # input() may handle Ctrl-Z itself
    """


def test_ctrl_z_and_fg(suite, command):
    suite.write("test_it.py", ASKS)
    with on_terminal(suite, ["bash", "--norc", "--noediting", "-i"]) as terminal:
        terminal.expect("prompt> ")
        terminal.type(shlex.join(command) + "\n")
        runner = psutil.Process(int(terminal.expect(" asks").split()[-1]))
        terminal.type("\x1a")
        terminal.expect("Stopped")
        wait_for(lambda: runner.status() == psutil.STATUS_STOPPED)
        terminal.type('fg; echo "exit" $?\n')
        wait_for(lambda: runner.status() != psutil.STATUS_STOPPED)
        terminal.type("yes\n")
        terminal.expect("exit 0")
        terminal.type("exit\n")
        assert terminal.process.wait(60) == 0


# As libedit, vim and less do: put the terminal back, then stop.
TIDIES_UP = """
    import signal, termios, time

    def suspend(number, _):
        time.sleep(0.3)
        termios.tcsetattr(0, termios.TCSADRAIN, termios.tcgetattr(0))
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    def test_it():
        signal.signal(signal.SIGTSTP, suspend)
        print("it", "asks", flush=True)
        while signal.getsignal(signal.SIGTSTP) is suspend:
            time.sleep(0.01)
        print("goes", "on", flush=True)
    """


def test_fg_resumes_a_test_that_handles_ctrl_z(suite, command):
    suite.write("test_it.py", TIDIES_UP)
    with on_terminal(suite, ["bash", "--norc", "--noediting", "-i"]) as terminal:
        terminal.expect("prompt> ")
        terminal.type(shlex.join(command) + "\n")
        terminal.expect("it asks")
        terminal.type("\x1a")
        terminal.expect("Stopped")
        terminal.type("sleep 0.6; fg; exit\n")
        terminal.expect("goes on")
        assert terminal.process.wait(60) == 0


def test_tstp_and_cont_to_the_launched_pid_alone_reach_the_tests(suite, command):
    suite.write("test_it.py", ASKS)
    options = {"stdin": subprocess.PIPE, "start_new_session": False, "process_group": 0}
    with suite.start(command, **options) as run:
        while b"asks" not in (line := run.stdout.readline()):
            assert line
        both = [psutil.Process(run.pid), psutil.Process(int(line.split()[-2]))]
        run.send_signal(signal.SIGTSTP)
        wait_for(lambda: all(each.status() == psutil.STATUS_STOPPED for each in both), 10)
        run.send_signal(signal.SIGCONT)
        assert b"1 passed" in run.communicate(b"yes\n", timeout=60)[0]


def test_a_cont_just_after_a_tstp_is_not_lost(suite):
    suite.write("test_it.py", ASKS)
    options = {"stdin": subprocess.PIPE, "start_new_session": False, "process_group": 0}
    with suite.start(suite.pytest_command("-s"), **options) as run:
        while b"asks" not in (line := run.stdout.readline()):
            assert line
        runner = psutil.Process(int(line.split()[-2]))
        for spins in range(0, 3000, 100):
            os.kill(run.pid, signal.SIGTSTP)
            sum(range(spins))
            os.kill(run.pid, signal.SIGCONT)
            time.sleep(0.06)
            wait_for(lambda: runner.status() != psutil.STATUS_STOPPED, 10)
        assert b"1 passed" in run.communicate(b"yes\n", timeout=60)[0]


def test_ctrl_z_does_not_hang_a_session_leader(suite, command):
    suite.write("test_it.py", ASKS)
    with on_terminal(suite, command) as terminal:
        terminal.expect(" asks")
        terminal.type("\x1ayes\n")
        terminal.expect("1 passed")
        assert terminal.process.wait(60) == 0


def test_closing_the_terminal_leaves_nothing(suite, command):
    suite.write("test_it.py", "import plant\ndef test_it(): plant.daemon(); plant.hang()")
    with on_terminal(suite, command):
        suite.wait_for_file("started")
        assert len(suite.survivors()) > 1
    wait_for(lambda: not suite.survivors())
