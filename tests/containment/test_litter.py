"""What a contained run leaves in its temporary directories, and what in them stays real."""

import json
import sys

import pytest
from suites import ONE_WORKER, PYTEST, wait_for
from terminals import on_terminal
from throwaway import ONLY_THERE, UNHARMED, Throwaway

CONTAIN = "--procsafe-contain"
HEADER = (
    ONLY_THERE + "import shutil, subprocess, tempfile, time, pytest\nfrom pathlib import Path\n"
)
LITTERERS = f"""{HEADER}
import multiprocessing
Path("/tmp/on-import").touch()
CLEARED_AT_EXIT = []

def test_mkdtemp():
    Path(tempfile.mkdtemp(), "file").write_text("12345")

def test_a_childs_mktemp():
    subprocess.run(["mktemp", "-p", "/tmp"], check=True)

def test_shared_memory():
    Path("/dev/shm/segment").write_text("123")

def test_tidy(tmp_path, scratch, procs, monkeypatch):
    for directory in (tmp_path, scratch):
        (directory / "file").touch()
    CLEARED_AT_EXIT.append(tempfile.TemporaryDirectory())
    procs.free_port()
    monkeypatch.setattr(tempfile, "tempdir", "/tmp")  # short, for the manager's socket
    monkeypatch.setenv("TMPDIR", "/tmp")
    with multiprocessing.Manager():
        assert not os.path.exists("/tmp/strangers")
"""


def makers(result):
    """The bytes that each test left."""
    return {
        (each["test"] or "").partition("::")[2]: each["bytes"] for each in result.report["litter"]
    }


@pytest.mark.parametrize(
    ("who", "worker"),
    [("root", ()), ("user", ()), ("user", ONE_WORKER)],
    ids=["root", "user", "xdist"],
)
def test_litter_is_named_with_its_test_and_is_gone_afterwards(suite, who, worker):
    suite.write("test_it.py", LITTERERS)
    machine = Throwaway(suite, who)
    result = machine.pytest(CONTAIN, *worker)
    assert (result.code, result.report["verdict"]) == (0, "pass")
    assert makers(result) == {
        "": 0,
        "test_mkdtemp": 5,
        "test_a_childs_mktemp": 0,
        "test_shared_memory": 3,
    }
    assert "3 B  /dev/shm/segment  by test_it.py::test_shared_memory" in result.output
    assert machine.aftermath == UNHARMED
    (of_pytest,) = (suite.path.parent / "tmp").iterdir()
    assert [*of_pytest.rglob("test_tidy0/file")]


@pytest.mark.parametrize(("test", "code"), [("test_tidy", 0), ("test_mkdtemp", 1)])
def test_litter_fails_the_run_if_that_is_asked_for(suite, test, code):
    suite.write("test_it.py", LITTERERS.replace('Path("/tmp/on-import").touch()', ""))
    result = Throwaway(suite).pytest(CONTAIN, "-k", test, "-o", "procsafe_litter=fail")
    assert (result.code, result.report["verdict"]) == (code, "fail" if code else "pass")
    assert len(result.report["litter"]) == len(result.reasons("fail")) == code
    assert len([*result.junit.iter("failure")]) == code


FAILS = f"""{HEADER}
def test_fails(scratch):
    (scratch / "kept").touch()
    Path("/tmp/log").write_text("why")
    os.mkdir("/dev/shm/data")
    Path("/dev/shm/data/file").write_text("what")
    assert False

def test_passes():
    Path("/tmp/other").write_text("x")
"""


def test_a_failed_test_keeps_its_litter_as_evidence_and_is_the_last_failed(suite, worker):
    suite.write("test_it.py", FAILS)
    machine = Throwaway(suite)
    result = machine.pytest(CONTAIN, *worker)
    (place,) = suite.path.glob(".procsafe/artifacts/*/*test_fails*")
    kept = {str(p.relative_to(place)): p.read_text() for p in place.rglob("*") if p.is_file()}
    assert kept == {"scratch/kept": "", "litter/tmp/log": "why", "litter/dev/shm/data/file": "what"}
    assert f"a copy is kept in {place}/litter" in result.output
    assert len(result.report["litter"]) == 3
    assert machine.pytest(CONTAIN, "--lf").verdicts == {"test_fails": "fail"}


