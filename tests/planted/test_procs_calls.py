"""Each call of `Procs`, for each verdict that it can give.

A test's name begins with its verdict. Its docstring is part of the reason that must be given, with
` ... ` for a gap. These run with the guard, without it, and as a plain program.
"""

import json
import os
import signal
import socket
import sys
from pathlib import Path

import plant
import psutil

from pytest_procsafe import CouldNotGrade, Procs, Verdict, is_orphan


def sh(script):
    return ["sh", "-c", script]


def listen(port, before=""):
    code = f"import os, socket, time\n{before}\ns = socket.create_server(('127.0.0.1', {port}))"
    return [sys.executable, "-ISc", f"{code}\ntime.sleep(300)"]


def test_pass_spawn_stops_its_whole_tree(procs):
    child = procs.spawn(
        sh("(env -i setsid sleep 300 & echo $!); exec sleep 300"), ready_output=r"^\d+$"
    )
    child.require_alive()
    assert child.stop() == -signal.SIGTERM
    procs.assert_gone(int(child.output), within=0)


def test_pass_ready_port(procs):
    port = procs.free_port()
    procs.spawn(listen(port, "time.sleep(0.05)"), ready_port=port)
    socket.create_connection(("127.0.0.1", port)).close()


def test_ungraded_ready_port_held_by_a_stranger(procs):
    """nothing in its tree listens on port"""
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        procs.spawn(plant.NAP, ready_port=stranger.getsockname()[1], timeout=0.1)


def test_pass_ready_path_and_callable(procs):
    script = "sleep 0.05; touch first; sleep 0.05; touch second; exec sleep 300"
    procs.spawn(sh(script), ready_path="first", ready=lambda: Path("second").stat())
    assert Path("second").exists()


def test_ungraded_ready_path_left_by_an_earlier_run(procs):
    """stale was there before, and has not changed"""
    Path("stale").touch()
    procs.spawn(plant.NAP, ready_path="stale", timeout=0.1)


def test_ungraded_dead_before_ready(procs):
    """exited with status 3 before it was ready ... | last words"""
    procs.spawn(sh("echo last words; exit 3"), ready_output="never", timeout=300)


def test_ungraded_spawn_cannot_start(procs):
    """cannot start no-such-program"""
    procs.spawn(["no-such-program"])


def test_pass_daemonizes(procs):
    port = procs.free_port()
    daemon = procs.spawn(
        listen(port, "os.fork() and os._exit(0); os.setsid(); os.fork() and os._exit(0)"),
        ready_port=port,
        daemonizes=True,
    )
    daemon.require_alive()
    assert psutil.Process(daemon.pid).net_connections()[0].laddr.port == port
    daemon.stop()
    procs.assert_gone(daemon, within=0)


def test_ungraded_launcher_fails(procs):
    """exited with status 1 before it was ready"""
    procs.spawn(sh("sleep 300 & exit 1"), daemonizes=True)


def test_ungraded_launcher_leaves_nothing(procs):
    """its launcher has not left a daemon, as daemonizes=True expects"""
    procs.spawn(["true"], daemonizes=True)


DETACHES = "setsid sleep 300 & until grep -q sleep /proc/$!/comm; do :; done"


def test_ungraded_a_daemon_is_not_expected(procs):
    """exited with status 0 before it was ready ... pass daemonizes=True"""
    procs.spawn(sh(DETACHES), ready_path="never")


def test_fail_assert_stops_reaches_only_a_launcher(procs):
    """before assert_stops() signalled it ... pass daemonizes=True"""
    child = procs.spawn(sh(DETACHES))
    child.wait()
    child.assert_stops()


def test_pass_the_leader_gets_its_signal_and_its_time_first(procs):
    script = "trap 'sleep 0.3; kill -0 $! && exit 9' USR1; sleep 300 & echo up; wait"
    child = procs.spawn(sh(script), ready_output="up", stop_signal=signal.SIGUSR1, stop_timeout=60)
    assert child.stop() == 9


def test_pass_wait(procs):
    child = procs.spawn(sh("echo out; echo err >&2; exit 7"))
    assert (child.wait(), child.output) == (7, "out\nerr\n")


def test_ungraded_wait_times_out(procs):
    """was still running after 0.05 s"""
    procs.spawn(plant.NAP).wait(0.05)


def test_ungraded_require_alive(procs):
    """true exited with status 0"""
    child = procs.spawn(["true"])
    child.wait()
    child.require_alive()


def test_pass_run(procs):
    procs.run(["true"]).assert_passed()


def test_fail_run_exits_1(procs):
    """false exited with status 1"""
    procs.run(["false"]).assert_passed()


