"""Stopping, restarting, and how a daemon ended."""

import os
import pwd
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.shared_memory import SharedMemory
from unittest.mock import create_autospec

import pytest
from suites import PROCSAFE, as_pid_1, wait_for

from pytest_procsafe import Procs, Verdict, expect_could_not_grade, owned_scratch
from pytest_procsafe._tracking.tracker import Tracker

NAP = ["sleep", "300"]
SLOW_TO_STOP = """
import os, signal, sys, time
def finish(*_):
    time.sleep(0.3)
    os.write(1, b"finished")
    sys.exit()
signal.signal(int(sys.argv[1]), finish)
print("up", flush=True)
while True:
    time.sleep(0.01)
"""


def sh(script, *args):
    return ["sh", "-c", script, "sh", *args]


def python(code, *args):
    return [sys.executable, "-ISc", code, *map(str, args)]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_server_under_a_shell_gets_its_signal_and_its_time(procs, number):
    argv = ["bash", "-c", '"$@"; exit', "bash", *python(SLOW_TO_STOP, int(number))]
    child = procs.spawn(argv, ready_output="up", stop_signal=number, stop_timeout=60)
    child.stop()
    assert "finished" in child.output


def test_a_child_starts_with_default_signals(procs):
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        status = procs.run(["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"]).stdout.split()
    finally:
        signal.signal(signal.SIGINT, before)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    assert [int(each, 16) & 0x7FFF_FFFF for each in status[1::2]] == [0, 0]


def test_shared_memory_is_released_when_a_child_has_to_be_killed(procs):
    code = (
        "import signal, time; from multiprocessing.shared_memory import SharedMemory\n"
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "print(SharedMemory(create=True, size=1).name, flush=True); time.sleep(300)"
    )
    child = procs.spawn(python(code), ready_output="\n", stop_timeout=0)
    assert child.stop() == -signal.SIGKILL
    with pytest.raises(FileNotFoundError):
        SharedMemory(child.output.split()[0]).unlink()


def test_a_server_that_only_its_shells_trap_can_stop_gets_time_too(procs):
    outlasts_int = "import signal; signal.signal(signal.SIGINT, lambda *_: None)"
    server = python(outlasts_int + SLOW_TO_STOP.replace("0.3", "0.9"), signal.SIGTERM.value)
    script = """trap 'kill $!; sleep 0.3; exit 7' INT; "$@" & wait"""
    terms = {"stop_signal": signal.SIGINT, "stop_timeout": 6}
    child = procs.spawn(sh(script, *server), ready_output="up", **terms)
    assert (child.stop(), "finished" in child.output) == (7, True)


def test_a_shells_trap_takes_none_of_the_servers_time(procs):
    server = python(SLOW_TO_STOP.replace("0.3", "3.2"), signal.SIGINT.value)
    script = """trap 'kill $!; wait' INT; "$@" & wait"""
    terms = {"stop_signal": signal.SIGINT, "stop_timeout": 6}
    child = procs.spawn(sh(script, *server), ready_output="\n", **terms)
    child.stop()
    assert "finished" in child.output


def test_children_are_stopped_youngest_first(scratch):
    script = "trap 'echo $1 >>order; exit' TERM; echo up; while :; do sleep 0.01; done"
    with Procs() as procs:
        for name in "abc":
            procs.spawn(sh(script, name), cwd=scratch, ready_output="up")
    assert (scratch / "order").read_text().split() == ["c", "b", "a"]


def test_many_children_share_their_searches_and_still_leave_nothing(procs, monkeypatch):
    script = "trap '(setsid sleep 300 & echo $!); exit' TERM; echo up; read _"
    with Procs() as many:
        parting = many.spawn(sh(script), stdin=True, ready_output="up")
        for _ in range(50):
            many.spawn(NAP)
        searches = create_autospec(Tracker.members, side_effect=Tracker.members)
        monkeypatch.setattr(Tracker, "members", searches)
    assert searches.call_count < 25  # each lists all of our children
    procs.assert_gone(int(parting.output.split()[1]), within=0)


def test_descendants_are_its_tree_and_no_other(procs):
    script = "(setsid sleep 300 & echo $!); sleep 300 & echo $!; wait"
    child, _ = (procs.spawn(sh(script), ready_output=r"\d\n\d+\n") for _ in range(2))
    assert {each.pid for each in child.descendants()} == set(map(int, child.output.split()))
    child.stop()
    assert child.descendants() == []


