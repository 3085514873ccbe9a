"""What `--procsafe-prove` must not take for a proof, and what it must not print."""

import pytest
from projects import commit

PROVE = ("--procsafe-gate=main", "--procsafe-prove")

APP = """
LIMIT = {0}
TABLE = {{{0}: "a"}}

def size():
    return {0}

def limit():
    return LIMIT
"""
TESTS = """
import app, pytest, subprocess

GOLDEN = app.size()
SAME_LIMIT = app.LIMIT

@pytest.fixture
def expected():
    return app.size()

def test_hidden_by_the_shell():
    assert subprocess.run(["sh", "-c", "./tool.sh || true"]).returncode == 0

def test_another_program():
    assert subprocess.check_output(["echo", "hi"]) == b"hi\\n"

def test_own_program():
    assert subprocess.run(["./tool.sh"]).returncode == 0

def test_computed_on_import():
    assert app.size() == GOLDEN

@pytest.mark.parametrize("key", app.TABLE)
def test_computed_on_collection(key):
    assert key in app.TABLE

def test_computed_by_a_fixture(expected):
    assert app.size() == expected

def test_only_the_patch(monkeypatch):
    monkeypatch.setattr(app, "LIMIT", 5)
    assert app.size() == 2
    app.size()
    assert app.LIMIT == 5

def test_sound_though_computed_on_import():
    assert app.limit() == SAME_LIMIT
"""
PROOFS = {
    'assert subprocess.run(["sh", "-c", "./tool.sh || true"]).returncode == 0': None,
    'assert subprocess.check_output(["echo", "hi"]) == b"hi\\n"': None,
    'assert subprocess.run(["./tool.sh"]).returncode == 0': "stub",
    "assert app.size() == GOLDEN": None,
    "assert key in app.TABLE": None,
    "assert app.size() == expected": None,
    "assert app.LIMIT == 5": None,
    "assert app.limit() == SAME_LIMIT": "mutant",
}


def prove(suite):
    suite.write("app.py", APP.format(1))
    suite.write("tool.sh", "#!/bin/sh\n").chmod(0o755)
    commit(suite.path)
    suite.write("app.py", APP.format(2))
    suite.write("test_it.py", TESTS)
    return suite.pytest(*PROVE)


@pytest.fixture(scope="module")
def rows(once, namespaces):
    return {row["source"]: row for row in once("false-proofs", prove).report["assertions"]}


@pytest.mark.parametrize("source", PROOFS)
def test_only_what_a_fault_of_the_project_would_fail_is_proved(rows, source):
    proof = PROOFS[source]
    assert (rows[source]["proof"], rows[source]["verdict"]) == (proof, "pass" if proof else "fail")


def test_nothing_is_printed_of_a_file_that_git_ignores(suite, namespaces):
    commit(suite.path)
    suite.write(".gitignore", "local.py\n__pycache__\n")
    suite.write("local.py", 'def login():\n    return "me:hunter2"\n')
    suite.write("test_it.py", 'import local\ndef test():\n    assert "me:" in local.login()\n')
    result = suite.pytest(*PROVE)
    assert result.code == 0
    assert "hunter" not in result.output + str(result.report)


def test_a_mutant_does_not_bring_a_secret_past_redaction(suite, namespaces):
    suite.write("app.py", 'def login():\n    return "correct-horse-battery"\n')
    commit(suite.path)
    suite.write("test_it.py", 'import app\ndef test():\n    assert "correct" in app.login()\n')
    result = suite.pytest(*PROVE, env={"APP_TOKEN": "correct-horse-battery"})
    assert "mutant: app.py:2" in result.output
    assert "battery" not in result.output + str(result.report)
