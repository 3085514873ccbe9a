"""Release 0.1.0 ran this, and wrote the other files in this directory.

    pytest -p procsafe --procsafe-report=report.json suite.py -k "not dies"
    pytest -p procsafe suite.py -k "passes or dies_in"
    pytest -p procsafe suite.py -k "passes or dies_after"
    procsafe reap --json >reap.json

directories.json has what it left in the scratch root and among the evidence: each file's text,
by its path.
"""

import os
import subprocess

from pytest_procsafe import could_not_grade

kept = []


def test_passes(scratch):
    pass


def test_fails(scratch, artifacts, procs):
    (scratch / "log").write_text("why")
    (artifacts / "result").write_text("42")
    procs.run(["false"]).assert_passed()


def test_is_ungraded():
    could_not_grade("no server")


def test_leaks():
    subprocess.run("sleep 300 &", shell=True)


def test_leaves_a_zombie():
    kept.append(subprocess.Popen(["true"]))
    os.waitid(os.P_PID, kept[0].pid, os.WEXITED | os.WNOWAIT)


def test_dies_in_its_scratch(scratch, artifacts):
    (scratch / "log").write_text("last words")
    (artifacts / "result").write_text("so far")
    os._exit(1)


def test_dies_after_another_used_one():
    os._exit(1)
