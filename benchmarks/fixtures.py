"""What each fixture, verdict and report adds to a test, beside what pytest has for the same job."""

from functools import partial

from benchmarks.measure import best, heading, ms, project, run_pytest, table

SUITE = """
import tempfile, pytest
from pytest_procsafe import could_not_grade

@pytest.mark.parametrize("number", range({count}))
def test_it(number, {fixture}):
    {body}
"""
# From the end of the first test, which pays for the imports, until the reports are written.
CONFTEST = """
import time

ends = []

def pytest_runtest_logfinish():
    ends.append(time.perf_counter())

def pytest_unconfigure():
    print("seconds", (time.perf_counter() - ends[0]) / (len(ends) - 1))
"""
OWNED = "from pytest_procsafe import owned_scratch\n    with owned_scratch(): pass"
# The test's fixture, its body, and pytest's options.
CASES = {
    "nothing": ("", "pass"),
    "scratch": ("scratch", "pass"),
    "artifacts": ("artifacts", "pass"),
    "peer: tmp_path, deleting": ("tmp_path", "pass"),
    "owned_scratch()": ("", OWNED),
    "peer: tempfile.TemporaryDirectory()": ("", "with tempfile.TemporaryDirectory(): pass"),
    "procs": ("procs", "pass"),
    "could_not_grade()": ("", "could_not_grade('no server')"),
    "peer: pytest.fail()": ("", "pytest.fail('no server', pytrace=False)"),
    "--procsafe-report": ("", "pass", "--procsafe-report=report.json"),
    "peer: --junitxml": ("", "pass", "--junitxml=junit.xml"),
}
OPTIONS = ("-p", "pytest_procsafe", "-o", "tmp_path_retention_policy=failed", "--tb=line")


def added_to_a_test(count):
    files = {
        f"test_{number}.py": SUITE.format(count=count, fixture=fixture, body=body)
        for number, (fixture, body, *_) in enumerate(CASES.values())
    }
    with project(files | {"conftest.py": CONFTEST}) as path:

        def run(file, fixture, body, *options):
            code = 2 if "could_not_grade" in body else 1 if "fail" in body else 0
            env = {"TMPDIR": str(path)}
            return float(
                run_pytest(path, *OPTIONS, *options, file, env=env, expect=code).split()[-1]
            )

        cases = zip(files, CASES.items(), strict=True)
        runs = {name: partial(run, file, *case) for file, (name, case) in cases}
        times = best(runs, 3, measure=lambda run: run())
    bare = times.pop("nothing")
    return {name: ms(time - bare) for name, time in times.items()}


def main():
    heading("Time added to a trivial test")
    table("tests", (100, 1_000), added_to_a_test)


if __name__ == "__main__":
    main()
