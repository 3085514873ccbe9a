"""The search beside mutmut, on the same changes: the time, and the new assertions made to fail.

With no argument, the change is our planted one. Given a repository, each commit is taken against
its parent, in a clone, with the tests that it touched. This Python must be able to run them.
mutmut runs broken code unconfined, so give it a real project only on a disposable machine.
"""

import argparse
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter

from benchmarks.controls import commit, git
from benchmarks.measure import ENVIRONMENT, PROCSAFE, PYTEST, heading, project, row
from pytest_procsafe import owned_scratch
from pytest_procsafe._controls.gate import novelty
from pytest_procsafe._controls.gate.git import Difference
from pytest_procsafe._controls.source.project import Project
from pytest_procsafe._controls.source.sources import Sources

PLANTED = runpy.run_path(str(Path(__file__).parents[1] / "tests/controls/planted.py"))
# The planted change brings the tests, and mends these faults.
FAULTS = {".lower()": "", "0 <= percent <= 100": "0 <= percent", ">= self.limit": "> self.limit"}

# Notes the assertions that each mutant makes fail, by the rule that the gate uses. mutmut would
# stop at a mutant's first failure, so it is also given the benefit of running every test.
NOTE_FAILURES = """
import os
from pathlib import Path

import pytest
from pytest_procsafe._controls.source.project import Project
from pytest_procsafe._controls.source.sources import Source
from pytest_procsafe._controls.trial.failures import checks_behind

PROJECT = Project(Path.cwd(), lambda path: False)
SOURCES = [Source(PROJECT.root / name) for name in {files!r}]
ASSERTIONS = [a for source in SOURCES for f in source.functions for a in f.assertions]


def pytest_configure(config):
    config.option.maxfail = 0


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(call):
    report = yield
    if call.excinfo and "__mutmut_" in os.environ.get("MUTANT_UNDER_TEST", ""):
        with open({notes!r}, "a") as file:
            for assertion in checks_behind(call.excinfo.value, ASSERTIONS, PROJECT):
                print(PROJECT.relative(assertion.key), file=file)
    return report
"""


class Change:
    """The last commit of a checkout that is ours to write in."""

    def __init__(self, path, env, options=(), limit=600):
        self.path, self.options, self.limit = path.resolve(), [*options], limit
        tops = [str(self.path), str(self.path / "src"), env.get("PYTHONPATH")]
        self.env = env | {"PYTHONPATH": os.pathsep.join(filter(None, tops))}
        layout = Project(self.path, lambda file: file.match("test_*.py") or file.match("*_test.py"))
        difference = Difference.since("HEAD^", self.path)
        touched = novelty.in_difference(difference, Sources(), layout.is_test_code).functions
        self.tests = sorted(
            f"{layout.shown(each.source.path)}::{each.qualname.replace('.', '::')}"
            for each in touched
            if each.is_named_as_test
        )
        modules = filter(layout.is_under_test, difference.files)
        self.modules = [layout.shown(file) for file in modules if file.exists()]
        self.assertions = []

    def run(self, argv):
        """Its time, and its output. It is stopped at the limit, with all that it has started."""
        argv = [*PROCSAFE, "run", f"--timeout={self.limit}", "--", *argv]
        began = perf_counter()
        done = subprocess.run(argv, cwd=self.path, env=self.env, capture_output=True, text=True)
        return perf_counter() - began, done.stdout + done.stderr

    def gate(self, search):
        with owned_scratch() as scratch:
            report = scratch / "report.json"
            gate = ["--procsafe-gate=HEAD^", search, f"--procsafe-report={report}"]
            time, output = self.run(
                [*PYTEST, "-ppytest_procsafe", *gate, *self.options, *self.tests]
            )
            self.assertions = json.loads(report.read_bytes()).get("assertions")
        if not self.assertions:
            raise SystemExit(f"the gate asked about no assertion:\n{output}")
        found = [each for each in self.assertions if each["proof"] or each["suggestion"]]
        kinds = Counter(each["proof"] for each in found if each["proof"])
        by = "".join(f", {count} {proof}" for proof, count in kinds.most_common())
        row(search, f"{len(found)} of {len(self.assertions)} in {time:.1f} s{by}")

    def mutmut(self):
        """After `gate`. It mutates the modules that the change touched, and runs the same tests."""
        if not find_spec("mutmut"):
            return row("mutmut", "is not installed: see benchmarks/requirements.txt")
        places, notes = [each["at"] for each in self.assertions], self.path / "failed-assertions"
        files = sorted({place.rpartition(":")[0] for place in places})
        plugin = NOTE_FAILURES.format(files=files, notes=str(notes))
        settings = {
            "source_paths": self.modules,
            "also_copy": [
                name
                for name in [
                    *git(self.path, "ls-files", "-z").split("\0")[:-1],
                    *ignored_in(self.path),
                ]
                if name not in self.modules and (self.path / name).is_file()
            ],
            "pytest_add_cli_args": ["-pnote_failures", *self.options],
            "pytest_add_cli_args_test_selection": self.tests,
        }
        for name in settings["also_copy"]:  # mutmut makes no directory for a file that it copies
            (self.path / "mutants" / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / "mutants/note_failures.py").write_text(plugin)
        with open(self.path / "pyproject.toml", "a") as file:
            print(
                "\n[tool.mutmut]",
                *(f"{k} = {json.dumps(v)}" for k, v in settings.items()),
                sep="\n",
                file=file,
            )
        time, output = self.run([sys.executable, "-m", "mutmut", "run"])
        if "Running mutation testing" not in output and time < self.limit:
            reasons = re.findall(r"(?:Stopping early|[Ff]ailed to|\w+Error:).*", output)
            return row("mutmut", f"cannot run: {(reasons or [output])[-1][:200]}")
        failed = notes.read_text().splitlines() if notes.exists() else []
        found = sum(place in failed for place in places)
        cut_off = ", when it was cut off" * (time >= self.limit)
        row("mutmut", f"{found} of {len(places)} in {time:.1f} s{cut_off}")


