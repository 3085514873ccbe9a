"""What a failure costs: copying its files, redacting its children's output, and pruning later."""

import shutil
from functools import partial

from benchmarks.measure import heading, ms, project, run_pytest, seconds, table
from pytest_procsafe._files import owner_file

# The first test pays for the imports. All that we do for the second follows its last line.
CONFTEST = """
import pathlib, time, pytest

def pytest_runtest_logreport(report):
    if report.when == "teardown":
        pathlib.Path("ended").write_text(str(time.monotonic()))

@pytest.hookimpl(trylast=True)
def pytest_unconfigure():
    pathlib.Path("finished").write_text(str(time.monotonic()))
"""
FAILS = """
import pathlib, time, pytest
from pytest_procsafe import keep_secret, owned_scratch

@pytest.fixture(scope="module")
def home():
    with owned_scratch() as path:
        yield path

@pytest.mark.parametrize("count", [1, {count}])
def test_it(scratch, procs, home, count):
    {body}
    pathlib.Path("failed").write_text(str(time.monotonic()))
    pytest.fail("no", pytrace=False)
"""
LINES = "'GET /a?token=abcdef 200, in 12 ms, from 127.0.0.1, as curl/8.5.0\\n' * count"
FILES = "for n in range(count): (scratch / str(n)).write_bytes(b'x' * 4000)"
CASES = {
    "files of 4 kB in scratch: kept, and removed": FILES,
    "the same, with 10 keep_secret() values": f"[keep_secret(f'secret {{n}}') for n in range(10)]"
    f"\n    {FILES}",
    "lines of a child's output: redacted, shown and kept": f"procs.run(['cat'], input={LINES})",
    "lines of a log in owned_scratch(): redacted and kept": f"(home / 'log').write_text({LINES})",
}


def between(path, first, second):
    return float((path / second).read_text()) - float((path / first).read_text())


def keeping(count):
    def once(body):
        test = FAILS.format(count=count, body=body)
        with project({"conftest.py": CONFTEST, "test_it.py": test}) as path:
            run_pytest(path, "-p", "pytest_procsafe", expect=1)
            return between(path, "failed", "ended")

    def by_hand():
        with project({f"scratch/{number}": "x" * 4000 for number in range(count)}) as path:
            copying = seconds(partial(shutil.copytree, path / "scratch", path / "copy"))
            return copying + seconds(partial(shutil.rmtree, path / "scratch"))

    runs = {name: partial(once, body) for name, body in CASES.items()}
    runs["peer: shutil.copytree and rmtree, of such files"] = by_hand
    return {name: ms(min(run() for _ in range(3))) for name, run in runs.items()}


def pruning(count):
    old = owner_file.this_process(None)._replace(created=0)
    with project({"conftest.py": CONFTEST, "test_it.py": "def test_it(): pass"}) as path:
        for number in range(count):
            run = path / f".procsafe/artifacts/20260101-120000-{number:08x}"
            (run / "test_it.py-test_it/scratch").mkdir(parents=True)
            (run / "FINISHED").touch()
            owner_file.write(str(run), old)
        assert "removed the evidence" in run_pytest(path, "-p", "pytest_procsafe")
        return {"pruning them, and ending the run": ms(between(path, "ended", "finished"))}


def main():
    heading("Evidence: from a test's failure to the end of its teardown")
    table("files or lines", (100, 1_000), keeping)
    table("earlier runs", (20, 200), pruning)


if __name__ == "__main__":
    main()
