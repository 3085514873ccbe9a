"""What pytest's reports say of children."""

import re
from importlib.util import find_spec

import pytest
from suites import IMPATIENT, XDIST, wait_for

SERVER = """
    import os, signal, pytest
    from pytest_procsafe import Procs, require

    SCRIPT = "ulimit -c 0; trap 'echo parting; exit' TERM; echo started; "
    SCRIPT += "while read line; do eval $line; done"

    def start(procs, name):
        return procs.spawn(["sh", "-c", SCRIPT], name=name, stdin=True, ready_output="started")

    def say(server, words):
        server.send(f"echo {words} | tr a-z A-Z\\n")
        server.assert_output(words.upper())

    def die(server, how):
        server.send(f"{how}\\n")
        os.waitid(os.P_PID, server.pid, os.WEXITED | os.WNOWAIT)

    @pytest.fixture(scope="module")
    def web():
        with Procs() as procs:
            yield start(procs, "web")
    """
ONE_WORKER = (*XDIST[:2], "-n1")


def run(suite, tests, *options, junit=True, **more):
    suite.write("test_it.py", SERVER + tests)
    command = suite.pytest_command(*options, **more)
    return suite.run([each for each in command if junit or "--junitxml" not in each])


def failure(result, name):
    return result.junit.find(f".//testcase[@name='{name}']/failure").text


PRINTING = """
    def test_passes(web): say(web, "earlier")

    def test_fails(web, procs):
        say(web, "traceback")
        say(start(procs, "own"), "mine")
        procs.run(["sh", "-c", "echo command | tr a-z A-Z >&2"])
        assert False

    def test_later(web): say(web, "later")
    """


@pytest.mark.parametrize("options", [(), ONE_WORKER], ids=["serial", "xdist"])
@pytest.mark.parametrize("junit", [True, False], ids=["junit", "no junit"])
def test_a_failure_shows_what_each_child_printed_during_that_test(suite, options, junit):
    result = run(suite, PRINTING, *options, junit=junit, guard=False)
    for text in [result.output, failure(result, "test_fails")] if junit else [result.output]:
        sections = text.split("- Captured stdout and stderr of ")[1:]
        shown = {each.split(" -")[0]: each.splitlines()[1] for each in sections}
        assert shown.items() >= {"web": "TRACEBACK", "own": "started", "sh": "COMMAND"}.items()
        assert "EARLIER" not in text
        assert "LATER" not in text
    assert "of own at teardown" in result.output
    assert "parting" in result.output.partition("of own at teardown")[2]


def test_show_capture_hides_it(suite):
    assert "TRACEBACK" not in run(suite, PRINTING, "--show-capture=no", junit=False).output


def test_could_not_grade_shows_it_too(suite):
    result = run(suite, "\n    def test_it(web): say(web, 'cause'); require(False, 'why')")
    assert "\nCAUSE" in result.output
    assert "\nCAUSE" in result.junit.find(".//error").text
    assert result.report["tests"][0]["reason"] == "why"


@pytest.mark.parametrize("options", [(), ONE_WORKER], ids=["serial", "xdist"])
def test_without_capture_each_line_is_shown_under_its_childs_name(suite, options):
    tests = """
    def test_it(web, capfd, procs):
        say(web, "live")
        procs.run(["printf", "unfinished token=CANARY"])
        assert capfd.readouterr() == ("", "")
    """
    result = run(suite, tests, "-s", *options)
    assert result.code == 0
    assert "web | started\nweb | LIVE\nprintf | unfinished token=***\n" in result.output


def test_without_capture_a_secret_that_comes_line_by_line_is_hidden(suite):
    tests = """
    from pytest_procsafe import keep_secret

    def test_it(web):
        keep_secret("CANARY ONE\\nCANARY TWO")
        key = ["-----begin private key-----", "canary3", "canary4", "-----end private key-----"]
        for line in ["canary one", "canary two", *key, ".the end"]:
            say(web, line)
    """
    output = run(suite, tests, "-s").output
    assert "CANARY" not in output
    assert output.count("BEGIN PRIVATE KEY") == output.count(".THE END\n") == 1


