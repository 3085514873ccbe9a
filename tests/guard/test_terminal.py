"""The launched process is still pytest, or still the command, to the person at the terminal."""

import shlex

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
        print(f"pid {os.getpid()} asks")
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
