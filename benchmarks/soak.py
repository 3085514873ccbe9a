"""On a loaded machine: runs ended by random signals at random moments, and many clean tests."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter

import psutil

from benchmarks.measure import ENVIRONMENT, PYTEST, heading, project, row, run_pytest
from pytest_procsafe import Procs

RUNS = 200
CLEAN_TESTS = 10_000
SIGNALS = ["INT", "TERM", "KILL", "HUP", "QUIT", "SEGV", "ABRT", "ALRM", "USR1"]

# It never finishes, so a pass can only be a false one.
ENDLESS = """
import os, resource, time, pytest
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

@pytest.fixture(scope="session")
def server():
    os.system("trap '' TERM INT HUP; env -i setsid sleep 600 &")

@pytest.mark.leaves_processes(reason="on purpose")
@pytest.mark.parametrize("n", range(2000))
def test_it(server, procs, scratch, n):
    (scratch / "file").write_text("data")
    procs.spawn(["sh", "-c", "setsid sleep 600 & exec sleep 600"])
    if n % 5 == 0:
        os.system("setsid sleep 600 &")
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


def working_in(path):
    everyone = psutil.process_iter(["cwd"])
    return [each for each in everyone if each.info["cwd"] == str(path.resolve())]


def one_run(path, chance, environment):
    """What went wrong, and whether the run had got as far as its tests."""
    report = path / "report.json"
    report.unlink(missing_ok=True)
    workers = chance.choice([[], [], ["-p", "xdist", "-n2"]])
    options = ["-p", "procsafe", "-o", "procsafe_grace=0.05", f"--procsafe-report={report}"]
    with subprocess.Popen(
        ["sh", "-c", 'ulimit -c 0; exec "$@"', "sh", *PYTEST, *options, *workers],
        cwd=path,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as run:
        time.sleep(chance.uniform(0.05, 4 if workers else 2))
        number = signal.Signals[f"SIG{chance.choice(SIGNALS)}"]
        send = chance.choice([os.kill, os.killpg])
        send(run.pid, number)
        try:
            output = run.communicate(timeout=40)[0]
        except subprocess.TimeoutExpired:
            # Python drops an interrupt that lands in a finalizer, with or without us.
            run.kill()
            output = run.communicate()[0]
            yield f"went on after {number.name}"
    if b"cut short" in output:
        yield "in tests"
    if run.returncode == 0 or (
        report.exists() and json.loads(report.read_text())["verdict"] == "pass"
    ):
        yield "false pass"
    psutil.wait_procs(working_in(path), timeout=10)  # after KILL, the keeper is still at work
    if working_in(path):
        yield "left a process"


def main():
    heading("Soak, with as many busy processes as cores")
    for inherited in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):  # `&` and nohup ignore them
        signal.signal(inherited, signal.SIG_DFL)
    with Procs() as load:
        for _ in range(os.cpu_count()):
            load.spawn(["sh", "-c", "while :; do :; done"])
        with project({"test_it.py": ENDLESS}) as path:
            environment = ENVIRONMENT | {"PROCSAFE_ROOT": str(path / "root")}
            chance = random.Random(0)
            seen = Counter(what for _ in range(RUNS) for what in one_run(path, chance, environment))
            left = len(os.listdir(path / "root"))
            reap = [sys.executable, "-m", "pytest_procsafe", "reap", "--apply"]
            subprocess.run(reap, env=environment, capture_output=True)
            unreaped = len(os.listdir(path / "root"))
        row(f"{RUNS} runs ended by a signal; with processes running", seen.pop("in tests", 0))
        row("false passes", seen.pop("false pass", 0))
        row("runs that left a process", seen.pop("left a process", 0))
        row("runs that the signal did not end", dict(seen) or 0)
        row("directories left; after reap --apply", f"{left}; {unreaped}")
        with project({"test_it.py": CLEAN}) as path:
            output = run_pytest(path, "-p", "procsafe", "-p", "xdist", "-n2", expect=None)
        row(f"{CLEAN_TESTS:,} clean tests that start processes", output.splitlines()[-1])


if __name__ == "__main__":
    main()