def ignored_in(path):
    """What git ignores there, without the content of whole directories."""
    options = ["-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    return git(path, "ls-files", *options).split("\0")[:-1]


def main():
    heading("Assertions shown failing in the planted change, which was written with the search")
    old = PLANTED["SHOP"]
    for right, wrong in FAULTS.items():
        old = old.replace(right, wrong)
    with project({"shop/__init__.py": old, "tests/test_sound.py": ""}) as path:
        commit(path)
        (path / "shop/__init__.py").write_text(PLANTED["SHOP"])
        (path / "tests/test_sound.py").write_text(PLANTED["SOUND"])
        commit(path)
        change = Change(path, ENVIRONMENT)
        change.gate("--procsafe-suggest")
        change.gate("--procsafe-prove")
        change.mutmut()


def compare(repository, commits, options, limit):
    # A project's tests need its plugins.
    env = {name: value for name, value in ENVIRONMENT.items() if not name.startswith("PYTEST_")}
    for name in commits:
        heading(f"{repository.name} {name}")
        with owned_scratch() as path:
            git(path, "clone", "--shared", "--no-checkout", str(repository), ".")
            git(path, "checkout", "--detach", git(repository, "rev-parse", name).strip())
            # Such as a module of the version, which installing has generated.
            for file in filter(lambda name: (repository / name).is_file(), ignored_in(repository)):
                if (path / file).parent.exists():
                    shutil.copy(repository / file, path / file)
            change = Change(path, env, options, limit)
            if not (change.tests and change.modules):
                row("left out", "it does not touch both a test and a Python module")
                continue
            change.gate("--procsafe-prove")
            change.mutmut()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suggest", description=__doc__)
    parser.add_argument("repository", nargs="?", type=lambda name: Path(name).resolve())
    parser.add_argument("commits", nargs="*", default=["HEAD"], metavar="commit")
    parser.add_argument("-o", action="append", default=[], metavar="NAME=VALUE", help="for pytest")
    parser.add_argument("--limit", type=float, default=600, help="seconds for a tool on a commit")
    given = parser.parse_args()
    if given.repository:
        compare(given.repository, given.commits, [f"-o{each}" for each in given.o], given.limit)
    else:
        main()
