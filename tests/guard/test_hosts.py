"""Hosts and suites that lack, use up or patch what we rely on."""

import importlib.util
import os
import subprocess
import sys
from unittest import mock

import psutil
import pytest
from suites import IMPATIENT, PYTEST

from pytest_procsafe._system import linux, portable

CHECKS = """
import os, subprocess, plant
def test_leaks(): plant.daemon(keep_environment=True)
def test_forgets(): subprocess.Popen(plant.NAP)
def test_clean(): subprocess.run(["true"], check=True)
def test_a_commands_leak(procs):
    assert procs.run(["/bin/sh", "-c", "/bin/sleep 300 &"], env={}).leaked
"""
VERDICTS = {
    "test_leaks": "fail",
    "test_forgets": "fail",
    "test_clean": "pass",
    "test_a_commands_leak": "pass",
}
GREEN = {
    "gevent": "from gevent import monkey; monkey.patch_all()",
    "eventlet": "import eventlet; eventlet.monkey_patch()",
}


@pytest.mark.parametrize("library", GREEN)
@pytest.mark.parametrize("where", ["before pytest", "conftest.py"])
def test_green_threads(suite, library, where):
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed")
    suite.write("test_it.py", CHECKS)
    suite.write("conftest.py", GREEN[library] if where == "conftest.py" else "")
    before = GREEN[library] if where == "before pytest" else ""
    program = f"{before}\nimport runpy; runpy.run_module('pytest', run_name='__main__')"
    arguments = suite.pytest_command(*IMPATIENT)[len(PYTEST) :]
    result = suite.run([sys.executable, "-c", program, *arguments])
    assert (result.report["backend"], result.verdicts) == ("keeper", VERDICTS)


@pytest.mark.parametrize(
    "prlimit",
    ["Mock(side_effect=PermissionError)", "Mock(return_value=(resource.RLIM_INFINITY,) * 2)"],
    ids=["refused", "does not stick"],
)
def test_where_a_limit_cannot_carry_a_mark(suite, prlimit):
    suite.write(
        "host.py", f"import resource; from unittest.mock import Mock; resource.prlimit = {prlimit}"
    )
    suite.write("test_it.py", CHECKS)
    result = suite.run([*PYTEST, "-p", "host", *suite.pytest_command(*IMPATIENT)[len(PYTEST) :]])
    assert result.verdicts == VERDICTS
    assert "test_it.py:3" in [leak["started_at"] for leak in result.report["leaks"]]


@pytest.mark.parametrize("guard", [True, False], ids=["guard", "report only"])
def test_a_fixture_that_uses_up_the_descriptors(suite, guard):
    suite.write(
        "test_it.py",
        """
        import contextlib, os, resource, plant, pytest
        from pytest_procsafe import require

        @pytest.fixture(scope="module")
        def hog():
            child, held = plant.child(["cat"], stdin=-1), []
            resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
            with contextlib.suppress(OSError):
                while True:
                    held.append(os.dup(0))
            yield
            for descriptor in held: os.close(descriptor)
            child.communicate()

        def test_fails(hog): pytest.fail("its own", pytrace=False)
        def test_ungraded(hog): require(0, "why")
        def test_none_is_free(hog):
            with pytest.raises(OSError): os.dup(0)
        """,
    )
    result = suite.pytest(*IMPATIENT, "--tb=no", guard=guard)
    assert result.verdicts == {
        "test_fails": "fail",
        "test_ungraded": "could-not-grade",
        "test_none_is_free": "pass",
    }
    assert result.reasons("could-not-grade") == ["why"]


def test_a_conftest_may_still_choose_the_temporary_directory(suite):
    suite.write("conftest.py", "import os; os.environ['TMPDIR'] = os.getcwd()")
    suite.write(
        "test_it.py",
        "import os, tempfile\ndef test_it(): assert tempfile.gettempdir() == os.getcwd()",
    )
    assert suite.pytest("-s").verdicts == {"test_it": "pass"}


def test_the_keeper_needs_no_room_on_disk(suite):
    suite.write("full.py", "import tempfile; tempfile.TemporaryFile = None")
    suite.write("test_it.py", "def test_it(): pass")
    result = suite.pytest("-s", "-p", "full")
    assert (result.code, result.report["backend"]) == (0, "keeper")


@pytest.mark.parametrize("allowed", [0, 1, 2])
def test_a_fork_that_is_refused_gives_its_cause(suite, allowed):
    suite.write(
        "host.py",
        f"""
        import errno, os
        forks, fork = [], os.fork
        def limited():
            forks.append(None)
            if len(forks) > {allowed}:
                raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
            return fork()
        os.fork = limited
        """,
    )
    suite.write(
        "test_it.py", "import psutil\ndef test_it(): assert not psutil.Process().children()"
    )
    result = suite.run([*PYTEST, "-p", "host", *suite.pytest_command()[len(PYTEST) :]])
    assert (result.code, result.output.count("1 passed")) == (0, 1)
    assert "the keeper could not be started ([Errno 11] Resource temporarily" in result.output


def test_numpys_threads_do_not_cost_the_keeper(suite):
    if not importlib.util.find_spec("numpy"):
        pytest.skip("numpy is not installed")
    suite.write("test_it.py", "def test_it(): pass")
    suite.write("early.py", "import numpy")
    assert suite.pytest("-p", "early").report["backend"] == "keeper"


def test_the_witness_does_not_count_through_a_huge_limit_on_descriptors(suite):
    suite.write("host.py", "import os; os.closerange = lambda *_: open('counted', 'w')")
    suite.write("test_it.py", "def test_it(): pass")
    assert suite.run([*PYTEST, "-p", "host", "-p", "procsafe"]).code == 0
    assert not (suite.path / "counted").exists()


def test_gvisor_which_shows_no_program_as_loaded_costs_no_wait(monkeypatch):
    def read_bytes(path, read=linux.read_bytes):
        head, _, rest = read(path).rpartition(b")")
        if not path.endswith("/stat"):
            return read(path)
        fields = rest.split()
        return head + b") " + b" ".join([*fields[:23], b"0", *fields[24:]])

    with subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, env={}) as cat:
        monkeypatch.setattr(linux, "read_bytes", read_bytes)
        monkeypatch.setattr(linux.time, "sleep", mock.Mock())
        assert (linux.environ(cat.pid), linux.time.sleep.call_count) == ({}, 0)


def test_psutil_tells_a_reused_pid_from_its_last_process(monkeypatch):
    before = portable.census()[os.getpid()]
    platform = psutil._psplatform.Process
    later = lambda *args, real=platform.create_time, **kwargs: real(*args, **kwargs) + 1  # noqa: E731
    monkeypatch.setattr(platform, "create_time", later)
    assert portable.census()[os.getpid()] != before


@pytest.mark.skipif(psutil.version_info < (7, 1), reason="older ones cannot tell either")
def test_psutil_knows_a_process_again_after_the_clock_was_set(monkeypatch):
    before = portable.read(os.getpid()).identity
    monkeypatch.setattr(
        psutil._psplatform, "boot_time", mock.Mock(return_value=psutil.boot_time() + 60)
    )
    assert portable.read(os.getpid()).identity == before


def test_a_zombie_is_seen_though_macos_denies_it_a_session(monkeypatch):
    with subprocess.Popen(["true"]) as child:
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        monkeypatch.setattr(portable.os, "getsid", mock.Mock(side_effect=ProcessLookupError))
        assert portable.read(child.pid).state == "zombie"