@pytest.mark.parametrize("options", [(), ONE_WORKER], ids=["serial", "xdist"])
def test_a_wide_child_fails_the_test_during_which_it_died(suite, options):
    tests = """
    def test_signals_it(web):
        web.signal(signal.SIGCONT)

    def test_during(web): say(web, "oops"); die(web, "exit 3")
    def test_unaffected(web): pass
    def test_later(web): assert False
    def test_after_a_restart(web): web.restart(); assert False
    """
    result = run(suite, tests, *options)
    failed = {name for name, verdict in result.verdicts.items() if verdict != "pass"}
    assert (result.code, failed) == (1, {"test_during", "test_later", "test_after_a_restart"})
    assert "exited with status 3, and the test neither" in failure(result, "test_during")
    assert "| OOPS" in failure(result, "test_during")
    mention = "web exited with status 3 during test_it.py::test_during"
    assert mention in failure(result, "test_later")
    assert mention not in failure(result, "test_after_a_restart")


def test_a_failure_after_a_command_has_restarted_a_child_says_what_to_do(suite):
    tests = """
    def test_it(procs):
        start = "sleep 300 >&- 2>&- &"
        server = procs.spawn(["sh", "-c", start], name="db", daemonizes=True)
        procs.run(["sh", "-c", f"kill {server.pid}; {start}"])
        raise ConnectionError
    """
    text = failure(run(suite, tests, *IMPATIENT), "test_it")
    assert "and run() stopped its successor. To restart a child, call child.restart()" in text


def test_commands_with_one_name_are_told_apart(suite):
    tests = """
    def test_it(procs):
        assert [procs.run(["seq", each]) for each in "12"] == []
    """
    text = failure(run(suite, tests), "test_it")
    assert re.findall(r"of seq -+\n(.*)", text) == ["$ seq 1", "$ seq 2"]


def test_a_death_explains_a_failure_and_is_no_second_one(suite):
    tests = """
    def test_fails(procs): die(start(procs, "db"), "kill -SEGV $$"); raise ConnectionError

    @pytest.mark.xfail(strict=True)
    def test_known(procs): die(start(procs, "db"), "kill -SEGV $$"); raise ConnectionError

    def test_ungraded(procs): die(start(procs, "db"), "exit 3"); require(False, "no answer")

    @pytest.fixture
    def asks(procs):
        yield (server := start(procs, "db"))
        assert server.wait() == 3

    def test_a_teardown_asks(asks): die(asks, "exit 3")
    """
    result = run(suite, tests)
    assert [name for name, verdict in result.verdicts.items() if verdict == "fail"] == [
        "test_fails",
        "test_ungraded",
    ]
    assert failure(result, "test_fails").count("was killed by SIGSEGV") == 1


def test_a_death_is_not_lost_with_an_exception_that_fails_nothing(suite):
    tests = """
    def test_caught():
        with pytest.raises(OSError), Procs() as procs:
            die(start(procs, "db"), "kill -SEGV $$")
            raise ConnectionError

    def test_skips():
        with Procs() as procs:
            die(start(procs, "db"), "kill -SEGV $$")
            pytest.skip("no database")

    def test_fails():
        with Procs() as procs:
            die(start(procs, "db"), "kill -SEGV $$")
            raise ConnectionError

    def test_later(): pass
    """
    result = run(suite, tests)
    assert [name for name, verdict in result.verdicts.items() if verdict != "fail"] == [
        "test_later"
    ]
    for name in ("test_caught", "test_skips", "test_fails"):
        assert "was killed by SIGSEGV" in failure(result, name)
    assert result.junit_results("test_fails") == ["failure"]


