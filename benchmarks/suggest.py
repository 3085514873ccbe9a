"""The search's time and its share of assertions shown failing, beside mutmut's, on one suite."""

import json
import re
import runpy
import subprocess
import sys
from collections import Counter
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from benchmarks.controls import git
from benchmarks.measure import ENVIRONMENT, best, heading, project, row, run_pytest, seconds

PLANTED = runpy.run_path(str(Path(__file__).parents[1] / "tests/controls/planted.py"))
SUITE = {"shop/__init__.py": PLANTED["SHOP"], "tests/test_sound.py": PLANTED["SOUND"]}
SEARCH = ["-p", "pytest_procsafe", "--procsafe-gate=all", "--procsafe-suggest"]
PROVE = ["-p", "pytest_procsafe", "--procsafe-gate=main", "--procsafe-prove"]
# The change that is gated brings the planted tests, and mends these faults.
FAULTS = {".lower()": "", "0 <= percent <= 100": "0 <= percent", ">= self.limit": "> self.limit"}

# Notes the assertions that each mutant makes fail, by the rule that the gate uses. mutmut would
# stop at a mutant's first failure, so it is also given the benefit of running every test.
NOTE_FAILURES = """
import os
from pathlib import Path

import pytest
from pytest_procsafe._controls.trial.failures import checks_behind
from pytest_procsafe._controls.source.project import Project
from pytest_procsafe._controls.source.sources import Source

HERE = Path(__file__).resolve().parent
PROJECT = Project(HERE.parent, lambda path: False)
ASSERTIONS = [a for f in Source(HERE / "test_sound.py").functions for a in f.assertions]


def pytest_configure(config):
    config.option.maxfail = 0


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    report = yield
    if call.excinfo and "__mutmut_" in os.environ.get("MUTANT_UNDER_TEST", ""):
        with open(os.environ["FAILED_LINES"], "a") as file:
            for assertion in checks_behind(call.excinfo.value, ASSERTIONS, PROJECT):
                print(assertion.node.lineno, file=file)
    return report
"""
MUTMUT_SETTINGS = "[mutmut]\npaths_to_mutate=shop/\ntests_dir=tests/\nalso_copy=pytest.ini\n"


def search():
    with project(SUITE) as path:
        outputs = []
        arguments = [*SEARCH, "--procsafe-report=report.json"]
        time = best({"": lambda: outputs.append(run_pytest(path, *arguments, expect=1))}, 3)[""]
        assertions = json.loads((path / "report.json").read_bytes())["assertions"]
    trials = int(re.findall(r"(\d+) trials", outputs[-1])[-1])
    found = sum(assertion["suggestion"] is not None for assertion in assertions)
    row("--procsafe-suggest", f"{found} of {len(assertions)} assertions, {time:.1f} s")
    row("  trials for each assertion", f"{trials / len(assertions):.1f}")
    return len(assertions)


def prove():
    old = PLANTED["SHOP"]
    for right, wrong in FAULTS.items():
        old = old.replace(right, wrong)
    with project({"shop/__init__.py": old, ".gitignore": "__pycache__\n"}) as path:
        git(path, "init", "--initial-branch=main")
        git(path, "add", "--all")
        git(path, "commit", "--message=base")
        (path / "tests").mkdir()
        for name, text in SUITE.items():
            (path / name).write_text(text)
        arguments = [*PROVE, "--procsafe-report=report.json"]
        time = best({"": lambda: run_pytest(path, *arguments, expect=1)}, 3)[""]
        assertions = json.loads((path / "report.json").read_bytes())["assertions"]
    proofs = Counter(assertion["proof"] for assertion in assertions if assertion["proof"])
    row("--procsafe-prove", f"{proofs.total()} of {len(assertions)} assertions, {time:.1f} s")
    row("  by", ", ".join(f"{count} {proof}" for proof, count in proofs.most_common()))


def mutmut(assertions):
    if not find_spec("mutmut"):
        row("mutmut", "not installed: see benchmarks/requirements.txt")
        return
    with project(
        SUITE | {"tests/conftest.py": NOTE_FAILURES, "setup.cfg": MUTMUT_SETTINGS}
    ) as path:
        env = ENVIRONMENT | {"FAILED_LINES": str(path / "failed")}
        argv = [sys.executable, "-m", "mutmut", "run"]
        time = seconds(
            lambda: subprocess.run(argv, cwd=path, env=env, check=True, capture_output=True)
        )
        found = len(set((path / "failed").read_text().split()))
    row("mutmut", f"{found} of {assertions} assertions, {time:.1f} s")


def a_small_change():
    tests = "".join(f"def test_{n}():\n    assert slug('A {n}') == 'a-{n}'\n" for n in range(10))
    files = {"shop.py": PLANTED["SHOP"], "test_new.py": f"from shop import slug\n{tests}"}
    with project(files) as path:
        time = best({"": lambda: run_pytest(path, *SEARCH, expect=1)}, 3)[""]
    row("the whole run, for 10 new assertions", f"{time:.2f} s")


def the_sandbox():
    """Controls take two trials each, one after the other."""
    control = "@pytest.mark.positive_control(sabotage.returns('shop.slug', ''))\n"
    tests = "".join(f"{control}def test_{n}():\n    assert shop.slug('A')\n" for n in range(100))
    imports = "import pytest, shop\nfrom pytest_procsafe import sabotage\n"
    with project({"shop.py": PLANTED["SHOP"], "test_it.py": imports + tests}) as path:
        arguments = ["-p", "pytest_procsafe", "--procsafe-controls"]
        runs = {
            state: partial(run_pytest, path, *arguments, f"-oprocsafe_sandbox={state}")
            for state in ("on", "off")
        }
        times = best(runs, 3)
    row("what the sandbox adds to a trial", f"{(times['on'] - times['off']) / 200 * 1000:.1f} ms")


def main():
    heading("Assertions shown failing in the planted suite, which was written with the search")
    prove()
    mutmut(search())
    heading("The search")
    a_small_change()
    the_sandbox()


if __name__ == "__main__":
    main()
