"""What the gate's question to git costs, what one control costs, and what unused ones cost."""

import subprocess
from xml.etree import ElementTree

from benchmarks.measure import best, heading, ms, project, row, run_pytest
from pytest_procsafe._controls.gate import novelty
from pytest_procsafe._controls.gate.git import Difference
from pytest_procsafe._controls.source.sources import Sources

APP = "def add(a, b):\n    return a + b\n"
HEADER = "import pytest\nfrom pytest_procsafe import sabotage\nfrom app import add\n"
MARKER = '@pytest.mark.positive_control(sabotage.returns("app.add", -1), fails="add(0,")\n'
CONTROLS = 40


def module(tests, assertions=1, marker=""):
    return HEADER + "".join(
        f"\n\n{marker}def test_{test}():\n"
        + "".join(f"    assert add({n}, {test}) == {n + test}\n" for n in range(assertions))
        for test in range(tests)
    )


def git(path, *arguments):
    identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid"]
    subprocess.run(["git", *identity, *arguments], cwd=path, check=True, capture_output=True)


def finding_what_is_new(files, tests):
    text = module(tests, assertions=4)
    with project({f"tests/test_{n}.py": f"{text}# {n}\n" for n in range(files)}) as path:
        git(path, "init", "--initial-branch=main")
        git(path, "add", "--all")
        git(path, "commit", "--message=base")
        for n in range(5):
            (path / f"tests/test_{n}.py").write_text(text + "    assert add(1, 1) == 2\n")

        def find():
            change = novelty.in_difference(
                Difference.since("main", path.resolve()), Sources(), lambda _: True
            )
            assert len(change.assertions) == 5

        time = best({"find": find})["find"]
    row(f"{files * tests * 4:,} assertions in {files:,} files, 5 files changed", ms(time))


def one_control(other_tests):
    files = {f"test_{n}.py": module(100) for n in range(other_tests // 100)}
    files |= {"app.py": APP, "test_controlled.py": module(CONTROLS, marker=MARKER)}
    with project(files) as path:
        run_pytest(path, "-p", "procsafe", "--procsafe-controls", "--junitxml=junit.xml")
        cases = ElementTree.parse(path / "junit.xml").iter("testcase")
        times = [float(case.get("time")) for case in cases if "[control:" in case.get("name")]
    assert len(times) == CONTROLS
    row(f"one control, with both its runs, beside {other_tests:,} tests", ms(sum(times) / CONTROLS))


def unused_controls(tests=2000):
    plain = {"app.py": APP} | {f"test_{n}.py": module(100) for n in range(tests // 100)}
    # The same decorators under another name, so that pytest has as much to compile and collect.
    marked = plain | {"test_0.py": module(100, marker=MARKER)}
    other = plain | {"test_0.py": module(100, marker=MARKER.replace("positive_control", "other"))}
    with project(marked) as with_controls, project(other) as without:
        options = ["-p", "pytest_procsafe", "-o", "markers=other"]
        times = best(
            {
                "no control": lambda: run_pytest(without, *options),
                "100 controls that are checked, but not run": lambda: run_pytest(
                    with_controls, *options
                ),
            }
        )
    for name, time in times.items():
        row(f"{tests:,} tests, {name}", ms(time))


def main():
    heading("Finding what is new")
    for files, tests in [(100, 25), (1000, 25), (10, 250)]:
        finding_what_is_new(files, tests)
    heading("Controls")
    for other_tests in (0, 10_000):
        one_control(other_tests)
    unused_controls()


if __name__ == "__main__":
    main()
