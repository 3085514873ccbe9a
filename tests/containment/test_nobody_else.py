"""A contained test can reach no stranger, and nothing in the container outlives it."""

import sys

import pytest
from suites import IMPATIENT, ONE_WORKER, PROCSAFE, XDIST
from throwaway import ONLY_THERE, UNHARMED, WHO, Throwaway

CONTAIN = "--procsafe-contain"
HEADER = ONLY_THERE + "import signal, socket, subprocess, time, pytest\nfrom pathlib import Path\n"
KILLERS = f"""{HEADER}
def test_pkill():
    subprocess.run(["pkill", "-9", "-f", "a-strangers"])

def test_killall():
    subprocess.run("! command -v killall || killall -9 sleep", shell=True)

def test_kill_everything():
    child = subprocess.Popen(["sleep", "60"])
    os.kill(-1, signal.SIGKILL)
    assert child.wait() == -9

def test_afterwards():
    assert os.getuid() == int(os.environ["UID"]), "the uid has changed"
    assert os.getuid() == 0 or "CapEff:\\t{"0" * 16}" in Path("/proc/self/status").read_text()
"""


@pytest.mark.parametrize(
    ("who", "workers"), [("root", ()), ("user", ()), ("user", XDIST)], ids=["root", "user", "xdist"]
)
def test_killing_by_name_or_everything_reaches_no_stranger(suite, who, workers):
    suite.write("test_it.py", KILLERS)
    machine = Throwaway(suite, who)
    result = machine.pytest(CONTAIN, "test_it.py", *workers, env={"UID": str(machine.uid)})
    assert (result.code, [*result.verdicts.values()]) == (0, ["pass"] * 4)
    assert "procsafe: contained, with its own processes, /dev/shm, /tmp" in result.output
    assert machine.aftermath == UNHARMED


def test_uncontained_the_same_test_kills_the_stranger(suite):
    suite.write("test_it.py", KILLERS)
    machine = Throwaway(suite)
    machine.pytest("-k", "test_pkill", guard=True)
    assert machine.aftermath["dead"] == ["a-strangers-server"]


def test_a_test_that_kills_pytest_by_name_leaves_a_true_verdict(suite, worker):
    killer = "def test_it():\n    subprocess.run('pkill -9 -f .', shell=True)\n    time.sleep(60)\n"
    suite.write("test_it.py", HEADER + killer)
    machine = Throwaway(suite)
    result = machine.pytest(CONTAIN, *worker)
    assert result.code == (1 if worker else 128 + 9)  # xdist calls a dead worker's test a failure
    assert "killed by SIGKILL while running test_it.py::test_it" in result.output
    assert machine.aftermath == UNHARMED


KILL_OURS = f"""{ONLY_THERE}
import contextlib, psutil, sys, time
run = psutil.Popen(sys.argv[2:])
while not os.path.exists("ready"):
    time.sleep(0.01)
names = {{}}
for each in (run, *run.children(recursive=True)):
    with contextlib.suppress(psutil.NoSuchProcess):  # the test's shell, or an idle worker
        names[each] = each.name()
ours = [each for each in names if names[each] != "sleep"]
keepers = [each for each in ours if names[each] == "keeper"]
victims = {{"front": [run], "keeper": keepers[:1], "last keeper": keepers[-1:], "all": ours}}
for each in victims[sys.argv[1]]:
    with contextlib.suppress(psutil.NoSuchProcess):
        each.kill()
run.wait()
"""
DAEMON = f"""{HEADER}
def test_it():
    subprocess.run("trap '' TERM; setsid sleep 60 & mktemp -p /tmp; touch ready", shell=True)
    time.sleep(60)
"""


@pytest.mark.parametrize(
    ("victim", "workers"),
    [
        ("front", ()),
        ("keeper", ()),
        ("all", ()),
        ("front", ONE_WORKER),
        ("keeper", ONE_WORKER),
        ("last keeper", ONE_WORKER),
    ],
)
def test_kill_to_any_of_ours_leaves_nothing(suite, victim, workers):
    suite.write("test_it.py", DAEMON)
    command = suite.pytest_command(CONTAIN, *workers, guard=False)
    machine = Throwaway(suite)
    result = machine.run([sys.executable, "-c", KILL_OURS, victim, *command])
    assert result.code == 0
    assert machine.aftermath == UNHARMED
    assert result.report["verdict"] != "pass"


def test_a_leak_is_still_named(suite, worker):
    leak = "def test_it():\n    subprocess.run('setsid sleep 60 >/dev/null 2>&1 &', shell=True)\n"
    suite.write("test_it.py", HEADER + leak)
    machine = Throwaway(suite)
    result = machine.pytest(CONTAIN, *IMPATIENT, *worker)
    assert (result.code, result.blamed) == (1, ["test_it"])
    assert machine.aftermath == UNHARMED