def test_a_restart_is_the_same_command_and_ready_anew(procs, monkeypatch, scratch):
    monkeypatch.chdir(scratch)
    monkeypatch.setenv("COLOUR", "red")
    script = "sleep 0.05; echo up $COLOUR $PWD; exec sleep 300"
    child = procs.spawn(sh(script), ready_output="^up .*\n")
    first = child.pid
    monkeypatch.undo()
    child.restart()
    assert child.output == f"up red {scratch}\n" * 2
    procs.assert_gone(first, within=0)
    procs.assert_alive(child)


def test_a_stopped_child_comes_back_although_the_block_fails(procs):
    code = "import socket, sys, time; s = socket.create_server(('127.0.0.1', int(sys.argv[1])))\n"
    port = procs.free_port()
    child = procs.spawn(python(code + "time.sleep(300)", port), ready_port=port)
    with pytest.raises(ConnectionRefusedError), child.stopped():
        socket.create_connection(("127.0.0.1", port))
    socket.create_connection(("127.0.0.1", child.port)).close()


def test_a_command_that_restarts_a_child_is_told_of_restart():
    start = "sleep 300 >&- 2>&- & until grep -q sleep /proc/$!/comm; do :; done"
    with Procs(grace=0) as procs:
        server = procs.spawn(sh(start), name="db", daemonizes=True)
        wait = f"while grep -qs . /proc/{server.pid}/cmdline; do :; done"
        result = procs.run(sh(f"kill {server.pid}; {wait}; {start}"))
        assert result.verdict is Verdict.FAIL
        assert "seems to be a new db. To restart a child, call child.restart()" in result.reason
        server.stop()
        server.restart()
        procs.assert_alive(server)


def test_a_user_gets_their_own_home_and_can_write_to_their_scratch(procs):
    if os.geteuid() != 0:
        pytest.skip("only root can start a process as another user")
    with owned_scratch(user="nobody") as directory:
        script = sh("touch file && echo $HOME $USER $LOGNAME >/dev/stdout")
        printed = procs.run(script, user="nobody", cwd=directory).stdout
        chosen = procs.run(script, user="nobody", cwd=directory, env={"HOME": "/a"}).stdout
    assert printed.split() == [pwd.getpwnam("nobody").pw_dir, "nobody", "nobody"]
    assert chosen.split() == ["/a"]


DAEMONS = """
    import signal, sys
    from pytest_procsafe import CouldNotGrade, Procs

    TWO_FORKS = '''
    import os, resource, signal, sys, time
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
    print("up", flush=True)
    os.fork() and os._exit(0)
    os.setsid()
    sum(range(10**6))
    os.fork() and os._exit(0)
    while True:
        time.sleep(0.01)
    '''
    with Procs() as procs:
        argv = [sys.executable, "-ISc", TWO_FORKS]
        one = procs.spawn(argv, daemonizes=True, ready_output="up")
        other = procs.spawn(argv, daemonizes=True)
        other.signal(signal.SIGSEGV)
        print(one.stop(), end=" ")
        try:
            print(other.wait())
        except CouldNotGrade as error:
            print("unknown" if "does not tell a daemon's exit status" in error.reason else error)
    """


@pytest.mark.parametrize("adopter", ["keeper", "keeper, no pidfd", "init", "idle init", "the test"])
def test_a_daemons_return_code_is_its_own(suite, adopter):
    suite.use("deny.py")
    program = [sys.executable, suite.write("program.py", DAEMONS)]
    without_pidfd = [sys.executable, "deny.py", "ENOSYS", "pidfd_open"]
    prefix = {
        "keeper": lambda: [*PROCSAFE, "run"],
        "keeper, no pidfd": lambda: [*without_pidfd, *PROCSAFE, "run"],
        "init": lambda: [*as_pid_1(), *sh('"$@"; :')],
        "idle init": lambda: [
            *as_pid_1(),
            *python("import subprocess as s, sys; s.run(sys.argv[1:])"),
        ],
        "the test": as_pid_1,
    }[adopter]()
    release = tuple(map(int, os.uname().release.partition("-")[0].split(".")[:2]))
    may_be_unknown = adopter == "init" and (release < (6, 15) or not hasattr(os, "pidfd_open"))
    allowed = {"3 -11\n", *["None -11\n", "3 unknown\n", "None unknown\n"] * may_be_unknown}
    assert suite.run([*prefix, *program]).output in allowed


