"""The guard, beside bare pytest and the usual autouse fixture around psutil."""

import re
import time
from functools import partial
from importlib.metadata import entry_points
from statistics import median

from benchmarks.measure import best, crowd, heading, in_turns, ms, project, row, run_pytest

PSUTIL_FIXTURE = """
import psutil, pytest

@pytest.fixture(autouse=True)
def no_leaked_processes():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert not set(psutil.Process().children(recursive=True)) - before
"""

# What no guard with a keeper can avoid: the tests must run in a grandchild of the launched
# process, and it must hear of each phase.
FLOOR = """
import os, pytest

for _ in range(2):
    if os.fork():
        os._exit(os.wait()[1])

@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield)

pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup
"""

# Times the tests alone: start-up and collection would only add noise to a figure per test.
STOPWATCH = """
import resource, subprocess, time, pytest

def pytest_addoption(parser):
    parser.addoption("--hold", type=int, default=0)

starts = []

def pytest_runtest_logstart():
    starts.append(time.perf_counter())

@pytest.fixture(scope="session", autouse=True)
def held(pytestconfig):
    children = [subprocess.Popen(["sleep", "600"]) for _ in range(pytestconfig.option.hold)]
    yield
    for child in children:
        child.kill()
        child.wait()

def pytest_terminal_summary(terminalreporter):
    each = (starts[-1] - starts[1]) / (len(starts) - 2) if len(starts) > 2 else 0
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    terminalreporter.write_line(f"each={each} memory={memory}")
"""

CONTENDERS = {
    "bare": (),
    "guard": ("-p", "procsafe"),
    "psutil": ("-p", "psutil_fixture"),
}


def suite(count, body="pass"):
    tests = "".join(f"def test_{number}(): {body}\n" for number in range(count))
    return project(
        {
            "conftest.py": STOPWATCH,
            "psutil_fixture.py": PSUTIL_FIXTURE,
            "test_it.py": f"import subprocess\n{tests}",
        }
    )


def reading(name, work):
    return float(re.search(rf"{name}=(\S+)", work())[1])


def per_test(label, path, *args, peer_path=None):
    runs = {
        name: partial(run_pytest, (name == "psutil" and peer_path) or path, *plugin, *args)
        for name, plugin in CONTENDERS.items()
    }
    each = best(runs, rounds=5, measure=partial(reading, "each"))
    guard, peer = (ms(each[name] - each["bare"]) for name in ("guard", "psutil"))
    row(label, f"guard +{guard}, psutil fixture +{peer}, on pytest's {ms(each['bare'])}")


def main():
    heading("The guard: time added to each test")
    # The peer is slow enough that a few tests measure it.
    with suite(1000) as small, suite(10_000) as large, suite(50) as few:
        per_test("1,000 tests that start nothing", small)
        per_test("10,000 tests that start nothing", large, peer_path=small)
        with crowd(1000):
            per_test("with 1,000 other processes on the host", small, peer_path=few)
        per_test("while a session fixture holds 50 processes", small, "--hold=50", peer_path=few)
        memory = {
            (path, name): reading("memory", partial(run_pytest, path, *CONTENDERS[name]))
            for path in (small, large)
            for name in ("bare", "guard")
        }
        grown = {name: memory[large, name] - memory[small, name] for name in ("bare", "guard")}
        added = (grown["guard"] - grown["bare"]) / 1024
        row("growth of memory from 1,000 to 10,000 tests, beyond pytest's", f"{added:+.1f} MB")
    spawning = "subprocess.run(['true'])"
    with suite(500, spawning) as path, suite(50, spawning) as few:
        per_test("tests that each run a process", path)
        with crowd(1000):
            per_test("the same, with 1,000 other processes", path, peer_path=few)
    whole_runs()
    holders()
    growth()
    many_leaks()
    explaining()


