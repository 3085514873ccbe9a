"""What we and the peers catch, on the project's own planted leaks and correct look-alikes."""

import subprocess
from pathlib import Path

from benchmarks.guard import PSUTIL_FIXTURE
from benchmarks.measure import ENVIRONMENT, PROCSAFE, PYTEST, heading, project, row, run_pytest

PLANTED = Path(__file__).parent.parent / "tests" / "planted"
TOOLS = {
    "procsafe": ["-p", "procsafe"],
    "psutil fixture": ["-p", "psutil_fixture"],
    "dask": ["-p", "distributed.pytest_resourceleaks", "--leaks=processes", "--leaks-fail"],
}
LOOK_ALIKES = [
    "test_ends_within_the_grace",
    "test_ends_once_the_garbage_is_collected",
    "test_pools[spawn]",
    "test_pools[forkserver]",
    "test_the_server_starts_things[worker]",
    "test_the_server_starts_things[helper]",
    "test_a_fixture_stopped_by_another_of_its_scope",
]


def objects(path, tool, test):
    """Whether the tool fails this test when it runs alone. A keeper above it clears up."""
    # Not by exit code, which the keeper changes. The timeout ends a run that hangs on its leak.
    command = [*PROCSAFE, "run", "--timeout=5", "--", *PYTEST, *TOOLS[tool], test]
    output = subprocess.run(command, cwd=path, env=ENVIRONMENT, capture_output=True, text=True)
    summary = output.stdout.splitlines()[-1]
    assert " in " in summary, output
    return "failed" in summary or "error" in summary


def main():
    files = {file.name: file.read_text() for file in PLANTED.glob("*.py")}
    with project(files | {"psutil_fixture.py": PSUTIL_FIXTURE}) as path:
        listed = run_pytest(path, "--collect-only", "-k", "test_leak_", "test_shapes.py")
        leaks = [line for line in listed.splitlines() if "::" in line]
        correct = [f"test_correct.py::{name}" for name in LOOK_ALIKES]
        for title, tests, words in [
            ("Leaks", leaks, ("MISSED", "caught")),
            ("Correct look-alikes", correct, ("quiet", "ALARM")),
        ]:
            heading(f"{title}: {', '.join(TOOLS)}")
            for test in tests:
                answers = (f"{words[objects(path, tool, test)]:8}" for tool in TOOLS)
                row(test.partition("::")[2], "".join(answers))


if __name__ == "__main__":
    main()
