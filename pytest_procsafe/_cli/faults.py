"""The faults that `procsafe doctor` plants. Each goes through the interface that users call."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from pytest_procsafe._core.verdict import CouldNotGrade, Verdict, require
from pytest_procsafe._procs.procs import Procs
from pytest_procsafe._scratch.scratch import owned_scratch
from pytest_procsafe._system import table
from pytest_procsafe._watch.watch import Watch

_LEAKY_TESTS = """
import psutil, subprocess, sys, time

# Should we miss them, they end by themselves.
NAP = [sys.executable, "-c", "import time; time.sleep(20)"]
DAEMONIZE = "import subprocess, sys; subprocess.Popen(sys.argv[1:], start_new_session=True, env={})"
kept = []

def test_child():
    subprocess.Popen(NAP)

def test_daemon():
    subprocess.run([sys.executable, "-c", DAEMONIZE, *NAP], check=True)

def test_zombie():
    kept.append(subprocess.Popen([sys.executable, "-c", ""]))
    while psutil.Process(kept[-1].pid).status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.005)
"""

_DIE_OWNING = """
import os, pytest_procsafe
with pytest_procsafe.owned_scratch() as path:
    print(path.parent, end="", flush=True)
    os._exit(0)
"""

Caught = tuple[bool, str]


class FaultOutcome(NamedTuple):
    fault: str
    verdict: Verdict
    seen: str


def plant_all() -> list[FaultOutcome]:
    with owned_scratch() as place, Procs() as procs:
        report = cache(partial(_run_leaky_tests, procs, place))
        faults: dict[str, Callable[[], Caught]] = {
            "a child left running": lambda: _leak(report(), "test_child"),
            "a daemon": lambda: _leak(report(), "test_daemon"),
            "a zombie": lambda: _zombie(report()),
            "a dead owner's directory": lambda: _dead_owner(procs, place / "root"),
            "a stray write": lambda: _stray_write(place / "watched"),
        }
        return [_try(fault, plant) for fault, plant in faults.items()]


def _try(fault: str, plant: Callable[[], Caught]) -> FaultOutcome:
    try:
        caught, seen = plant()
    except CouldNotGrade as error:
        return FaultOutcome(fault, Verdict.COULD_NOT_GRADE, error.reason)
    return FaultOutcome(fault, Verdict.PASS if caught else Verdict.FAIL, seen)


def _run_leaky_tests(procs: Procs, place: Path) -> Any:
    (place / "test_planted.py").write_text(_LEAKY_TESTS)
    (place / "pytest.ini").write_text("[pytest]\n")
    environment = {name: value for name, value in os.environ.items() if "PYTEST_" not in name}
    options = ["--disable-plugin-autoload", "-p", "procsafe", "--procsafe-report=report.json"]
    options += ["-o", "procsafe_grace=0"]
    result = procs.run([sys.executable, "-m", "pytest", *options], cwd=place, env=environment)
    report = place / "report.json"
    require(result.returncode in (0, 1) and report.exists(), f"{result.reason}: {result.stderr}")
    return json.loads(report.read_text())


def _leak(report: Any, test: str) -> Caught:
    pids = [leak["pid"] for leak in report["leaks"] if leak["test"] == f"test_planted.py::{test}"]
    backend = f"the {report['backend']} backend"
    if not pids:
        return False, f"{backend} did not blame {test}"
    if any((process := table.read(pid)) and process.alive for pid in pids):
        return False, f"pid {pids[0]} was blamed on {test}, but not stopped"
    return True, f"pid {pids[0]} was blamed on {test} by {backend}, and stopped"


def _zombie(report: Any) -> Caught:
    pids = [each["pid"] for each in report["zombies"] if each["test"].endswith("::test_zombie")]
    return bool(pids), f"pid {pids[0]} was listed for test_zombie" if pids else "it was not listed"


def _dead_owner(procs: Procs, root: Path) -> Caught:
    environment = {**os.environ, "PROCSAFE_ROOT": str(root)}
    owner = procs.run([sys.executable, "-c", _DIE_OWNING], env=environment)
    require(owner.returncode == 0, f"its owner could not make it: {owner.stderr}")
    directory = Path(owner.stdout)
    require(directory.exists(), "its owner did not leave it behind")
    reaper = procs.run(
        [sys.executable, "-m", "pytest_procsafe", "reap", "--apply"], env=environment
    )
    is_graded = reaper.returncode != Verdict.COULD_NOT_GRADE.exit_code
    require(is_graded, f"the reaper could not judge it: {reaper.stdout}{reaper.stderr}")
    if directory.exists():
        return False, f"it was not reaped: {reaper.stdout}{reaper.stderr}"
    return True, f"{directory.name} was reaped"


def _stray_write(directory: Path) -> Caught:
    directory.mkdir()
    file = directory / "settings.ini"
    file.write_text("old")
    before = file.stat()
    watch = Watch([directory])
    file.write_text("new")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    seen = watch.changes().modified == [file]
    return seen, f"a rewrite that kept size and mtime was {'seen' if seen else 'not seen'}"
