"""What `scratch` adds to a test, beside a `tmp_path` that also deletes."""

from functools import partial

from benchmarks.measure import best, heading, ms, project, row, run_pytest

SUITE = """
    import pytest

    @pytest.mark.parametrize("number", range({count}))
    def test_it(number, {fixture}):
        pass
"""
FIXTURES = ("", "scratch", "tmp_path")
OPTIONS = ("-p", "pytest_procsafe", "-o", "tmp_path_retention_policy=failed")


def main():
    heading("A directory for each test: time added to a trivial test")
    for count, rounds in ((1_000, 7), (10_000, 3)):
        files = {f"test_{name}.py": SUITE.format(count=count, fixture=name) for name in FIXTURES}
        with project(files) as path:
            run = partial(run_pytest, path, *OPTIONS, env={"TMPDIR": str(path)})
            times = best({name: partial(run, f"test_{name}.py") for name in FIXTURES}, rounds)
        for name, label in (("scratch", "scratch"), ("tmp_path", "tmp_path, deleting")):
            row(f"{label}, {count:,} tests", ms((times[name] - times[""]) / count))


if __name__ == "__main__":
    main()
