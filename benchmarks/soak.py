"""On a loaded machine: runs ended at random moments, by signals, KILL to each of our own
processes or kills by name; cancelled runs with a busy PostgreSQL; and many clean tests.

It kills by name, so it goes on only in namespaces of its own.
"""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from glob import glob
from pathlib import Path

import psutil

from benchmarks.measure import ENVIRONMENT, PYTEST, heading, project, row, run_pytest
from pytest_procsafe import Procs

RUNS = 500
CLEAN_TESTS = 10_000
SIGNALS = ["INT", "TERM", "KILL", "HUP", "QUIT", "SEGV", "ABRT", "ALRM", "USR1"]

# It never finishes, so a pass can only be a false one. Not os.system, which ignores INT and QUIT.
ENDLESS = """
import resource, subprocess, time, pytest
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

@pytest.fixture(scope="session")
def server():
    subprocess.run("trap '' TERM INT HUP; env -i setsid sleep 600 &", shell=True)

@pytest.mark.leaves_processes(reason="on purpose")
@pytest.mark.parametrize("n", range(2000))
def test_it(server, procs, scratch, n):
    (scratch / "file").write_text("data")
    procs.spawn(["sh", "-c", "setsid sleep 600 & exec sleep 600"])
    if n % 5 == 0:
        subprocess.run("setsid sleep 600 &", shell=True)
    time.sleep(0.02)
"""

CLEAN = f"""
import multiprocessing, os, subprocess, pytest

@pytest.fixture(scope="session")
def server():
    with subprocess.Popen(["sh"], stdin=-1, stdout=-1, bufsize=0) as shell:
        yield shell

def waited_for(procs, server): subprocess.run(["true"])
def short_orphan(procs, server): subprocess.run("sleep 0.005 &", shell=True)
def pipeline(procs, server): subprocess.run("yes | head -1", shell=True)
def owned(procs, server): procs.spawn(["sh", "-c", "setsid sleep 600 & exec sleep 600"])
def killed_daemon(procs, server):
    os.kill(int(subprocess.check_output("setsid sleep 600 >&- & echo $!", shell=True)), 9)
def servers_helper(procs, server):
    server.stdin.write(b"(sleep 0.05 &); echo\\n")
    server.stdout.readline()
def forked(procs, server):
    worker = multiprocessing.get_context("fork").Process(target=abs, args=[1])
    worker.start()
    worker.join()

WAYS = [waited_for, short_orphan, pipeline, owned, killed_daemon, servers_helper, forked]

@pytest.mark.parametrize("n", range({CLEAN_TESTS}))
def test_it(procs, server, n):
    WAYS[n % len(WAYS)](procs, server)
"""


BUSY_DATABASE = """
import os, time
from pytest_procsafe import owned_scratch

def test_it(procs):
    user = "nobody" if os.geteuid() == 0 else None
    with owned_scratch(user=user) as data:
        as_owner = {"user": user, "cwd": data}
        procs.run(["initdb", "--no-sync", "db"], **as_owner).assert_passed()
        server = ["postgres", "-D", "db", "-k", str(data), "-h", "", "-c", "fsync=off"]
        procs.spawn(server, ready_output="ready to accept", stop_timeout=30, **as_owner)
        bench = ["pgbench", "-h", str(data), "postgres"]
        procs.run([*bench, "-i"], **as_owner).assert_passed()
        procs.spawn([*bench, "-c4", "-T600", "-P1"], ready_output="progress", **as_owner)
        print("busy", flush=True)
        time.sleep(600)
"""
NAMES = [["pytest"], ["python"], ["-f", "pytest"], ["-f", "procsafe"], ["keeper"]]
# A pid 1 is safe from every kill inside its namespace.
OWN_NAMESPACES = [
    "unshare",
    *(["-r"] if os.geteuid() else []),
    "-pfi",
    "--mount-proc",
    "--kill-child",
]


def working_in(path):
    everyone = psutil.process_iter(["cwd"])
    return [each for each in everyone if each.info["cwd"] == str(path.resolve())]


def ours(run):
    """The fronts, witnesses, keepers and runners: all but what the tests start."""
    with suppress(psutil.Error):
        found = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
        return [each for each in found if each.name() not in ("sleep", "sh", "setsid", "env")]
    return []


def strike(run, chance):
    """Returns how."""
    way = chance.choice(["signal", "signal", "one of ours", "by name"])
    if way == "signal":
        number = signal.Signals[f"SIG{chance.choice(SIGNALS)}"]
        chance.choice([os.kill, os.killpg])(run.pid, number)
    elif way == "by name":
        subprocess.run(["pkill", "-9", *chance.choice(NAMES)])
    elif processes := ours(run):
        with suppress(psutil.Error):
            chance.choice(processes).kill()
    return way


