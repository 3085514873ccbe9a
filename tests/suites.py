"""Writes small projects and runs real pytest subprocesses on them."""

import json
import os
import re
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

PYTEST = [sys.executable, "-m", "pytest"]
PROCSAFE = [sys.executable, "-m", "pytest_procsafe"]

XDIST = ("-p", "xdist", "-n2")
# A worker costs as much as a whole run without xdist, so have two only where that matters.
ONE_WORKER = ("-p", "xdist", "-n1")
# For runs that plant leaks, and for runs that must raise no alarm however loaded the machine.
IMPATIENT = ("-o", "procsafe_grace=0.1")
PATIENT = ("-o", "procsafe_grace=20")


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def at_once(run, cases):
    """For runs that mostly wait. Gives a future for each case, so that an error fails only one."""
    with ThreadPoolExecutor(len(cases)) as threads:
        return {case: threads.submit(run, case) for case in cases}


def as_pid_1():
    """The prefix that runs a command in a pid namespace of its own, where we may make one."""
    prefix = ["unshare", *(["-r"] if os.geteuid() else []), "-pf", "--mount-proc", "--kill-child"]
    with suppress(FileNotFoundError):
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    pytest.skip("this user cannot make a pid namespace")


def file_of(case):
    """The test module of one of several cases that share a run."""
    return f"test_{re.sub(r'[^a-zA-Z0-9]+', '_', case)}.py"


@dataclass
class Result:
    code: int
    output: str
    report: dict | None
    junit: ElementTree.Element | None

    @property
    def verdicts(self):
        """Each test's verdict, by its id without the file."""
        return {row["id"].split("::", 1)[-1]: row["verdict"] for row in self.report["tests"]}

    @property
    def blamed(self):
        """The owner of each leaked process: its fixture, else its test, else None for the run."""
        leaks = self.report["leaks"]
        return [
            each["fixture"] or (each["test"] and each["test"].split("::")[-1]) for each in leaks
        ]

    def of_case(self, case):
        """With only the tests, and their processes, that `Suite.write_cases` wrote for it."""
        print(self.output)  # for pytest to show with a failure
        file = file_of(case)
        rows = {
            kind: [row for row in self.report[kind] if (row[key] or "").split("::")[0] == file]
            for kind, key in {"tests": "id", "leaks": "test", "shared": "test"}.items()
        }
        junit = ElementTree.Element("testsuite")
        junit.extend(
            each
            for each in self.junit.iter("testcase")
            if f"{each.get('classname').split('.')[0]}.py" == file
        )
        return replace(self, report=self.report | rows, junit=junit)

    def reasons(self, verdict):
        """Of the tests and the findings that have this verdict."""
        rows = [*self.report["tests"], *self.report["findings"]]
        return [row["reason"] for row in rows if row["verdict"] == verdict]

    def junit_results(self, name):
        """The elements, such as `failure`, of the test cases with this name."""
        cases = [case for case in self.junit.iter("testcase") if case.get("name") == name]
        assert cases, name
        return [each.tag for case in cases for each in case if not each.tag.startswith("system")]


class Suite:
    def __init__(self, directory: Path):
        self.path = directory / "project"
        self.path.mkdir()
        self.report_path = directory / "report.json"
        self.junit_path = directory / "junit.xml"
        (directory / "tmp").mkdir()
        # Cached bytecode stays on, as it is for users: some faults show only with it.
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PYTEST_", "PYTHONDONTWRITEBYTECODE", "COV", "CI", "TOX_"))
        } | {
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PROCSAFE_ROOT": str(directory / "root"),
            "TMPDIR": str(directory / "tmp"),
            "COLUMNS": "100",
        }
        self.write("pytest.ini", "[pytest]\n")

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def write_cases(self, cases, preamble=""):
        """Each case's code as a module of its own, for one run of them all."""
        for case, code in cases.items():
            self.write(file_of(case), preamble + code)

    def pytest_command(self, *args, guard=True):
        """Without the guard, the plugin is loaded as if it were only installed."""
        return [
            *PYTEST,
            *("-p", "procsafe" if guard else "pytest_procsafe"),
            f"--procsafe-report={self.report_path}",
            f"--junitxml={self.junit_path}",
            *args,
        ]

    def pytest(self, *args, guard=True, **options):
        return self.run(self.pytest_command(*args, guard=guard), **options)

    def run(self, argv, *, env=None, timeout=120, **options):
        finished = subprocess.run(
            argv,
            env=self.env | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=timeout,
            **{"cwd": self.path, "stdin": subprocess.DEVNULL} | options,
        )
        return self.result(finished.returncode, finished.stdout)

    @contextmanager
    def start(self, argv, **options):
        """In a session of its own, so that its whole group can be signalled."""
        defaults = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "start_new_session": True,
        }
        with subprocess.Popen(argv, cwd=self.path, env=self.env, **defaults | options) as process:
            try:
                yield process
            finally:
                process.kill()

    def finish(self, process):
        output = process.communicate(timeout=120)[0]
        return self.result(process.returncode, output)

    def wait_for_file(self, name):
        wait_for((self.path / name).exists)

    def survivors(self):
        """The live processes that work in the project, found without any code of ours."""
        found = []
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{pid}/cwd") == str(self.path.resolve()):
                    found.append(psutil.Process(pid))
        return found

    def use(self, *names):
        """Copy files from tests/planted into the project."""
        for name in names:
            self.write(name, (Path(__file__).parent / "planted" / name).read_text())

    def result(self, code, output):
        text = output.decode(errors="replace")
        print(text)
        return Result(
            code,
            text,
            json.loads(self.report_path.read_bytes()) if self.report_path.exists() else None,
            ElementTree.parse(self.junit_path).getroot() if self.junit_path.exists() else None,
        )