def test_an_exit_status_that_is_lost_is_not_taken_for_0(suite):
    suite.use("deny.py")
    program = (
        "import signal, pytest_procsafe; signal.signal(signal.SIGCHLD, signal.SIG_IGN)\n"
        "result = pytest_procsafe.Procs().run(['true']); print(result.verdict, result.reason)"
    )
    deny = [sys.executable, "deny.py", "ENOSYS", "pidfd_open"]
    output = suite.run([*deny, sys.executable, "-c", program]).output
    assert output.startswith("could-not-grade true ended, but SIGCHLD is ignored")


@pytest.mark.parametrize(
    ("way", "number"),
    [("no guard", signal.SIGTERM), ("no guard", signal.SIGKILL), ("pytest.main()", signal.SIGHUP)],
)
def test_a_signal_that_ends_the_run_ends_its_children(suite, way, number):
    suite.write(
        "test_it.py",
        """
        import pathlib, signal, time

        SCRIPT = "trap 'touch asked; exit' USR1; (env -i setsid sleep 300 &); "
        SCRIPT += "echo up; sleep 300 & wait"

        def test_it(procs):
            procs.spawn(["sh", "-c", SCRIPT], ready_output="up", stop_signal=signal.SIGUSR1)
            procs.run(["sh", "-c", "touch started; sleep 300"])
        """,
    )
    main = [sys.executable, "-c", "import pytest; pytest.main(['-p', 'procsafe'])"]
    with suite.start(suite.pytest_command(guard=False) if way == "no guard" else main) as run:
        suite.wait_for_file("started")
        os.killpg(run.pid, number)
        assert suite.finish(run).code == -number
    wait_for(lambda: not suite.survivors())
    assert (suite.path / "asked").exists()


def test_a_child_does_not_outlive_a_program_that_is_killed_as_it_starts_it(suite):
    program = """
        import os, pytest_procsafe
        from pytest_procsafe._tracking.tracker import Tracker

        procs = pytest_procsafe.Procs()
        Tracker.pin = lambda *_: os.kill(os.getpid(), 9)  # our first step once it has a pid
        procs.spawn(["sleep", "300"])
        """
    # This returns once the idle shell, which holds the same stderr, has done its work.
    assert suite.run([sys.executable, suite.write("program.py", program)]).code == -9
    survivors = suite.survivors()
    for each in survivors:
        each.kill()
    assert survivors == []


def test_to_end_on_a_signal_to_reload_is_no_graceful_stop(procs):
    script = "trap exit HUP; echo up; while :; do sleep 0.01; done"
    child = procs.spawn(["sh", "-c", script], ready_output="up")
    child.signal(signal.SIGHUP)
    child.wait()
    with pytest.raises(AssertionError, match=r"before assert_stops\(\) signalled it"):
        child.assert_stops()
    child.assert_stops(signal.SIGHUP)


def test_a_failure_while_it_is_stopped_is_not_hidden_by_one_to_start_it_again(procs, scratch):
    child = procs.spawn(["sh", "-c", "mkdir once && echo up"], cwd=scratch, ready_output="^up")
    with expect_could_not_grade(), pytest.raises(KeyError) as raised, child.stopped():
        raise KeyError
    assert raised.type is KeyError


def test_a_stop_waits_for_one_that_another_thread_has_begun(procs):
    script = "trap 'echo asked; sleep 0.2; exit 3' TERM; echo up; while :; do sleep 0.01; done"
    child = procs.spawn(sh(script), ready_output="up", stop_timeout=60)
    with ThreadPoolExecutor() as threads:
        first = threads.submit(child.stop)
        child.assert_output("asked")
        assert (child.stop(), first.result()) == (3, 3)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("call", ["stop", "assert_stops", "restart"])
def test_a_fork_cannot_stop_its_parents_child(procs, call):
    child = procs.spawn(NAP)
    if (fork := os.fork()) == 0:
        try:
            signal.alarm(20)
            with pytest.raises(RuntimeError, match="belongs to the parent of this fork"):
                getattr(child, call)()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(fork, 0)[1] == 0
    procs.assert_alive(child)


def test_a_leak_is_named_from_a_directory_that_is_gone(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    with Procs(grace=0) as procs:
        procs.assert_no_leaks()
        procs.spawn(sh("sleep 300 &")).wait()
        with pytest.raises(AssertionError, match="1 process still running"):
            procs.assert_no_leaks()
