"""Writes small projects and runs real pytest subprocesses on them."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

PYTEST = [sys.executable, "-m", "pytest"]
PROCSAFE = [sys.executable, "-m", "pytest_procsafe"]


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
            if not name.startswith(("PYTEST_", "PYTHONDONTWRITEBYTECODE", "COV", "CI"))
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

    def result(self, code, output):
        text = output.decode(errors="replace")
        print(text)
        return Result(
            code,
            text,
            json.loads(self.report_path.read_bytes()) if self.report_path.exists() else None,
            ElementTree.parse(self.junit_path).getroot() if self.junit_path.exists() else None,
        )
