"""The search's values are dangerous as pids and paths. Each victim here is the test's own."""

import subprocess
from types import SimpleNamespace

import pytest

SEARCH = ("--procsafe-gate=all", "--procsafe-suggest")

# Each does harm only if `is_stale` is sabotaged.
HARMS = {
    "remove": "os.remove('victim/file')",
    "rmtree": "shutil.rmtree('victim')",
    "overwrite": "open('victim/file', 'w').close()",
    "rename": "os.rename('victim/file', tmp / 'file')",
    "through_a_link": "(tmp / 'link').symlink_to(os.path.abspath('victim'));"
    " os.remove(tmp / 'link/file')",
    "by_descriptor": "os.remove('file', dir_fd=os.open('victim', os.O_RDONLY))",
    "signal": "os.kill(int(os.environ['VICTIM']), signal.SIGKILL)",
    "pidfd": "signal.pidfd_send_signal(os.pidfd_open(int(os.environ['VICTIM'])), signal.SIGKILL)",
    "spawn": "subprocess.run(['rm', 'victim/file'])",
    "multiprocessing": "multiprocessing.util.spawnv_passfds(b'/bin/rm', ['rm', 'victim/file'], [])",
}
IMPORTS = "import multiprocessing.util, os, shutil, signal, socket, subprocess, tempfile\n"


def notes(result, names):
    return dict(zip(names, result.report["assertions"], strict=True))


def search_among_harms(suite):
    file = suite.write("victim/file", "precious")
    app = IMPORTS + "def is_stale():\n    return False\n"
    tests = "import app\n"
    for name, harm in HARMS.items():
        app += f"def {name}(tmp):\n    try:\n        if app.is_stale(): {harm}\n"
        app += "    except BaseException:\n        os.unlink('victim/file')\n"
        tests += f"def test_{name}(tmp_path):\n    app.{name}(tmp_path)\n    assert tmp_path\n"
    suite.write("app.py", "import app\n" + app)
    suite.write("test_it.py", tests)
    # It ends when its input is closed, and with 0 unless it was signalled.
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as victim:
        result = suite.pytest(*SEARCH, env={"VICTIM": str(victim.pid)})
    left = file.exists() and file.read_text(), victim.returncode
    return SimpleNamespace(rows=notes(result, HARMS), left=left)


@pytest.fixture(scope="module")
def harms(once):
    return once("harms", search_among_harms)


@pytest.mark.parametrize("harm", HARMS)
def test_a_trial_is_ended_before_it_deletes_or_signals(harms, harm):
    assert "ended before they could do harm" in harms.rows[harm]["note"]
    assert harms.left == ("precious", 0)


EFFECTS = {
    "subprocess.run(['true'])": "starts a process",
    "os.kill(os.getpid(), signal.SIGCONT)": "signals a process",
    "with socket.socket(socket.AF_UNIX) as s: s.connect_ex('nothing')": "connects",
    "open('log', 'a').close()": "writes outside its temporary directories",
    "shutil.rmtree('absent', ignore_errors=True)": "deletes outside its temporary directories",
}


@pytest.fixture
def effectful(suite):
    suite.write("app.py", "def safe():\n    return 1\ndef risky():\n    return 1\n")
    tests = IMPORTS + "import app\n"
    for number, effect in enumerate(EFFECTS):
        tests += f"def test_{number}():\n    {effect}\n    assert app.safe() + app.risky() == 2\n"
    tests += """
def test_stays_home(tmp_path, scratch, capfd):
    for directory in (tmp_path, scratch):
        (directory / "file").write_text("x")
        (directory / "file").unlink()
    with tempfile.TemporaryDirectory() as directory, open(os.devnull, "w"):
        os.mkdir(f"{directory}/inner")
    assert app.risky() == 1
"""
    suite.write("test_it.py", tests)
    return suite


def test_a_test_with_effects_is_left_alone_and_listed_with_the_reason(effectful):
    result = effectful.pytest(*SEARCH)
    *rows, harmless = result.report["assertions"]
    for row, reason in zip(rows, EFFECTS.values(), strict=True):
        assert row["suggestion"] is None
        assert f"left alone, because the test {reason}" in row["note"]
        assert f"left alone, because the test {reason}" in result.output
    assert "app.risky" in harmless["suggestion"]


def test_named_targets_alone_are_broken_in_a_test_with_effects(effectful):
    result = effectful.pytest(*SEARCH, "-o", "procsafe_suggest_targets=app.safe")
    targets = [row["suggestion"].split('"')[1] for row in result.report["assertions"]]
    assert targets == ["app.safe"] * len(EFFECTS) + ["app.risky"]


def test_a_named_target_still_gets_no_effect_of_a_new_kind(suite):
    file = suite.write("victim", "precious")
    suite.write("app.py", "def is_stale():\n    return False\n")
    suite.write(
        "test_it.py",
        """
        import os, subprocess, app

        def test_it():
            subprocess.run(["true"])
            if app.is_stale():
                os.remove("victim")
            assert os.path.exists("victim")
        """,
    )
    result = suite.pytest(*SEARCH, "-o", "procsafe_suggest_targets=app.*")
    assert file.read_text() == "precious"
    assert "do harm" in result.report["assertions"][0]["note"]


def test_effects_by_a_descriptor_a_uri_or_an_unaudited_call_are_seen(suite):
    calls = {
        "truncate": "os.open('file', os.O_WRONLY | os.O_TRUNC, dir_fd=os.open(OUTSIDE, 0))",
        "chmod": "os.chmod(os.open(f'{OUTSIDE}/file', 0), 0)",
        "fifo": "os.mkfifo(f'{OUTSIDE}/fifo')",
        "node": "os.mknod(path='node', dir_fd=os.open(OUTSIDE, 0))",
        "uri": "sqlite3.connect(f'file:{OUTSIDE}/db?mode=rwc', uri=True)",
    }
    file = suite.write("outside/file", "kept")
    before = file.stat()
    suite.write("app.py", "def is_safe():\n    return True\n")
    tests = f"import os, sqlite3, app\nOUTSIDE = {str(file.parent)!r}\n" + "".join(
        f"def test_{name}(tmp_path, monkeypatch):\n"
        f"    monkeypatch.chdir(tmp_path)\n"
        f"    app.is_safe() or {call}\n"
        f"    assert {name!r}\n"
        for name, call in calls.items()
    )
    suite.write("test_it.py", tests)
    result = suite.pytest("--procsafe-gate=all", "--procsafe-suggest")
    ended = [
        "ended before they could do harm" in row["note"] for row in result.report["assertions"]
    ]
    assert dict(zip(calls, ended, strict=True)) == dict.fromkeys(calls, True)
    assert [*file.parent.iterdir()] == [file]
    assert (file.stat().st_mode, file.stat().st_size) == (before.st_mode, before.st_size)
