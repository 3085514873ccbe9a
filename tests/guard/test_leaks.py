"""Every shape of leak fails its own test and no other, on every kind of host."""

import os
import sys
from collections import Counter
from pathlib import Path

import pytest
from suites import IMPATIENT, ONE_WORKER, PYTEST, as_pid_1, at_once, wait_for

LEAKS = 12
# Only stopping uses pidfds, so these shapes will do.
TO_STOP = ["test_leak_child", "test_leak_daemon", "test_leak_ignores_term", "test_leak_stopped"]
ONLY_TO_STOP = ("-k", " or ".join([*TO_STOP, "test_clean"]))


def assert_exactly_the_leaks_fail(result, count=LEAKS):
    leaky = {name for name in result.verdicts if "_leak_" in name}
    assert len(leaky) == count
    assert result.verdicts == {
        name: "fail" if name in leaky else "pass" for name in result.verdicts
    }
    assert Counter(result.blamed) == dict.fromkeys(leaky, 1)
    assert (result.code, result.report["verdict"]) == (1, "fail")


def run_shapes(suite, options=(), refused=(), without=""):
    suite.use("test_shapes.py", "deny.py", "without.py")
    command = suite.pytest_command("-oprocsafe_grace=0.02", *options)
    if without:
        command[len(PYTEST) : len(PYTEST)] = ["-p", "without"]
    prefix = [sys.executable, "deny.py", *refused] if refused else []
    return suite.run([*prefix, *command], env={"WITHOUT": without})


HOSTS = {
    "serial": {},
    "xdist": {"options": ONE_WORKER},
    "a lesser kernel": {"without": "children marks"},
    "Python has none": {"options": ONLY_TO_STOP, "without": "pidfd"},
    "the kernel has none": {
        "options": ONLY_TO_STOP,
        "refused": ("ENOSYS", "pidfd_open,pidfd_send_signal"),
    },
    "they may not signal": {"options": ONLY_TO_STOP, "refused": ("EPERM", "pidfd_send_signal")},
    "no prctl": {"refused": ("EPERM", "prctl")},
    "not Linux": {
        "options": ("-k", "not test_leak_daemon and not main_thread"),
        "without": "linux",
    },
}


@pytest.fixture(scope="module")
def shapes(new_suite):
    def run(host):
        suite = new_suite()
        result = run_shapes(suite, **HOSTS[host])
        wait_for(lambda: not suite.survivors(), 20)
        return result

    return at_once(run, HOSTS)


@pytest.mark.parametrize("way", ["serial", "xdist"])
def test_each_shape_fails_its_own_test(shapes, way):
    result = shapes[way].result()
    assert_exactly_the_leaks_fail(result)
    assert result.report["backend"] == "keeper"
    assert f"{LEAKS} failed, 3 passed" in result.output
    assert result.junit_results("test_leak_daemon") == ["failure"]
    assert result.junit[0].get("errors") == "0"
    leaks = dict(zip(result.blamed, result.report["leaks"], strict=True))
    assert (leaks["test_leak_child"]["orphan"], leaks["test_leak_daemon"]["orphan"]) == (
        False,
        True,
    )
    source = (Path(__file__).parents[1] / "planted/test_shapes.py").read_text().splitlines()
    for test, call in {
        "test_leak_child": "plant.child()",
        "test_leak_daemon": "plant.daemon()",
        "test_leak_posix_spawn": "os.posix_spawnp(",
        "test_leak_worker[True]": ".start()",
    }.items():
        file, line = leaks[test]["started_at"].split(":")
        assert (file, call in source[int(line) - 1]) == ("test_shapes.py", True)
    assert "a fork of the test process" in result.output
    assert leaks["test_leak_os_system"]["started_at"] is None


def test_the_same_without_lists_of_children_and_marks(shapes):
    assert_exactly_the_leaks_fail(shapes["a lesser kernel"].result())


@pytest.mark.parametrize("host", ["Python has none", "the kernel has none", "they may not signal"])
def test_the_same_without_pidfds(shapes, host):
    result = shapes[host].result()
    assert_exactly_the_leaks_fail(result, len(TO_STOP))
    assert result.report["findings"] == []


def test_the_portable_backend_takes_over_when_prctl_is_refused(shapes):
    result = shapes["no prctl"].result()
    assert_exactly_the_leaks_fail(result)
    assert result.report["backend"] == "portable"
    assert "portable backend (prctl was refused" in result.output
    assert "it cannot see an orphan that" in result.output


def test_psutil_and_the_environment_alone_find_all_but_what_clears_it(shapes):
    result = shapes["not Linux"].result()
    assert_exactly_the_leaks_fail(result, LEAKS - 2)
    assert result.report["backend"] == "portable"