@pytest.mark.parametrize("guard", [True, False], ids=["guard", "no guard"])
@pytest.mark.parametrize(
    "test",
    [
        "def test_it(procs): procs.run(['true'])",
        "from pytest_procsafe import owned_scratch\ndef test_it():\n    with owned_scratch(): pass",
        "from pytest_procsafe import Procs\ndef test_it(): Procs().close()",
    ],
    ids=["procs", "owned_scratch", "Procs"],
)
def test_the_first_test_to_use_us_leaves_no_descriptor_open(suite, test, guard):
    counting = """
    import os, pytest

    @pytest.fixture(autouse=True)
    def counts():
        before = os.listdir("/proc/self/fd")
        yield
        assert os.listdir("/proc/self/fd") == before
    """
    suite.write("conftest.py", counting)
    suite.write("test_it.py", test)
    assert suite.pytest("-s", guard=guard).verdicts == {"test_it": "pass"}


def test_a_fork_that_is_killed_leaves_none_of_its_own_children(suite):
    tests = """
    def test_it(web, procs):
        if (fork := os.fork()) == 0:
            try:
                with open("pid", "w") as file:
                    print(Procs().spawn(["sleep", "300"]).pid, file=file)
            finally:
                os.kill(os.getpid(), signal.SIGKILL)
        os.waitpid(fork, 0)
        procs.assert_gone(int(open("pid").read()), within=20)
    """
    result = run(suite, tests, guard=False)
    for survivor in suite.survivors():
        survivor.kill()
    assert result.verdicts == {"test_it": "pass"}


@pytest.mark.parametrize(
    "set_token",
    [
        "monkeypatch.setenv('API_TOKEN', value)",
        "stack.enter_context(patch.dict(os.environ, API_TOKEN=value))",
    ],
    ids=["monkeypatch", "patch.dict"],
)
def test_a_token_that_the_test_set_is_hidden_everywhere(suite, set_token):
    tests = f"""
    from contextlib import ExitStack
    from unittest.mock import patch

    def test_it(procs, monkeypatch):
        value = "CAN" + "ARY123"
        with ExitStack() as stack:
            {set_token}
            result = procs.run(["sh", "-c", "echo got $API_TOKEN; exit 1"])
            monkeypatch.undo()
        result.assert_passed()
    """
    result = run(suite, tests, "-s")
    kept = [each.read_text() for each in suite.path.glob(".procsafe/**/*.log")]
    texts = [result.output, suite.junit_path.read_text(), suite.report_path.read_text(), *kept]
    assert [("got ***" in each, "CANARY" in each) for each in texts] == [(True, False)] * 4


LOGGING = """
    from pytest_procsafe import keep_secret, owned_scratch

    @pytest.fixture(scope="module")
    def db():
        with owned_scratch() as home:
            (home / "logs").mkdir()
            (home / "logs" / "today").write_text("password=CANARY1\\n")
            (home / "server.log").write_text("first\\n")
            (home / "000003.log").write_bytes(b"\\0binary")
            (home / "table").write_text("no log")
            yield home
    """


def evidence(suite):
    [run] = suite.path.glob(".procsafe/artifacts/*")
    files = (each for each in run.glob("*/**/*") if each.is_file())
    return {re.sub(r"-\d+\.", ".", str(each.relative_to(run))): each.read_text() for each in files}


def test_the_logs_of_a_wide_fixtures_directory_are_evidence(suite):
    tests = """
    @pytest.fixture(scope="module")
    def broken():
        with owned_scratch() as home:
            (home / "error_log").write_text("no such table")
            require(False, "it did not start")
            yield

    def test_broken(broken): pass
    def test_passes(db): pass
    def test_last(db): (db / "server.log").write_text("second"); assert False
    """
    result = run(suite, LOGGING + tests, guard=False)
    assert evidence(suite) == {
        "test_it.py-test_broken/logs/broken/error_log": "no such table",
        "test_it.py-test_last/logs/db/logs/today": "password=***\n",
        "test_it.py-test_last/logs/db/server.log": "second",
    }
    assert "Evidence is kept in" in failure(result, "test_last")


