"""Controls and the gate through each interface, small and ten times as large."""

import subprocess
from functools import partial
from xml.etree import ElementTree

from benchmarks.measure import (
    PROCSAFE,
    best,
    heading,
    ms,
    project,
    run_pytest,
    table,
    timings,
)
from pytest_procsafe._controls.gate import novelty
from pytest_procsafe._controls.gate.git import Difference
from pytest_procsafe._controls.source.sources import Sources

APP = "def add(a, b):\n    return a + b\n"
HEADER = """\
import os, subprocess, sys, pytest, app
from pytest_procsafe import sabotage

def by_hand(monkeypatch):
    monkeypatch.setattr(app, "add", lambda a, b: -1)
"""
RETURNS = 'sabotage.returns("app.add", -1)'
ADDS = "app.add(1, 1) == 2"
IN_A_CHILD = 'subprocess.call([sys.executable, "-c", "import app; exit(app.add(0, 0))"]) == 0'
# Each kind of sabotage, and a check that it fails.
KINDS = {
    "a function": ("by_hand", ADDS),
    "returns": (RETURNS, ADDS),
    "argument": ('sabotage.argument("app.add", b=0)', ADDS),
    "rewrite": ('sabotage.rewrite("app.add", "a + b", "0")', ADDS),
    "edit": ('sabotage.edit("app.py", "a + b", "0")', ADDS),
    "env": ('sabotage.env(BROKEN="1")', '"BROKEN" not in os.environ'),
    "program": ('sabotage.program("true", 1)', 'subprocess.call(["true"]) == 0'),
    "returns, in a Python child": (RETURNS, IN_A_CHILD),
}
OURS = ["-p", "pytest_procsafe"]
GATE = [*OURS, "--procsafe-gate=main"]


def module(tests, check=ADDS, sabotage=None):
    marker = f"@pytest.mark.positive_control({sabotage})\n" if sabotage else ""
    return HEADER + "".join(f"{marker}def test_{n}():\n    assert {check}\n" for n in range(tests))


def git(path, *arguments):
    identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid"]
    argv = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.run(argv, cwd=path, check=True, capture_output=True, text=True).stdout


def commit(path):
    if not (path / ".git").exists():
        git(path, "init", "--initial-branch=main")
        (path / ".gitignore").write_text("__pycache__\n")
    git(path, "add", "--all")
    git(path, "commit", "--message=change")


def whole_runs(tests):
    """The change mends one function, and adds tests of it."""
    with project({"app.py": APP.replace("+", "-")}) as path:
        commit(path)
        (path / "app.py").write_text(APP)
        run, file = partial(run_pytest, path), path / "test_it.py"
        one = "test_it.py::test_0[control:returns(app.add)]"
        gentle = ["-o", "procsafe_gate_requires=test"]
        merge = [*PROCSAFE, "merge", "a.json", "a.json"]
        file.write_text(module(tests, sabotage=RETURNS))
        run(*OURS)
        marked = {
            "markers: only checked": partial(run, *OURS),
            "markers: one control, by its id": partial(run, *OURS, one),
            "markers: --procsafe-controls": partial(run, *OURS, "--procsafe-controls"),
            "markers: --procsafe-gate": partial(run, *GATE),
            "markers: --procsafe-partial": partial(
                run, *GATE, "--procsafe-partial", "--procsafe-report=a.json"
            ),
            "procsafe merge": partial(
                subprocess.run, merge, cwd=path, check=True, capture_output=True
            ),
        }
        times = best(marked, rounds=1)
        file.write_text(module(tests))
        run(*OURS)
        plain = {
            "no markers: the tests alone": partial(run, *OURS),
            "no markers: --procsafe-gate": partial(run, *GATE, expect=1),
            "no markers: --procsafe-suggest": partial(run, *GATE, "--procsafe-suggest", expect=1),
            "no markers: procsafe_gate_requires=test": partial(run, *GATE, *gentle, expect=1),
            "no markers: --procsafe-prove": partial(run, *GATE, "--procsafe-prove"),
        }
        return timings(times | best(plain, rounds=1))


def control_times(path, *options):
    """The least that a control took, with both its runs, in each module."""
    run_pytest(path, *OURS, "--procsafe-controls", "--junitxml=junit.xml", *options)
    times = {}
    for case in ElementTree.parse(path / "junit.xml").iter("testcase"):
        if "[control:" in case.get("name"):
            times.setdefault(case.get("classname"), []).append(float(case.get("time")))
    return {name: min(each) for name, each in times.items()}


def one_control(other_tests):
    files = {f"test_other_{n}.py": module(100) for n in range(other_tests // 100)}
    for number, (sabotage, check) in enumerate(KINDS.values()):
        files[f"test_{number}.py"] = module(5, check, sabotage)
    with project(files | {"app.py": APP}) as path:
        on, off = (control_times(path, f"-oprocsafe_sandbox={each}") for each in ("on", "off"))
    times = {kind: on[f"test_{number}"] for number, kind in enumerate(KINDS)}
    return timings(times | {"what the sandbox adds to one run": (on["test_1"] - off["test_1"]) / 2})


def finding_what_is_new(files):
    text = module(100)
    with project({f"tests/test_{n}.py": f"{text}# {n}\n" for n in range(files)}) as path:
        commit(path)
        for n in range(5):
            (path / f"tests/test_{n}.py").write_text(text + "    assert app.add(1, 2) == 3\n")

        def find():
            difference = Difference.since("main", path.resolve())
            change = novelty.in_difference(difference, Sources(), lambda _: True)
            assert len(change.assertions) == 5

        return {"five of them have changed": ms(best({"": find})[""])}


def main():
    heading("A whole run, on a change that adds tests of one assertion each")
    table("new tests", (2, 20), whole_runs)
    heading("One control, with both its runs")
    table("other tests in the run", (200, 2000), one_control)
    heading("Finding what is new")
    table("modules of 100 assertions", (100, 1000), finding_what_is_new)


if __name__ == "__main__":
    main()