def test_fail_run_leaks_a_daemon_that_holds_its_pipe(procs):
    """and left 1 process running"""
    result = procs.run(
        sh("env -i setsid sleep 300 & until grep -q sleep /proc/$!/comm; do :; done")
    )
    if [each.command for each in result.leaked] == ["sleep 300"] and result.returncode == 0:
        procs.assert_gone(result.leaked[0], within=0)
        result.assert_passed()


def test_ungraded_run_exits_2(procs):
    """exited with status 2"""
    procs.run(sh("exit 2")).assert_passed()


def test_ungraded_run_is_killed(procs):
    """was killed by SIGKILL"""
    procs.run(sh("kill -9 $$")).assert_passed()


def test_ungraded_run_times_out(procs):
    """timed out after 0.2 s"""
    script = "trap '' TERM; (env -i setsid sleep 300 & echo $!); sleep 300"
    result = procs.run(sh(script), timeout=0.2)
    assert (result.timed_out, result.verdict) == (True, Verdict.COULD_NOT_GRADE)
    for pid in result.stdout.split():
        procs.assert_gone(int(pid), within=0)
    result.assert_passed()


def test_ungraded_run_times_out_unnoticed(procs):
    """timed out after 0.05 s ... The test did not ask how it ended"""
    assert "error" not in procs.run(plant.NAP, timeout=0.05).stderr


def test_pass_the_test_asks_about_each_timeout(procs):
    for name in ("timed_out", "returncode", "verdict", "reason"):
        getattr(procs.run(plant.NAP, timeout=0), name)


def test_ungraded_run_is_not_on_the_path(procs):
    """cannot start true: ... It is not on PATH, which is /nowhere"""
    procs.run(["true"], env={"PATH": "/nowhere"})


def test_ungraded_run_has_no_path(procs):
    """cannot start no-such-program: ... env= replaces the whole environment, and has no PATH"""
    procs.run(["no-such-program"], env={"PYTHONUNBUFFERED": "1"})


def test_ungraded_run_cannot_start(procs):
    """cannot start true: ... 'no-such-directory'"""
    procs.run(["true"], cwd="no-such-directory")


def test_pass_no_leaks(procs):
    earlier = plant.child()
    with Procs() as later:
        later.spawn(plant.NAP)
        later.make_orphan(plant.NAP)
        later.assert_no_leaks()
    plant.end(earlier)


def test_fail_no_leaks(procs):
    """1 process still running after 0.1 s"""
    daemon = plant.daemon()
    try:
        procs.assert_no_leaks()
    finally:
        plant.end(daemon)


def zombie():
    process = plant.child(["true"])
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    return process


def test_pass_no_zombies(procs):
    zombie().wait()
    procs.assert_gone(procs.spawn(["true"]), within=60)
    procs.assert_no_zombies()


def test_fail_no_zombies(procs):
    """1 process exited, but nobody waited"""
    with zombie():
        procs.assert_no_zombies()


def test_pass_alive_and_gone_take_any_kind_of_process(procs):
    process = plant.child()
    kinds = [process, process.pid, psutil.Process(process.pid)]
    for kind in kinds:
        procs.assert_alive(kind)
    process.kill()
    for kind in kinds:
        procs.assert_gone(kind, within=60)
    process.wait()


def test_fail_alive_is_not_fooled_by_a_zombie(procs):
    """has exited"""
    with zombie() as process:
        procs.assert_alive(process.pid)


def test_fail_alive_is_not_fooled_by_a_reused_pid(procs):
    """is gone"""
    process = zombie()
    process.wait()
    process.pid = procs.spawn(plant.NAP).pid
    procs.assert_alive(process)


def test_fail_gone(procs):
    """still runs after 0.01 s"""
    procs.assert_gone(procs.spawn(plant.NAP), within=0.01)


def test_pass_orphans(procs):
    child, orphan, daemon = procs.spawn(plant.NAP), procs.make_orphan(plant.NAP), plant.daemon()
    procs.assert_orphaned(orphan)
    assert (is_orphan(child), is_orphan(daemon), is_orphan(os.getpid())) == (False, True, False)
    assert sorted(each.pid for each in procs.orphans()) == sorted([orphan.pid, daemon])
    plant.end(daemon)


def test_fail_orphaned(procs):
    """is no orphan: its spawner is alive"""
    procs.assert_orphaned(procs.spawn(plant.NAP))


def test_ungraded_make_orphan(procs):
    """No such file or directory: 'no-such-program'"""
    procs.make_orphan(["no-such-program"])


def test_pass_bystander(procs):
    procs.bystander(plant.NAP)
    procs.spawn(plant.NAP).stop()