FIXED = f"""{HEADER}
@pytest.mark.parametrize("n", [0, 1])
def test_both_at_once(n):
    os.mkdir("/tmp/fixed")
    with socket.create_server(("127.0.0.1", 8123)):
        socket.create_connection(("127.0.0.1", 8123)).close()
        Path(str(n)).touch()
        while not Path(str(1 - n)).exists():
            time.sleep(0.01)
    os.rmdir("/tmp/fixed")
"""


@pytest.mark.parametrize("who", WHO)
def test_with_their_own_network_workers_can_have_one_port_and_path(suite, who):
    suite.write("test_it.py", FIXED)
    machine = Throwaway(suite, who)
    assert machine.pytest(f"{CONTAIN}=network", *XDIST).code == 0
    assert machine.aftermath == UNHARMED


def test_a_plugin_that_needs_the_controllers_network_is_named(suite):
    result = Throwaway(suite).pytest(f"{CONTAIN}=network", *XDIST, "-p", "rerunfailures")
    assert result.code == 4
    assert "-p no:rerunfailures" in result.output


def test_a_deadline_blames_none_of_our_own_processes(suite):
    suite.use("clock.py")
    suite.write("test_it.py", HEADER + "def test_it(): Path('ready').touch(); time.sleep(60)")
    machine = Throwaway(suite)
    result = machine.pytest(CONTAIN, *XDIST, "-pclock", "--procsafe-timeout=1")
    assert (result.code, result.report["leaks"]) == (2, [])
    assert machine.aftermath == UNHARMED


def test_otherwise_the_network_is_the_hosts(suite):
    connect = "def test_it():\n    socket.create_connection(('127.0.0.1', 8123)).close()\n"
    suite.write("test_it.py", HEADER + connect)
    machine = Throwaway(suite)
    assert machine.pytest("-o", "procsafe_contain=host").code == 0
    assert machine.aftermath["reached"] == ["tcp"]


@pytest.mark.parametrize(
    ("host", "options", "cause"),
    [
        ("neither", (), "making a namespace: Operation not permitted"),
        ("no mounts", (), "making the mounts private: Operation not permitted"),
        ("no /proc", (), "mounting /proc: Operation not permitted"),
        ("namespaces", ("-oprocsafe_backend=portable",), "procsafe_backend asks for it"),
    ],
)
def test_where_it_is_refused_nothing_runs(suite, host, options, cause):
    suite.write("conftest.py", "open('ran', 'w').close()")
    machine = Throwaway(suite, host=host)
    result = machine.pytest(CONTAIN, *options)
    (reason,) = result.reasons("could-not-grade")
    assert result.code == 2
    assert cause in reason
    assert reason in result.output
    assert result.junit_results("containment") == ["error"]
    assert not (suite.path / "ran").exists()
    assert machine.aftermath == UNHARMED


@pytest.mark.parametrize("who", WHO)
def test_any_command_can_be_contained(suite, who):
    script = "pkill -9 -f 'a-[s]trangers'; rm /tmp/strangers; echo 123 > /tmp/left; exit 3"
    machine = Throwaway(suite, who)
    run = [*PROCSAFE, "run", "--contain", f"--report={suite.report_path}"]
    result = machine.run([*run, "sh", "-c", f"test -e /run/throwaway || exit; {script}"])
    assert result.code == 3
    assert result.report["litter"] == [{"path": "/tmp/left", "bytes": 4, "test": None}]
    assert machine.aftermath == UNHARMED


def test_a_command_that_cannot_be_contained_is_not_run(suite):
    result = Throwaway(suite, host="neither").run([*PROCSAFE, "run", "--contain", "touch", "ran"])
    assert result.code == 2
    assert "cannot be contained" in result.output
    assert not (suite.path / "ran").exists()


@pytest.mark.parametrize(("outer", "code"), [([], 2), (["--contain"], 0)])
def test_pytest_main_runs_only_within_a_container(suite, outer, code):
    suite.write("test_it.py", "def test_it(): pass")
    program = f"import pytest; exit(pytest.main(['-p', 'procsafe', '{CONTAIN}']))"
    result = Throwaway(suite).run([*PROCSAFE, "run", *outer, sys.executable, "-c", program])
    assert result.code == code
    assert ("procsafe run --contain" in result.output) == bool(code)


@pytest.mark.parametrize("host", ["namespaces", "neither"])
def test_the_doctor_says_what_the_host_allows_and_how_to_allow_the_rest(suite, host):
    result = Throwaway(suite, host=host).run([*PROCSAFE, "doctor"])
    has_them = host == "namespaces"
    assert result.code == 0
    for feature in ("namespaces for containment", "namespaces for the sandbox"):
        assert f"{'has   ' if has_them else 'LACKS '} {feature}" in result.output
    assert "LACKS  Landlock" in result.output or host != "neither"
    for fix in ("kernel.apparmor_restrict_unprivileged_userns=0", "seccomp=unconfined"):
        assert (fix in result.output) != has_them
