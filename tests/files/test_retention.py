import os
import time
from pathlib import Path

import pytest
from litter import (
    DAY,
    edit_owner,
    kept,
)

from pytest_procsafe._files.names import run_name
from pytest_procsafe._scratch import evidence
from pytest_procsafe._scratch.retention import prune


def finished_run(home, age, megabytes=0):
    run = evidence.RunDirectory(f"{home}/{run_name()}")
    with open(f"{run.new_directory('test_a')}/data", "wb") as file:
        file.truncate(megabytes * 10**6)
    run.finish()
    run.close()
    edit_owner(Path(run.path), created=time.time() - age)
    return Path(run.path)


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
    assert suite.pytest(*workers).verdicts == {"test_writes": "pass"}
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
        ([(1, 1), (23, 1), (25, 1)], 2),
        ([(100, 1), (200, 1)], 1),
        ([(1, 30), (2, 30), (3, 30), (4, 0)], 2),
        ([(1, 500), (2, 0)], 1),
    ],
    ids=["age", "newest is old", "size", "newest is big"],
)
def test_retention(tmp_path, runs, staying):
    newest_first = [finished_run(tmp_path, hours * 3600, megabytes) for hours, megabytes in runs]
    prune(str(tmp_path))
    assert set(tmp_path.iterdir()) == set(newest_first[:staying])


def test_a_long_run_prunes_neither_itself_nor_a_newer_one(tmp_path):
    newer, long_run, _ = (finished_run(tmp_path, hours * 3600, 70) for hours in (1, 2, 3))
    holder = evidence.RunDirectory(str(long_run))
    holder.open()
    prune(str(tmp_path), current=str(long_run))
    holder.close()
    assert set(tmp_path.iterdir()) == {newer, long_run}


def test_only_our_own_unlocked_runs_are_pruned(tmp_path):
    newest, locked, renamed, unowned, _ = (finished_run(tmp_path, n * DAY) for n in range(2, 7))
    renamed = renamed.rename(tmp_path / "keep-this")
    (unowned / "OWNER").unlink()
    holder = evidence.RunDirectory(str(locked))
    holder.open()
    prune(str(tmp_path))
    holder.close()
    assert set(tmp_path.iterdir()) == {newest, locked, renamed, unowned}