def test_fail_bystander_is_killed(procs):
    """was killed by SIGTERM: something signalled"""
    os.kill(procs.bystander(plant.NAP).pid, signal.SIGTERM)


def test_fail_bystander_is_suspended(procs):
    """was suspended by a signal"""
    pid = procs.bystander(plant.NAP).pid
    os.kill(pid, signal.SIGSTOP)
    os.waitid(os.P_PID, pid, os.WSTOPPED)


def test_ungraded_bystander_exits_by_itself(procs):
    """the bystander true exited with status 0"""
    procs.bystander(["true"]).wait()


def test_fail_one_bystander_is_killed_and_another_exits(procs):
    """was killed by SIGTERM: something signalled"""
    procs.bystander(["true"]).wait()
    os.kill(procs.bystander(plant.NAP).pid, signal.SIGTERM)


def test_fail_a_close_that_is_ungraded_hides_no_failure(procs):
    """still runs after 0 s"""
    with Procs() as inner:
        inner.bystander(["true"]).wait()
        inner.assert_gone(procs.spawn(plant.NAP), within=0)


def test_ungraded_ready_keeps_raising(procs):
    """ready() raises ZeroDivisionError"""
    procs.spawn(plant.NAP, ready=lambda: 1 / 0, timeout=0.01)


def test_fail_run_leaks_a_daemon_that_has_reset_its_limits(procs):
    """and left 1 process running"""
    code = f"import os, resource; {plant.DROP_MARK}; os.system('setsid sleep 300 &')"
    procs.run([sys.executable, "-ISc", code]).assert_passed()


def test_pass_a_child_that_has_lost_both_marks_is_stopped_with_its_parent(procs):
    code = f"import os, resource; {plant.DROP_MARK}; os.system('sleep 300 & echo $!; wait')"
    child = procs.spawn([sys.executable, "-Wignore", "-ISc", code], env={}, ready_output=r"\d\n")
    child.stop()
    procs.assert_gone(int(child.output), within=0)


def test_pass_two_at_once_stop_only_their_own(procs):
    script = sh("(env -i setsid sleep 300 & echo $!); exec sleep 300")
    with Procs() as other:
        theirs, ours = (each.spawn(script, ready_output=r"\d\n") for each in (other, procs))
    procs.assert_gone(int(theirs.output), within=0)
    procs.assert_alive(int(ours.output))
    procs.assert_alive(ours)


# A child's end

UP = "echo up; while :; do sleep 0.01; done"
ON_TERM = "ulimit -c 0; trap '{}' TERM; " + UP


def ends_unasked(procs, script, **options):
    child = procs.spawn(sh(f"ulimit -c 0; read _; {script}"), stdin=True, **options)
    child.send("\n")
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    return child


def test_fail_a_child_crashes_in_mid_test(procs):
    """db (pid ... was killed by SIGSEGV, and the test neither signalled it ... | last words"""
    ends_unasked(procs, "echo last words; kill -SEGV $$", name="db")


def test_fail_a_child_exits_3(procs):
    """exited with status 3, and the test neither"""
    ends_unasked(procs, "exit 3")


def test_fail_a_child_is_killed_behind_our_back(procs):
    """was killed by SIGKILL, and the test neither"""
    child = procs.spawn(plant.NAP)
    assert child.returncode is None
    os.kill(child.pid, signal.SIGKILL)
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)


def test_pass_a_child_exits_0(procs):
    ends_unasked(procs, "exit 0")


def test_pass_the_test_asks_how_each_child_ended(procs):
    assert ends_unasked(procs, "exit 3").wait(None) == 3
    assert ends_unasked(procs, "exit 4").stop() == 4
    assert ends_unasked(procs, "exit 5").returncode == 5
    procs.assert_gone(ends_unasked(procs, "exit 6"))
    procs.assert_gone(ends_unasked(procs, "exit 7").pid)


def test_pass_the_test_kills_its_child(procs):
    for number in (signal.SIGKILL, signal.SIGSEGV):
        child = procs.spawn(sh(ON_TERM.format(":")), ready_output="up")
        child.signal(number)
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)


def test_fail_a_signal_to_the_dead_is_no_excuse(procs):
    """exited with status 3, and the test neither"""
    ends_unasked(procs, "exit 3").signal(signal.SIGTERM)


def test_fail_a_child_crashes_on_the_tests_signal(procs):
    """was killed by SIGABRT"""
    child = procs.spawn(sh(ON_TERM.format("kill -ABRT $$")), ready_output="up")
    child.signal(signal.SIGTERM)
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)


