"""Runs tests/planted/test_procs_calls.py once in each setting, and checks each of its cases."""

import ast
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from suites import IMPATIENT, as_pid_1, at_once

PLANTED = Path(__file__).parents[1] / "planted" / "test_procs_calls.py"
REASONS = {
    node.name: ast.get_docstring(node)
    for node in ast.parse(PLANTED.read_text()).body
    if isinstance(node, ast.FunctionDef) and node.name.startswith("test_")
}
VERDICTS = {"pass": "pass", "fail": "fail", "ungraded": "could-not-grade"}
IN_PYTEST = ["guard", "no guard"]
SETTINGS = [*IN_PYTEST, "outside pytest", "without pidfd"]


def run_planted(suite, setting):
    suite.use("deny.py", PLANTED.name)
    if setting in IN_PYTEST:
        result = suite.pytest(*IMPATIENT, guard=setting == "guard")
        rows = {row["id"].split("::")[1]: row for row in result.report["tests"]}
        run = {
            "results": {name: (row["verdict"], row["reason"]) for name, row in rows.items()},
            "junit": {name: result.junit_results(name) for name in rows},
            "blamed": result.blamed,
        }
    else:
        deny = [sys.executable, "deny.py", "ENOSYS", "pidfd_open"] * (setting == "without pidfd")
        result = suite.run([*deny, sys.executable, "-Werror", PLANTED.name])
        run = {"results": json.loads((suite.path / "results.json").read_text())}
    return run | {"output": result.output, "survivors": [each.pid for each in suite.survivors()]}


@pytest.fixture(scope="module")
def planted(new_suite):
    """Gives a setting's run."""
    runs = at_once(lambda setting: run_planted(new_suite(), setting), SETTINGS)
    return lambda setting: runs[setting].result()


@pytest.mark.parametrize("case", REASONS)
@pytest.mark.parametrize("setting", SETTINGS)
def test_verdict_and_reason(planted, setting, case):
    run, expected = planted(setting), VERDICTS[case.split("_")[1]]
    verdict, reason = run["results"][case]
    assert verdict == expected, reason
    if expected != "pass":
        assert re.search(".*".join(map(re.escape, REASONS[case].split(" ... "))), reason, re.DOTALL)
    if setting in IN_PYTEST:
        in_junit = {"pass": set(), "fail": {"failure"}, "could-not-grade": {"error"}}[expected]
        assert set(run["junit"][case]) == in_junit


@pytest.mark.parametrize("setting", SETTINGS)
def test_nothing_is_left(planted, setting):
    assert planted(setting)["survivors"] == planted(setting).get("blamed", []) == []


@pytest.mark.parametrize("setting", IN_PYTEST)
def test_messages_point_at_the_users_line(planted, setting):
    assert "pytest_procsafe/" not in planted(setting)["output"]


@pytest.fixture
def suite(suite):
    yield suite
    assert suite.survivors() == []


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
        import os

        def test_ready_but_not_ours_to_stop(procs):
            port = procs.free_port()
            argv = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
            server = procs.spawn(argv, cwd="/", user="nobody", ready_port=port)
            os.write(1, b"it was ready\\n")  # in one piece, between the lines of the server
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
