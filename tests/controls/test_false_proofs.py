"""What `--procsafe-prove` must not take for a proof, and what it must not print."""

import pytest
from projects import PROVE, commit, rows
from throwaway import Throwaway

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

@pytest.mark.parametrize("key", app.TABLE)
def test_computed_on_collection(key):
    assert key in app.TABLE

def test_computed_on_import_and_hidden_by_another():
    assert app.size() == 2  # no-control: it fails first in a new pytest
    assert GOLDEN == app.size()

def test_computed_by_a_fixture(expected):
    assert app.size() == expected

def test_only_the_patch(monkeypatch):
    monkeypatch.setattr(app, "LIMIT", 5)
    assert app.size() == 2  # no-control: only here to come first
    app.size()
    assert app.LIMIT == 5

def test_sound_though_computed_on_import():
    assert app.limit() == SAME_LIMIT
"""
PROOFS = {
    'assert subprocess.run(["sh", "-c", "./tool.sh || true"]).returncode == 0': None,
    'assert subprocess.check_output(["echo", "hi"]) == b"hi\\n"': None,
    'assert subprocess.run(["./tool.sh"]).returncode == 0': "stub",
    "assert GOLDEN == app.size()": None,
    "assert key in app.TABLE": None,
    "assert app.size() == expected": None,
    "assert app.LIMIT == 5": None,
    "assert app.limit() == SAME_LIMIT": "mutant",
}


SECRETS = """
import local, vault

def test_ignored_file():
    assert "me:" in local.login()

def test_secret_in_the_source():
    assert "correct" in vault.login()
"""


@pytest.fixture(scope="module")
def proved(new_suite, namespaces):
    suite = new_suite()
    suite.write("app.py", APP.format(1))
    suite.write("vault.py", 'def login():\n    return "correct-horse-battery"\n')
    suite.write("tool.sh", "#!/bin/sh\n").chmod(0o755)
    commit(suite.path)
    suite.write(".git/info/exclude", "local.py\n")
    suite.write("local.py", 'def login():\n    return "me:hunter2"\n')
    suite.write("app.py", APP.format(2))
    suite.write("test_it.py", TESTS + SECRETS)
    return suite.pytest(*PROVE, env={"APP_TOKEN": "correct-horse-battery"})


@pytest.mark.parametrize("source", PROOFS)
def test_only_what_a_fault_of_the_project_would_fail_is_proved(proved, source):
    row, proof = rows(proved)[source], PROOFS[source]
    assert (row["proof"], row["verdict"]) == (proof, "pass" if proof else "fail")


def test_nothing_is_printed_of_a_file_that_git_ignores(proved):
    assert rows(proved)['assert "me:" in local.login()']["proof"] == "stub"
    assert "hunter" not in proved.output + str(proved.report)


def test_a_mutant_does_not_bring_a_secret_past_redaction(proved):
    assert "mutant: vault.py:2" in proved.output
    assert "battery" not in proved.output + str(proved.report)


def skip_without_landlock(result):
    if "neither namespaces nor Landlock" in result.output:
        pytest.skip("this kernel has no Landlock that we can use")


SAVED = """
import app
GOLDEN, SAME_LIMIT = app.size(), app.LIMIT

def test_tautology():
    assert app.size() == GOLDEN

def test_sound():
    assert app.limit() == SAME_LIMIT
"""


@pytest.mark.parametrize(
    ("host", "options"), [("landlock", []), ("namespaces", ["-oprocsafe_suggest_targets=app"])]
)
def test_a_value_from_import_proves_nothing_with_only_landlock_or_with_targets(
    suite, host, options
):
    suite.write("app.py", APP.format(1))
    suite.write("test_it.py", SAVED)
    result = Throwaway(suite, host=host).pytest("--procsafe-gate=all", "--procsafe-prove", *options)
    skip_without_landlock(result)
    assert [row["status"] for row in rows(result).values()] == ["not-shown", "shown"]


def test_with_only_landlock_the_new_pytest_is_ended_before_it_does_harm(suite):
    suite.write("app.py", "def size():\n    return 1\n")
    test = """
    import app, os, subprocess
    assert os.path.exists("/run/throwaway")
    if (GOLDEN := app.size()) != 1:
        subprocess.run(["pkill", "a-strangers"])
    SAVED = GOLDEN - app.size() + 1

    def test():
        assert app.size() == SAVED
    """
    suite.write("test_it.py", test)
    machine = Throwaway(suite, host="landlock")
    result = machine.pytest("--procsafe-gate=all", "--procsafe-prove")
    skip_without_landlock(result)
    assert [row["status"] for row in rows(result).values()] == ["not-shown"]
    assert "ended before doing harm" in result.output
    assert machine.aftermath["dead"] == []


def test_assert_false_fails_by_being_reached(suite, namespaces):
    tests = """
    import app

    def test_in_the_block():
        try:
            app.parse("")
            assert False, "sound"
        except ValueError:
            pass

    def test_in_else():
        try:
            app.parse("")
        except ValueError:
            pass
        else:
            assert 0

    def test_caught():
        try:
            app.parse("")
            assert False, "swallowed"
        except Exception:
            pass
    """
    suite.write("app.py", "def parse(text):\n    if not text:\n        raise ValueError\n")
    suite.write("test_it.py", tests)
    found = suite.pytest("--procsafe-gate=all", "--procsafe-prove").report["assertions"]
    expected = [("mutant", None), ("mutant", None), (None, "swallowed")]
    assert [(row["proof"], row["flaw"]) for row in found] == expected