def test_a_leak_that_hidepid_hides_is_blamed_and_stopped(suite):
    if os.geteuid() != 0:
        pytest.skip("only root can mount /proc with hidepid")
    suite.write(
        "test_it.py",
        """
        import os, plant

        def test_clean():
            assert not os.path.exists("/proc/1")

        def test_hidden():
            process = plant.python("import ctypes; ctypes.CDLL(None).prctl(4, 0)")  # not dumpable
            assert not os.path.exists(f"/proc/{process.pid}")

        def test_plain():
            plant.daemon()
        """,
    )
    script = (
        "mount -o remount,hidepid=2,gid=54321 /proc; "
        'setpriv --bounding-set=-sys_ptrace "$@"; echo "exit $?, left:" /proc/[0-9]*'
    )
    result = suite.run([*as_pid_1(), "sh", "-c", script, "sh", *suite.pytest_command(*IMPATIENT)])
    assert result.blamed == ["test_hidden", "test_plain"]
    assert result.verdicts["test_clean"] == "pass"
    assert "AssertionError" not in result.output
    assert result.output.endswith("exit 1, left: /proc/1\n")


def test_a_foreign_proc_is_could_not_grade(suite):
    suite.write("test_it.py", "def test_it(): pass")
    prefix = [word for word in as_pid_1() if word != "--mount-proc"]
    result = suite.run([*prefix, *suite.pytest_command()])
    assert (result.code, result.report["verdict"]) == (2, "could-not-grade")
    assert "another pid namespace" in result.output


def test_a_leak_shows_beside_the_tests_own_result(suite):
    suite.write(
        "test_it.py",
        """
        import plant, pytest
        from pytest_procsafe import require

        def test_fails():
            plant.child()
            assert "own" == "failure"

        @pytest.mark.xfail
        def test_xfails():
            plant.child()
            assert False

        def test_skips():
            plant.child()
            pytest.skip()

        def test_ungraded():
            plant.child()
            require(False, "own reason")

        @pytest.fixture
        def breaks():
            yield
            raise RuntimeError("own teardown error")

        def test_teardown_breaks(breaks):
            plant.child()
        """,
    )
    result = suite.pytest(*IMPATIENT)
    assert result.code == 1
    assert list(result.verdicts.values()) == ["fail"] * 5
    assert sorted(result.blamed) == sorted(result.verdicts)
    for own in ("'own' == 'failure'", "own reason", "own teardown error"):
        assert own in result.output
    for name in result.verdicts:
        assert f"_ LEAK in {name} _" in result.output
    assert result.junit_results("test_xfails")[0] == "failure"


@pytest.mark.parametrize("backend", ["keeper", "portable"])
def test_a_leak_that_keeps_forking_is_caught_and_ended(suite, backend):
    suite.write(
        "test_it.py",
        """
        import plant

        HOP = "print(flush=True); end = time.time() + 60\\n"
        HOP += "while time.time() < end and not os.fork(): pass\\nos._exit(0)"
        BREED = "def breed(*_): [os.fork() or time.sleep(300) for _ in range(5)]; os._exit(0)\\n"
        BREED += "signal.signal(15, breed)"

        def test_hops():
            plant.python(HOP)

        def test_innocent():
            pass

        def test_breeds_on_term():
            plant.python(BREED)
        """,
    )
    result = suite.pytest(*IMPATIENT, "-o", f"procsafe_backend={backend}")
    assert result.verdicts == {
        "test_hops": "fail",
        "test_innocent": "pass",
        "test_breeds_on_term": "fail",
    }


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_a_leaked_pool_does_not_hang_the_exit(suite, method, scratch):
    suite.write(
        "test_it.py",
        f"""
        import multiprocessing, plant

        def test_closes():
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                pool.map(abs, [1])

        def test_leaks():
            plant.kept.append(multiprocessing.get_context({method!r}).Pool(2))
            plant.kept[-1].map(abs, [1, 2])
        """,
    )
    result = suite.pytest(*IMPATIENT, env={"TMPDIR": str(scratch)})  # short, for its socket
    assert (result.code, result.blamed) == (1, ["test_leaks"] * 2)


def test_many_leaks_make_a_short_message(suite):
    suite.write(
        "test_it.py",
        "import os\ndef test_it(): os.system('for i in $(seq 300); do sleep 300 & done')",
    )
    limited = ["sh", "-c", 'ulimit -n 128; exec "$@"', "sh"]
    result = suite.run([*limited, *suite.pytest_command(*IMPATIENT)])
    assert len({leak["pid"] for leak in result.report["leaks"]}) == 300
    assert "and 288 more" in result.output
    assert len(result.output.splitlines()) < 45


@pytest.mark.parametrize(("when", "alive_later"), [("run", True), ("test", False)])
def test_when_a_leak_is_stopped(suite, when, alive_later):
    suite.write(
        "test_it.py",
        f"""
        import plant

        def test_leaks():
            plant.child()

        def test_later():
            assert (plant.kept[0].poll() is None) is {alive_later}
        """,
    )
    result = suite.pytest(*IMPATIENT, "-o", f"procsafe_stop={when}")
    assert result.verdicts == {"test_leaks": "fail", "test_later": "pass"}


def test_what_is_not_ours_to_signal_is_reported_and_not_waited_for(suite):
    if os.geteuid() != 0:
        pytest.skip("only root can start a process as another user")
    suite.write("test_it.py", "import plant\ndef test_it(): plant.child(user=65534)")
    cannot_kill = ["setpriv", "--bounding-set=-kill,-sys_resource"]
    result = suite.run([*as_pid_1(), *cannot_kill, *suite.pytest_command(*IMPATIENT)])
    assert (result.code, result.blamed) == (1, ["test_it"])
    assert "1 process could not be stopped" in result.output