def whole_runs():
    heading("The guard: whole runs, against bare pytest")
    ways = {
        "bare": ("-p", "no:procsafe"),
        "installed": (),
        "guard": ("-p", "procsafe"),
        "two forks and three empty hooks": ("-p", "no:procsafe", "-p", "floor"),
        "psutil fixture": ("-p", "no:procsafe", "-p", "psutil_fixture"),
    }
    # Autoload is on, as for users, but every plugin other than ours is blocked.
    others = {each.name for each in entry_points(group="pytest11")} - {"procsafe"}
    blocked = [f"-pno:{name}" for name in others]
    for count, rounds in {1: 60, 2000: 21}.items():
        tests = "".join(f"def test_{number}(): pass\n" for number in range(count))
        files = {"test_it.py": tests, "psutil_fixture.py": PSUTIL_FIXTURE, "floor.py": FLOOR}
        with project(files) as path:
            run = partial(run_pytest, path, *blocked, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": ""})
            took = in_turns({name: partial(run, *way) for name, way in ways.items()}, rounds)
        # A few per cent are less than the drift of a host, so each round has its own yardstick.
        ratios = {name: median(each[name] / each["bare"] for each in took) for name in ways}
        del ratios["bare"]
        row(
            f"{count:,} trivial tests, on pytest's {ms(median(each['bare'] for each in took))}",
            ", ".join(f"{name} {ratio:.3f}" for name, ratio in ratios.items()),
        )


SURVIVORS = """
import subprocess, numpy, pandas, pytest
held = []

@pytest.mark.parametrize("n", range(20))
def test_it(n):
    BODY
"""


def holders():
    heading("The guard: telling shared from forgotten, with numpy and pandas imported")
    cat = "subprocess.Popen(['cat'], stdin=subprocess.PIPE)"
    bodies = {
        "a test that leaves nothing": f"{cat}.communicate()",
        "a test that leaves a shared process": f"held.append({cat})",
        # Only a thread holds it, so the whole heap is searched in vain, and then collected.
        "a forgotten one, with no grace": f"__import__('_thread').start_new_thread({cat}.wait, ())",
    }
    for label, body in bodies.items():
        files = {"conftest.py": STOPWATCH, "test_it.py": SURVIVORS.replace("BODY", body)}
        grace = ["-o", "procsafe_grace=0"] * ("no grace" in label)
        with project(files) as path:
            guard = ["-p", "procsafe", "--procsafe-leaks=warn", *grace]
            runs = {"bare": partial(run_pytest, path), "guard": partial(run_pytest, path, *guard)}
            each = best(runs, rounds=3, measure=partial(reading, "each"))
        row(label, f"+{ms(each['guard'] - each['bare'])}")


def growth():
    heading("The guard: four times as many")
    zombie = "os.waitid(os.P_PID, os.posix_spawnp('true', ['true'], {}), os.WEXITED | os.WNOWAIT)"
    with suite(300, f"import os; {zombie}") as few, suite(1200, f"import os; {zombie}") as many:
        runs = {path: partial(run_pytest, path, "-p", "procsafe") for path in (few, many)}
        each = best(runs, rounds=3, measure=partial(reading, "each"))
    row(
        "tests that each leave a zombie: 1,200 against 300",
        f"{4 * each[many] / each[few]:.1f} times",
    )


def explaining():
    heading("Explaining a hang")
    loop = "exec 3<&0; for i in $(seq 1000); do cat <&3 & done; wait"
    test = (
        f"import subprocess\ndef test_it(): subprocess.Popen({loop!r}, shell=True, stdin=-1).wait()"
    )
    # pytest-timeout's report waits for the explanation, which is begun 0.1 s before it fires.
    stopwatch = """
        import time, pytest
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_logreport(report):
            yield
            if report.failed and report.when == "call":
                assert "999 more like it" in " ".join(report.longreprtext.split())
                print(f"took={time.time() - report.start - 3 + 0.1}")
        """
    with project({"test_it.py": test, "conftest.py": stopwatch}) as path:
        run = partial(run_pytest, path, "-p", "procsafe", "-p", "timeout", "--timeout=3", expect=1)
        row("a tree of 1,000 processes, to the finished report", ms(reading("took", run)))


def many_leaks():
    heading("The guard: reporting and stopping many leaks")
    for count in (200, 2000):
        loop = f"for i in $(seq {count}); do sleep 600 & done"
        test = f"import os, time\ndef test_it():\n    os.system({loop!r})\n    print(time.time())\n"
        with project({"test_it.py": test}) as path:
            output = run_pytest(path, "-p", "procsafe", "-s", expect=1)
        took = time.time() - float(output.split()[0])
        assert f"{count:,} processes outlived" in output
        row(f"{count:,} leaks, from the test's end to pytest's, grace included", f"{took:.2f} s")


if __name__ == "__main__":
    main()