def test_a_project_and_its_environment_and_reports_in_tmp_are_the_real_ones(suite, worker):
    suite.write(
        "test_it.py",
        f"""{HEADER}
import library

def test_it(tmp_path):
    (tmp_path / "made").touch()
    Path("made").touch()
    Path("/tmp/a b/shared/made").touch()
    Path("/tmp/a b/litter").touch()
    assert library.one() == 1
""",
    )
    script = """
        set -e
        test -e /run/throwaway
        mkdir -p "/tmp/a b/shared" /tmp/library
        cp -r . /tmp/project
        echo "def one(): return 1" > /tmp/library/library.py
        (cd /tmp/project; PYTHONPATH=/tmp/library TMPDIR=/tmp "$@")
        find /tmp/project /tmp/base "/tmp/a b" -name made -o -name litter > found
        cp /tmp/report.json /tmp/new/junit.xml ..
        cp /tmp/coverage.json .
    """
    options = ["-p", "procsafe", CONTAIN, "-o", "procsafe_contain_share=/tmp/a b/shared"]
    options += ["--procsafe-report=/tmp/report.json", "--junitxml=/tmp/new/junit.xml"]
    options += ["-p", "pytest_cov", "--cov=library", "--cov-report=json:/tmp/coverage.json"]
    command = [*PYTEST, *options, "--basetemp=/tmp/base", *worker]
    result = Throwaway(suite).run(["sh", "-c", script, "sh", *command])
    assert (result.code, result.junit_results("test_it")) == (0, [])
    assert [each["path"] for each in result.report["litter"]] == ["/tmp/a b/litter"]
    found = (suite.path / "found").read_text().splitlines()
    assert [path.split("/")[2] for path in found] == ["project", "base", "a b"]
    assert json.loads((suite.path / "coverage.json").read_text())["totals"]["covered_lines"] == 1


def test_the_search_has_its_sandbox_within_a_container(suite):
    suite.write("app.py", "def one():\n    return 1\n")
    test = "import app\ndef test_it():\n    subprocess.run(['true'])\n    assert app.one() == 1\n"
    suite.write("test_it.py", HEADER + test)
    result = Throwaway(suite).pytest(CONTAIN, "--procsafe-gate=all", "--procsafe-suggest")
    assert "app.one" in result.report["assertions"][0]["suggestion"]
    assert result.report["litter"] == []


def test_the_debugger_ctrl_z_and_ctrl_c_work_as_ever(suite):
    suite.write(
        "test_it.py",
        f"""{HEADER}
def test_fails():
    answer = 41
    assert False

def test_waits():
    print("now wai" + "ting", flush=True)
    for _ in range(1200):  # Python runs no handler for a signal that comes just as a sleep begins
        time.sleep(0.05)
""",
    )
    machine = Throwaway(suite)
    machine.run(["true"])  # skips, where there can be none
    # The shell needs a terminal of its own within the pid namespace.
    log_in = "import pty, sys; pty.spawn(sys.argv[1:])"
    shell = [*machine.prefix, sys.executable, "-c", log_in, "bash", "--norc", "-i"]
    with on_terminal(suite, shell) as terminal:
        terminal.expect("prompt> ")
        terminal.type(f"{' '.join(PYTEST)} -p procsafe {CONTAIN} --pdb -k fails\n")
        terminal.expect("(Pdb) ")
        terminal.type("p answer + 1\n")
        terminal.expect("42")
        terminal.type("c\n")
        terminal.expect("prompt> ")
        terminal.type(f"{' '.join(PYTEST)} -p procsafe {CONTAIN} -s -k waits\n")
        terminal.expect("now waiting")
        terminal.type("\x1a")
        terminal.expect("Stopped")
        terminal.type("fg\n")
        terminal.expect("-k waits")
        terminal.expect("-k waits")
        wait_for(lambda: all(each.status() != "stopped" for each in suite.survivors()))
        terminal.type("\x03")
        assert "KeyboardInterrupt" in terminal.expect("prompt> ")
        terminal.type("echo status=$?; exit\n")
        terminal.expect("status=2")
        terminal.process.wait(60)
    assert machine.aftermath == UNHARMED
