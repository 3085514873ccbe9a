import fcntl
import os
import time
import uuid
from contextlib import contextmanager

import pytest
from litter import DAY, kept

from pytest_procsafe._files import owner_file
from pytest_procsafe._scratch.retention import prune

HOUR = 3600


@pytest.fixture
def home(suite):
    return suite.path / ".procsafe/artifacts"


def finished_run(home, age, megabytes=0, took=0):
    """The data is sparse."""
    run = home / f"20260101-120000-{uuid.uuid4().hex[:8]}"
    (run / "test_a.py-test_a/scratch").mkdir(parents=True)
    with open(run / "test_a.py-test_a/scratch/data", "wb") as file:
        file.truncate(megabytes * 10**6)
    ended = time.time() - age
    owner_file.write(str(run), owner_file.this_process(None)._replace(created=ended - took))
    (run / ".gitignore").write_text("*\n")
    (run / "FINISHED").touch()
    os.utime(run, (ended, ended))
    return run


@contextmanager
def locked(run):
    descriptor = os.open(run, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)


def test_runs_are_pruned_but_other_files_stay_and_kept_tests_are_not_collected(suite, workers):
    suite.write("pytest.ini", "[pytest]\nprocsafe_artifacts = out put\n")
    suite.write(
        "test_a.py",
        """
        def test_writes(artifacts):
            (artifacts / "test_kept.py").write_text("def test_kept(): assert False")
        """,
    )
    theirs = [suite.write(f"out put/{name}", "mine") for name in ("notes", "reports/old")]
    old = finished_run(suite.path / "out put", age=2 * DAY)
    (old / "test_old.py").write_text("def test_old(): assert False")
    for file in theirs:
        os.utime(file, (0, 0))
    result = suite.pytest(*workers)
    assert result.verdicts == {"test_writes": "pass"}
    assert f"procsafe: removed the evidence of earlier runs: {old.name}\n" in result.output
    run, files = kept(suite, "out put")
    assert list(files) == ["test_writes/artifacts/test_kept.py"]
    assert set(os.listdir(run.parent)) == {"notes", "reports", run.name}
    assert [file.read_text() for file in theirs] == ["mine", "mine"]


def test_a_run_that_keeps_nothing_does_not_displace_the_newest(suite):
    newest = finished_run(suite.path / ".procsafe/artifacts", age=2 * DAY)
    suite.write("test_a.py", "def test_a(artifacts): pass")
    assert suite.pytest().code == 0
    assert list(newest.parent.iterdir()) == [newest]


@pytest.mark.parametrize(
    ("runs", "staying"),
    [
        ([(2, 1), (23, 1), (25, 1)], 2),
        ([(100, 1), (200, 1)], 1),
        ([(2, 30), (3, 30), (4, 30), (5, 0)], 2),
        ([(2, 5000), (3, 0)], 1),
        ([(0, 400), (0.1, 400), (0.2, 400)], 2),
    ],
    ids=["age", "newest is old", "size", "newest is big", "recent, past 1 GB"],
)
def test_the_oldest_go_and_are_named(home, runs, staying):
    newest_first = [finished_run(home, hours * HOUR, megabytes) for hours, megabytes in runs]
    said = prune(str(home))
    assert set(home.iterdir()) == set(newest_first[:staying])
    names = ", ".join(run.name for run in newest_first[staying:])
    assert said == [f"removed the evidence of earlier runs: {names}"]


def test_a_path_that_was_just_printed_stays_for_an_hour_from_the_end_of_its_run(home):
    runs = {finished_run(home, 60, 70), finished_run(home, 60, 70, took=2 * HOUR)}
    assert (prune(str(home)), set(home.iterdir())) == ([], runs)


def test_a_long_run_prunes_neither_itself_nor_a_newer_one(suite, home):
    newer, _ = finished_run(home, 2 * DAY), finished_run(home, 4 * DAY)
    suite.write(
        "test_a.py",
        """
        import json, time
        def test_a(artifacts):
            (artifacts / "result").touch()
            file = artifacts.parent.parent / "OWNER"
            three_days_ago = {"created": time.time() - 3 * 86400}
            file.write_text(json.dumps(json.loads(file.read_bytes()) | three_days_ago))
        """,
    )
    assert suite.pytest().code == 0
    [result] = home.glob("*/*/artifacts/result")
    assert set(home.iterdir()) == {newer, result.parents[2]}


def test_only_our_own_unlocked_runs_are_pruned(home):
    newest, held, renamed, unowned, _ = (finished_run(home, n * DAY) for n in range(2, 7))
    renamed = renamed.rename(home / "keep-this")
    (unowned / "OWNER").unlink()
    with locked(held):
        prune(str(home))
    assert set(home.iterdir()) == {newest, held, renamed, unowned}
