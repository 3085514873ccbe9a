import os
import re
import shutil
from glob import glob
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
from suites import IMPATIENT, XDIST, wait_for

from pytest_procsafe import owned_scratch

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def suite(suite):
    yield suite
    wait_for(lambda: not suite.survivors())


def test_the_readmes_example_catches_one_daemon_and_exits_0(suite):
    shutil.copytree(EXAMPLES, suite.path, dirs_exist_ok=True)
    result = suite.pytest("--procsafe-leaks=warn", "-rP")
    assert (result.code, result.blamed) == (0, ["test_forgets_its_daemon"])
    assert list(result.verdicts.values()) == ["pass"] * 13
    assert "ProcessTree(children=(ProcessTree(),))" in result.output


@pytest.fixture
def service(suite):
    """The command that runs examples/service."""
    for module in ("gunicorn", "psycopg", "redis"):
        if not find_spec(module):
            pytest.skip(f"{module} is not installed: see examples/service/requirements.txt")
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    if not shutil.which("initdb") and not glob("/usr/lib/postgresql/*/bin/initdb"):
        pytest.skip("PostgreSQL is not installed")
    shutil.copytree(EXAMPLES / "service", suite.path, dirs_exist_ok=True)
    with owned_scratch(user="nobody" if os.geteuid() == 0 else None) as reachable:
        reachable.chmod(0o711)  # by the database's user; and short, for its socket
        suite.env["PROCSAFE_ROOT"] = str(reachable / "root")
        yield suite.pytest_command("-p", "pytest_asyncio.plugin")


def test_the_service_suite_passes_under_xdist(suite, service):
    result = suite.run([*service, *XDIST])
    assert (result.code, list(result.verdicts.values())) == (0, ["pass"] * 7)


def test_the_service_suite_needs_no_process_handling_of_its_own():
    for path in (EXAMPLES / "service").glob("*.py"):
        assert re.findall(r"subprocess|os\.kill|sleep|while ", path.read_text()) == []


def test_a_500_comes_with_its_own_traceback_and_no_earlier_one(suite, service):
    suite.write(
        "test_500.py",
        """
        from test_service import get

        def test_earlier(web): assert get(web, "/" + "earlier")[0] == 500
        def test_now(web): assert get(web, "/now")[0] == 200
        """,
    )
    result = suite.run([*service, "test_500.py"])
    assert result.verdicts == {"test_earlier": "pass", "test_now": "fail"}
    for text in (result.output, result.junit.find(".//failure").text):
        section = text.partition("Captured stdout and stderr of web")[2]
        assert re.findall("^Traceback|^KeyError.*", section, re.M) == [
            "Traceback",
            "KeyError: 'now'",
        ]


@pytest.fixture(params=["worker", "run"])
def consumer(request, suite, scratch):
    """Runs the consumer project under xdist, with a server for each worker or for the run."""
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    shutil.copytree(EXAMPLES / "redis_consumer", suite.path, dirs_exist_ok=True)
    shutil.copy(EXAMPLES / "redis_fixtures" / "example_redis_fixtures.py", suite.path)
    suite.env["PROCSAFE_ROOT"] = str(scratch)  # short, for the socket
    options = ["-p", "example_redis_fixtures", f"--redis-per={request.param}", *XDIST]
    return suite.pytest_command(*options, *IMPATIENT)


SAY_PID = """
    import socket, time, pytest

    def server_pid(redis):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(redis.directory / "socket"))
            return connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)

    @pytest.mark.parametrize("n", range(2))
    def test_it(redis, n):
        open(f"pid-{server_pid(redis)}", "w").close()
        """


def server_pids(suite):
    return [int(path.name.removeprefix("pid-")) for path in suite.path.glob("pid-*")]


def test_how_many_servers_there_are(suite, consumer):
    suite.write("test_it.py", SAY_PID)
    result = suite.run([*consumer, "--dist=each"])
    assert (result.code, len(result.verdicts)) == (0, 6)
    assert len(server_pids(suite)) == (1 if "--redis-per=run" in consumer else 2)
    assert not any(map(psutil.pid_exists, server_pids(suite)))


def test_a_missing_server_is_could_not_grade(suite, consumer):
    result = suite.run(consumer, env={"PATH": str(suite.path)})
    assert (result.code, list(result.verdicts.values())) == (2, ["could-not-grade"] * 4)
    assert all("cannot start redis-server" in row["reason"] for row in result.report["tests"])


def test_a_server_that_dies_is_could_not_grade_with_its_log(suite, consumer):
    suite.write("test_it.py", "def test_it(redis): assert redis('SHUTDOWN') == 'anything'")
    result = suite.run([*consumer, "test_it.py"])
    assert (result.code, result.verdicts) == (2, {"test_it": "could-not-grade"})
    assert "User requested shutdown" in result.report["tests"][0]["reason"]


def test_killing_pytest_leaves_no_server(suite, consumer):
    suite.write("test_it.py", SAY_PID + "time.sleep(300)")
    with suite.start([*consumer, "test_it.py"]) as process:
        wait_for(lambda: server_pids(suite))
        process.kill()
        suite.finish(process)
    wait_for(lambda: not any(map(psutil.pid_exists, server_pids(suite))))
