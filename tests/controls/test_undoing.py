"""Undoing a change brings each kind of file back to what it was."""

import pytest
from projects import PROVE, commit, git, rows
from throwaway import snapshot

MODULE = "def make():\n    return {}\n\nVALUE = make()\n"
# Each of these fails once the change is undone. They are waived, since a proof takes many trials.
UNDONE = {
    "untracked": 'os.path.exists("untracked.cfg")',
    "added_directory": 'os.path.isdir("plugins")',
    "deleted": 'not os.path.exists("legacy/empty.cfg")',
    "deleted_program": 'not os.access("legacy/old.sh", os.X_OK)',
    "made_executable": 'os.access("run.sh", os.X_OK)',
}
OTHERS = """
def test_added():
    assert os.path.exists("added.cfg")

def test_computed_on_import():
    assert app.VALUE == 2  # no-control: a note is enough

def test_later_line_of_a_script():
    said = subprocess.getoutput("sh greet.sh")
    assert "hello" in said  # no-control: it is to hide the next one from the old source
    assert "goodbye" in said

def test_what_a_run_wrote_is_no_part_of_the_change():
    assert glob.glob("*.log")  # no-control: only the note is of interest
"""


@pytest.fixture(scope="module")
def undone(new_suite, namespaces):
    suite = new_suite()
    suite.write("app.py", MODULE.format(1))
    suite.write("greet.sh", "echo hi\n")
    suite.write("legacy/empty.cfg", "")
    suite.write("legacy/old.sh", "true\n").chmod(0o755)
    script = suite.write("run.sh", "true\n")
    commit(suite.path)
    suite.write("app.py", MODULE.format(2))
    suite.write("greet.sh", "echo hello\necho goodbye\n")
    suite.write("added.cfg", "")
    suite.write("plugins/deep/new.py", "X = 1\n")
    script.chmod(0o755)
    git(suite.path, "rm", "-r", "legacy")
    git(suite.path, "add", "--all")
    suite.write("untracked.cfg", "a = 1\n")
    suite.write("output.log", "")
    test = "def test_{}():\n    assert {}  # no-control: a note is enough\n"
    tests = map(test.format, UNDONE, UNDONE.values())
    suite.write("test_it.py", "import app, glob, os, subprocess\n" + "".join(tests) + OTHERS)
    before = snapshot(suite.path)
    result = suite.pytest(*PROVE)
    assert snapshot(suite.path) == before
    return result


@pytest.mark.parametrize("name", [*UNDONE, "computed_on_import"])
def test_a_test_of_the_change_is_not_pointed_out(undone, name):
    assert undone.verdicts[f"test_{name}"] == "pass"
    assert f"test_it.py::test_{name}" not in undone.report["gate"]["pass_without_change"]


def test_the_absence_of_a_new_file_is_a_proof(undone):
    assert rows(undone)['assert os.path.exists("added.cfg")']["by"] == "the whole change undone"


def test_a_changed_line_of_a_script_is_dropped(undone):
    assert rows(undone)['assert "goodbye" in said']["by"] == "greet.sh:2\n- echo goodbye\n+"


def test_only_a_test_that_really_passes_without_the_change_is_pointed_out(undone):
    (test,) = undone.report["gate"]["pass_without_change"]
    assert test == "test_it.py::test_what_a_run_wrote_is_no_part_of_the_change"