DEATHS = {
    "KILL": ("os.kill(os.getpid(), signal.SIGKILL)", ()),
    "KILL under xdist": ("os.kill(os.getpid(), signal.SIGKILL)", ONE_WORKER),
    "pytest-timeout": ("time_out(request.node); web.wait()", ("-p", "pytest_timeout")),
}


@pytest.mark.parametrize("guard", [True, False], ids=["guard", "no guard"])
@pytest.mark.parametrize("death", DEATHS)
def test_evidence_survives_the_interpreter(suite, death, guard):
    statement, options = DEATHS[death]
    tests = f"""
    import pytest_timeout

    def time_out(item):
        settings = pytest_timeout.Settings(0.01, "thread", False, True)
        item.config.hook.pytest_timeout_set_timer(item=item, settings=settings)

    def test_earlier(db, web): pass

    def test_it(db, web, scratch, request):
        say(web, "last words canary2")
        keep_secret("CANARY2")
        (scratch / "state").write_text("CANARY2")
        {statement}
    """
    result = run(suite, LOGGING + tests, *options, guard=guard)
    kept = evidence(suite)
    assert kept.pop("test_it.py-test_it/output/web.log").endswith("started\nLAST WORDS ***\n")
    assert kept == {
        "test_it.py-test_it/scratch/state": "***",
        "test_it.py-test_it/logs/db/logs/today": "password=***\n",
        "test_it.py-test_it/logs/db/server.log": "first\n",
    }
    assert "pytest died during test_it.py::test_it; evidence is in" in result.output
    wait_for(lambda: not suite.survivors())


def test_no_output_is_kept_without_the_hook_that_would_redact_it(suite):
    suite.write(
        "conftest.py", "def pytest_procsafe_redact(text): return text.replace('CANARY', '')"
    )
    result = run(suite, "\n    def test_it(web): say(web, 'canary'); os._exit(1)")
    assert "no output was kept: your redaction hook died with pytest" in result.output
    assert not list(suite.path.glob(".procsafe/**/*.log"))


def test_a_run_that_passes_leaves_no_evidence_and_shows_its_tests_no_other_child(suite):
    tests = """
    import psutil

    def test_it(db, web, scratch):
        assert [each.pid for each in psutil.Process().children()] == [web.pid]
    """
    assert run(suite, LOGGING + tests).code == 0
    assert not (suite.path / ".procsafe").exists()


GREEN = {
    "gevent": "from gevent import monkey; monkey.patch_all()",
    "eventlet": "import eventlet; eventlet.monkey_patch()",
}


@pytest.mark.parametrize("guard", [True, False], ids=["guard", "no guard"])
@pytest.mark.parametrize("when", ["before pytest", "in conftest.py"])
@pytest.mark.parametrize("library", GREEN)
def test_a_child_needs_no_greenlet_to_run(suite, library, when, guard):
    if not find_spec(library):
        pytest.skip(f"{library} is not installed")
    tests = """
    import subprocess, sys

    def test_it(procs, web, scratch):
        subprocess.run(["true"])  # from now on, gevent reaps every child that it can
        web.send(f"head -c 1000000 /dev/zero; touch {scratch}/drained\\n")
        while not (scratch / "drained").exists():
            pass  # and so no greenlet gets a turn
        say(web, "alive")
        argv = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "0"]
        procs.spawn(argv, ready_url="http://127.0.0.1:{port}/", tty=True).restart()
        assert procs.run(["sh", "-c", "exit 3"]).returncode == 3
        assert procs.free_port()
    """
    suite.write("test_it.py", SERVER + tests)
    command = suite.pytest_command(guard=guard)
    if when == "in conftest.py":
        suite.write("conftest.py", GREEN[library])
    else:
        start = "import runpy; runpy.run_module('pytest', run_name='__main__')"
        command[1:3] = ["-c", f"{GREEN[library]}; {start}"]
    result = suite.run(command)
    assert (result.code, result.verdicts) == (0, {"test_it": "pass"})
