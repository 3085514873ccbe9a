"""Whatever is killed or cancelled, each process gets its time to finish, and none stays."""

import os
import signal
from pathlib import Path

import pytest
from suites import IMPATIENT, PROCSAFE, as_pid_1, at_once, wait_for

HANGS = """
    import os, plant
    def test_hangs():
        plant.daemon()
        plant.child()
        os.seteuid(int(os.environ.get("BECOME", os.geteuid())))
        print("keeper", os.getppid(), flush=True)
        plant.await_signal()
    """


@pytest.mark.parametrize("user", [None, "65534"], ids=["", "after seteuid"])
@pytest.mark.parametrize("prefix", [[], [*PROCSAFE, "run"]], ids=["guard", "procsafe run"])
def test_kill_to_the_keeper(suite, user, prefix):
    if user and os.geteuid() != 0:
        pytest.skip("only root can change its user")
    suite.write("test_it.py", HANGS)
    suite.env |= {"BECOME": user} if user else {}
    with suite.start([*prefix, *suite.pytest_command("-sqq", guard=not prefix)]) as process:
        os.kill(int(process.stdout.readline().split()[1]), signal.SIGKILL)
        result = suite.finish(process)
    assert (result.code, result.report["verdict"]) == (-signal.SIGKILL, "could-not-grade")
    assert "could-not-grade: the keeper was killed" in result.output
    assert "3 processes still ran when" in result.output


def test_standing_in_for_the_keeper_spares_the_callers_own(suite):
    suite.write("test_it.py", HANGS)
    script = "(until [ -e go ]; do sleep 0.01; done; sleep 301 & touch orphaned)"
    script += ' >/dev/null 2>&1 & exec "$@"'
    with suite.start(["sh", "-c", script, "sh", *suite.pytest_command("-sqq")]) as process:
        keeper = int(process.stdout.readline().split()[1])
        suite.write("go", "")
        suite.wait_for_file("orphaned")
        os.kill(keeper, signal.SIGKILL)
        suite.finish(process)
    wait_for(lambda: [each.cmdline() for each in suite.survivors()] == [["sleep", "301"]], 10)
    suite.survivors()[0].kill()
    wait_for(lambda: not suite.survivors())


@pytest.mark.parametrize("pattern", ["pytes[t]", "pytho[n]", "-f pytes[t]", "-f procsaf[e]"])
def test_killing_by_name(suite, pattern):
    suite.write("test_it.py", "import plant\ndef test_it(): plant.daemon(); plant.hang()")
    # Only as pid 1 of a namespace of its own, where the name can match no stranger.
    suite.write(
        "kill.sh",
        f"""
        set -f; [ $$ = 1 ] || exit
        command -v pkill >/dev/null || exit 77
        "${{PYTHON%/*}}/pytest" -p procsafe &
        until [ -e started ]; do sleep 0.01; done
        pkill -9 {pattern} || pkill -9 "pytes[t]"
        for _ in $(seq 3000); do pgrep -f "sleep 30[0]" >/dev/null || exit 0; sleep 0.01; done
        exit 1
        """,
    )
    result = suite.run([*as_pid_1(), "sh", "kill.sh"], env={"PYTHON": PROCSAFE[0]})
    if result.code == 77:
        pytest.skip("pkill is not installed")
    assert result.code == 0


def test_if_the_front_and_the_keeper_are_both_killed_the_run_stops_ungraded(suite):
    suite.write(
        "test_it.py",
        """
        import os, psutil, time
        def test_kills():
            keeper = psutil.Process().parent()
            front = keeper.parent()
            for process in (front, keeper): process.suspend()
            for process in (front, keeper): process.kill()
            while os.getppid() == keeper.pid: time.sleep(0.01)
        def test_later(): pass
        """,
    )
    result = suite.pytest()
    assert result.reasons("could-not-grade") == ["the keeper was killed"]
    assert "test_later" not in result.verdicts
    wait_for(lambda: not suite.survivors())


SLOW_HANDLER = """
def handle(*_):
    open("asked", "w"), time.sleep({}), open("done", "w"), os._exit(0)
signal.signal(15, handle)
"""
IGNORES_AND_WATCHES = """
signal.signal(15, signal.SIG_IGN)
time.sleep = lambda _, nap=time.sleep: (nap(0.01), os.path.exists("done") and open("late", "w"))
"""
HOLDS_MEMORY = """
from multiprocessing.shared_memory import SharedMemory
signal.signal(15, signal.SIG_IGN)
memory = SharedMemory(create=True, size=1)
print(memory.name, file=open("name", "w"))
"""


STOPPERS = {"by the guard": "pass", "by the keeper": "os._exit(0)"}


@pytest.fixture(scope="module")
def stopped(new_suite):
    def run(stopper):
        suite = new_suite()
        suite.write(
            "test_it.py",
            f"""
            import os, plant
            def test_it():
                plant.python({IGNORES_AND_WATCHES!r})
                plant.python({SLOW_HANDLER.format(1.5)!r})
                plant.python("signal.signal(15, lambda *_: open('lingered', 'w'))")
                {STOPPERS[stopper]}
            """,
        )
        suite.pytest(*IMPATIENT)
        return suite

    return at_once(run, STOPPERS)


@pytest.mark.parametrize("stopper", STOPPERS)
def test_a_handler_of_term_gets_time_and_one_that_ignores_it_does_not(stopped, stopper):
    suite = stopped[stopper].result()
    assert [(suite.path / name).exists() for name in ("done", "late")] == [True, False]


@pytest.mark.parametrize("stopper", STOPPERS)
def test_one_that_handles_term_and_lives_on_is_killed(stopped, stopper):
    suite = stopped[stopper].result()
    assert ((suite.path / "lingered").exists(), suite.survivors()) == (True, [])


def test_a_second_interrupt_cuts_the_waiting_short(suite):
    suite.write(
        "test_it.py",
        f"import plant\ndef test_it(): plant.python({SLOW_HANDLER.format(4)!r}); plant.hang()",
    )
    with suite.start(suite.pytest_command()) as process:
        for awaited in ("started", "asked"):
            suite.wait_for_file(awaited)
            process.send_signal(signal.SIGINT)
        suite.finish(process)
    assert not (suite.path / "done").exists()


@pytest.mark.parametrize("stopper", STOPPERS)
def test_a_leak_that_must_be_killed_strands_no_shared_memory(suite, stopper):
    suite.write(
        "test_it.py",
        f"""
        import os, plant
        def test_it():
            plant.python({HOLDS_MEMORY!r})
            {STOPPERS[stopper]}
        """,
    )
    suite.pytest(*IMPATIENT)
    memory = Path("/dev/shm", (suite.path / "name").read_text().strip())
    stranded = memory.exists()
    memory.unlink(missing_ok=True)
    assert not stranded