def test_fail_a_child_crashes_as_procs_closes(procs):
    """was killed by SIGSEGV while it was being stopped ... | up"""
    procs.spawn(sh(ON_TERM.format("kill -SEGV $$")), ready_output="up")


def test_fail_a_child_crashes_in_stop(procs):
    """was killed by SIGBUS while it was being stopped"""
    procs.spawn(sh(ON_TERM.format("kill -BUS $$")), ready_output="up").stop()


def test_pass_a_child_exits_1_as_procs_closes(procs):
    procs.spawn(sh(ON_TERM.format("exit 1")), ready_output="up")


def test_fail_a_restart_hides_no_crash(procs):
    """was killed by SIGSEGV, and the test neither"""
    ends_unasked(procs, "kill -SEGV $$").restart()


def test_fail_a_master_abandons_its_worker(procs):
    """1 process still running ... sleep 300"""
    ends_unasked(procs, "sleep 300 &")
    procs.assert_no_leaks()


def test_pass_assert_stops(procs):
    script = "trap 'kill -9 $!; wait; exit 0' TERM; sleep 300 & " + UP
    child = procs.spawn(sh(script), ready_output="up")
    child.assert_stops(within=60)
    procs.spawn(plant.NAP).assert_stops(signal.SIGINT, within=60, returncode=-signal.SIGINT)


def test_fail_assert_stops_gets_another_status(procs):
    """exited with status 9, where the return code 0 was expected"""
    procs.spawn(sh(ON_TERM.format("exit 9")), ready_output="up").assert_stops(within=60)


def test_fail_assert_stops_is_ignored(procs):
    """was still running 0.05 s after the signal"""
    child = procs.spawn(sh("trap '' TERM; echo up; exec sleep 300"), ready_output="up")
    try:
        child.assert_stops(within=0.05)
    finally:
        procs.assert_gone(child, within=0)


def test_fail_assert_stops_leaves_a_worker(procs):
    """running 0.3 s after the signal ... sleep 300"""
    child = procs.spawn(sh("sleep 300 & echo $!; wait"), ready_output="\n")
    try:
        child.assert_stops(within=0.3, returncode=-signal.SIGTERM)
    finally:
        procs.assert_gone(int(child.output), within=0)


def test_fail_assert_stops_comes_too_late(procs):
    """exited with status 0 before assert_stops() signalled it"""
    ends_unasked(procs, "exit 0").assert_stops()


# Output and input


def test_fail_assert_output_times_out(procs):
    """printed nothing that matches 'up' within 0.05 s, after the mark ... | up"""
    child = procs.spawn(sh(UP), ready_output="up")
    child.assert_output("up", since=child.mark(), within=0.05)


def test_fail_assert_output_goes_on_from_the_last_match(procs):
    """printed nothing that matches 'u' within 0 s, after the last match ... | up"""
    child = procs.spawn(sh(UP))
    child.assert_output("p", within=60)
    child.assert_output("u", within=0)


def test_ungraded_output_comes_only_as_it_is_stopped(procs):
    """does not match 'late' ... only as it was being stopped ... | late"""
    # The launcher ends once the trap is set, and what it leaves prints on TERM.
    worker = "trap 'echo late; exit' TERM; touch set; while :; do sleep 0.01; done"
    procs.spawn(sh(f"({worker}) & until [ -e set ]; do :; done; exit 1"), ready_output="late")


def test_fail_assert_output_of_a_child_that_ends(procs):
    """before it printed anything that matches 'never' ... | bye"""
    procs.spawn(sh("echo bye; exit 3")).assert_output("never", within=None)


def test_fail_send_to_the_dead(procs):
    """exited with status 0 before send()"""
    ends_unasked(procs, "exit 0").send("more\n")


def test_ungraded_python_buffers_its_output(procs):
    """was not ready in 0.05 s ... may buffer its output ... PYTHONUNBUFFERED=1"""
    program = [sys.executable, "-ISc", "import time; print('up'); time.sleep(300)"]
    procs.spawn(program, env={}, ready_output="up", timeout=0.05)


def test_ungraded_port_of_a_child_that_has_none(procs):
    """listens on no TCP port"""
    print(procs.spawn(plant.NAP).port)


if __name__ == "__main__":
    results = {}
    for name, test in [(name, each) for name, each in globals().items() if name[:5] == "test_"]:
        try:
            with Procs(grace=0.1) as opened:
                test(opened)
            results[name] = "pass", None
        except AssertionError as error:
            results[name] = "fail", str(error)
        except CouldNotGrade as error:
            results[name] = "could-not-grade", error.reason
        except Exception as error:
            results[name] = "error", repr(error)
    Path("results.json").write_text(json.dumps(results))