def one_run(seed, path):
    """As pid 1 of a namespace. Prints what happened."""
    assert os.getpid() == 1
    chance, report = random.Random(seed), path / f"report-{seed}.json"
    workers = chance.choice([[], [], ["-p", "xdist", "-n2"]])
    program = chance.choice([PYTEST[:3], [str(Path(sys.executable).with_name("pytest"))]])
    options = ["-p", "procsafe", "-o", "procsafe_grace=0.05", f"--procsafe-report={report}"]
    with subprocess.Popen(
        ["sh", "-c", 'ulimit -c 0; exec "$@"', "sh", *program, *PYTEST[3:], *options, *workers],
        cwd=path,
        env=ENVIRONMENT | {"PROCSAFE_ROOT": str(path / "root")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as run:
        time.sleep(chance.uniform(0.05, 3 if workers else 1.5))
        way = strike(run, chance)
        print(way)
        try:
            # A run goes on without its witness or one worker, or if nothing had that name.
            output = run.communicate(timeout=40 if way == "signal" else 1)[0]
        except subprocess.TimeoutExpired:
            run.kill()
            output = run.communicate()[0]
            print("went on after a signal" if way == "signal" else "went on")
            if way == "signal":
                print(seed, output.decode()[-2000:], file=sys.stderr)
    if b"cut short" in output:
        print("in tests")
    if run.returncode == 0 or (
        report.exists() and json.loads(report.read_text())["verdict"] == "pass"
    ):
        print("false pass")
    psutil.wait_procs(working_in(path), timeout=20)  # after KILL, the keeper is still at work
    if left := working_in(path):
        print("left a process")
        print(
            seed, way, [each.cmdline() for each in left], output.decode()[-2000:], file=sys.stderr
        )


def cancel_a_database(seed, path):
    """As pid 1 of a namespace, with shared memory of its own."""
    assert os.getpid() == 1
    subprocess.run(["mount", "-t", "tmpfs", "none", "/dev/shm"], check=True)
    number = [signal.SIGTERM, signal.SIGKILL, signal.SIGINT][seed % 3]
    environment = ENVIRONMENT | {"PATH": f"{postgres_directory()}:{os.environ['PATH']}"}
    with subprocess.Popen(
        [*PYTEST, "-s", "-p", "procsafe"],
        cwd=path,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as run:
        said = b""
        while b"busy" not in said:  # a child's echo may come between the word and its newline
            line = run.stdout.readline()
            assert line, f"the database never got busy:\n{said.decode()}"
            said += line
        os.killpg(run.pid, number)
        run.communicate()
    psutil.wait_procs([each for each in psutil.process_iter() if each.pid != 1], timeout=60)
    segments = Path("/proc/sysvipc/shm").read_text().splitlines()[1:]
    print("stranded" if segments or os.listdir("/dev/shm") else "released")


def postgres_directory():
    found = [shutil.which("initdb"), *glob("/usr/lib/postgresql/*/bin/initdb")]
    return next((os.path.dirname(each) for each in found if each), None)


def count(job, runs, path, at_once):
    def in_namespaces(seed):
        command = [
            *OWN_NAMESPACES,
            sys.executable,
            "-m",
            __spec__.name,
            job.__name__,
            str(seed),
            path,
        ]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

    with ThreadPoolExecutor(at_once) as pool:
        return Counter("".join(pool.map(in_namespaces, range(runs))).splitlines())


def main():
    heading("Soak, with twice as many runs at once as there are cores")
    for inherited in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):  # `&` and nohup ignore them
        signal.signal(inherited, signal.SIG_DFL)
    with project({"test_it.py": ENDLESS}) as path:
        seen = count(one_run, RUNS, path, 2 * os.cpu_count())
        left = len(os.listdir(path / "root"))
        reap = [sys.executable, "-m", "pytest_procsafe", "reap", "--apply"]
        subprocess.run(
            reap, env=ENVIRONMENT | {"PROCSAFE_ROOT": str(path / "root")}, capture_output=True
        )
        unreaped = len(os.listdir(path / "root"))
    ways = ", ".join(f"{seen[way]} {way}" for way in ("signal", "one of ours", "by name"))
    row(f"{RUNS} runs struck ({ways}); with processes running", seen["in tests"])
    row("false passes", seen["false pass"])
    row("runs that left a process", seen["left a process"])
    row("runs that a signal did not end", seen["went on after a signal"])
    row("directories left; after reap --apply", f"{left}; {unreaped}")
    if postgres_directory():
        with project({"test_it.py": BUSY_DATABASE}) as path:
            row(
                "cancelled runs with a busy PostgreSQL: its shared memory",
                dict(count(cancel_a_database, 6, path, 2)),
            )
    with Procs() as load, project({"test_it.py": CLEAN}) as path:
        for _ in range(os.cpu_count()):
            load.spawn(["sh", "-c", "while :; do :; done"])
        output = run_pytest(path, "-p", "procsafe", "-p", "xdist", "-n2", expect=None)
    row(f"{CLEAN_TESTS:,} clean tests that start processes, under load", output.splitlines()[-1])


if __name__ == "__main__":
    if sys.argv[1:]:
        globals()[sys.argv[1]](int(sys.argv[2]), Path(sys.argv[3]))
    else:
        main()
