"""Runs tests/planted/test_procs_calls.py in each setting."""

import os
import shutil
import sys

import pytest
from suites import IMPATIENT, as_pid_1

VERDICTS = {"pass": "pass", "fail": "fail", "ungraded": "could-not-grade"}


@pytest.fixture
def suite(suite):
    suite.use("plant.py", "test_procs_calls.py")
    yield suite
    assert suite.survivors() == []


def assert_each_has_the_verdict_in_its_name(verdicts):
    assert len(verdicts) == 43
    assert verdicts == {name: VERDICTS[name.split("_")[1]] for name in verdicts}


@pytest.mark.parametrize("guard", [True, False], ids=["guard", "no guard"])
def test_in_pytest(suite, guard):
    result = suite.pytest(*IMPATIENT, guard=guard)
    assert_each_has_the_verdict_in_its_name(result.verdicts)
    assert result.blamed == []
    assert "exited with status 3 before it was ready" in result.output
    assert "  | last words" in result.output
    assert result.junit_results("test_fail_bystander_is_killed") == ["failure"]
    assert "pytest_procsafe/" not in result.output  # messages point at the user's line


def test_outside_pytest(suite):
    output = suite.run([sys.executable, "-Werror", "test_procs_calls.py"]).output
    assert_each_has_the_verdict_in_its_name(dict(line.split() for line in output.splitlines()))


def test_without_pidfd(suite):
    suite.use("deny.py")
    deny = [sys.executable, "deny.py", "ENOSYS", "pidfd_open"]
    output = suite.run([*deny, sys.executable, "test_procs_calls.py"]).output
    assert_each_has_the_verdict_in_its_name(dict(line.split() for line in output.splitlines()))


def test_a_process_that_cannot_be_read_is_could_not_grade(suite):
    if os.geteuid() != 0:
        pytest.skip("only root can mount /proc with hidepid")
    checks = ["assert_alive", "assert_gone", "assert_orphaned"]
    suite.write("test_it.py", "\n".join(f"def test_{c}(procs): procs.{c}(1)" for c in checks))
    script = (
        'mount -o remount,hidepid=2,gid=54321 /proc; setpriv --bounding-set=-sys_ptrace "$@"; :'
    )
    result = suite.run([*as_pid_1(), "sh", "-c", script, "sh", *suite.pytest_command("test_it.py")])
    assert list(result.verdicts.values()) == ["could-not-grade"] * 3


def test_a_root_with_few_capabilities_and_another_users_server(suite):
    if os.geteuid() != 0:
        pytest.skip("only root can start a process as another user")
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    suite.write(
        "test_it.py",
        """
        import test_procs_calls

        def test_ready_but_not_ours_to_stop(procs):
            port = test_procs_calls.free_port()
            argv = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
            server = procs.spawn(argv, cwd="/", user="nobody", ready_port=port)
            print("it was ready")
            server.stop()
        """,
    )
    limited = ["setpriv", "--bounding-set=-kill,-sys_ptrace"]
    result = suite.run([*as_pid_1(), *limited, *suite.pytest_command("-s", "test_it.py")])
    assert "it was ready\n" in result.output
    assert "could not be stopped" in result.output


def test_a_mocked_popen_does_not_stick(suite):
    suite.write(
        "test_it.py",
        """
        from unittest import mock

        def test_first(request):
            with mock.patch("subprocess.Popen"):
                request.getfixturevalue("procs")

        def test_later(procs):
            assert procs.run(["echo", "real"]).stdout == "real\\n"
        """,
    )
    assert suite.pytest("test_it.py", guard=False).code == 0
