"""What pytest's reports say of children."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from suites import IMPATIENT, ONE_WORKER, wait_for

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


def run(suite, tests, *options, junit=True, **more):
    """`tests` is the text of one file, or of several by their names."""
    suite.write_cases(tests if isinstance(tests, dict) else {"it": tests}, SERVER)
    command = suite.pytest_command(*options, **more)
    return suite.run([each for each in command if junit or "--junitxml" not in each])


def failure(result, file, name):
    case = f".//testcase[@classname='test_{file}'][@name='{name}']"
    return result.junit.find(f"{case}/failure").text


def evidence(suite, file):
    files = suite.path.glob(f".procsafe/*/*/test_{file}.py-*/**/*")
    return {
        re.sub(r".*\.py-|-\d+(?=\.log)", "", str(each)): each.read_text()
        for each in filter(Path.is_file, files)
    }


PRINTING = """
    def test_passes(web): say(web, "earlier")

    def test_fails(web, procs):
        say(web, "traceback")
        say(start(procs, "own"), "mine")
        procs.run(["sh", "-c", "echo command | tr a-z A-Z >&2"])
        assert False

    def test_later(web): say(web, "later")
    """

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

WIDE = """
    def test_signals_it(web):
        web.signal(signal.SIGCONT)

    def test_during(web): say(web, "oops"); die(web, "exit 3")
    def test_unaffected(web): pass
    def test_later(web): assert False
    def test_after_a_restart(web): web.restart(); assert False
    """

EXPLAINED = """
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

CAUGHT = """
    def test_caught():
        with pytest.raises(OSError), Procs() as procs:
            die(start(procs, "db"), "kill -SEGV $$")
            raise ConnectionError

    def test_skips():
        with Procs() as procs:
            die(start(procs, "db"), "kill -SEGV $$")
            pytest.skip("no database")

    def test_raises():
        with Procs() as procs:
            die(start(procs, "db"), "kill -SEGV $$")
            raise ConnectionError

    def test_later(): pass
    """

LOGS = """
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

FORK = """
    def test_it(web, procs):
        if (fork := os.fork()) == 0:
            try:
                with open("pid", "w") as file:
                    print(Procs().spawn(["sleep", "300"]).pid, file=file)
            finally:
                os.kill(os.getpid(), signal.SIGKILL)
        os.waitpid(fork, 0)
        procs.assert_gone(int(open("pid").read()), within=60)
    """

OTHERS = """
    def test_ungraded(web): say(web, "cause"); require(False, "why")

    def test_namesakes(procs):
        assert [procs.run(["seq", each]) for each in "12"] == []

    def test_restarts(procs):
        start = "sleep 300 >&- 2>&- & until grep -q sleep /proc/$!/comm; do :; done"
        server = procs.spawn(["sh", "-c", start], name="db", daemonizes=True)
        wait = f"while grep -qs . /proc/{server.pid}/cmdline; do :; done"
        procs.run(["sh", "-c", f"kill {server.pid}; {wait}; {start}"])
        raise ConnectionError
    """

ADOPTED = """
    import psutil, pytest, sys

    CRASH = '''
    import os, resource, signal, time
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: time.sleep(0.05) or os.abort())
    print("up", flush=True)
    while True:
        time.sleep(0.01)
    '''

    def test_a_daemon(procs):
        daemon = psutil.Process(procs.spawn(["sh", "-c", "sleep 300 &"], daemonizes=True).pid)
        daemon.kill()
        daemon.wait()

    @pytest.mark.parametrize("how", ["TERM", "INT", "terminal", "trap"])
    def test_under_a_shell(monkeypatch, procs, how):
        # As before Linux 6.15.
        monkeypatch.setattr("pytest_procsafe._system.exit_status.of_reaped", lambda pidfd: None)
        script = 'trap exit TERM; "$@" & wait' if how == "trap" else '"$@"; echo done'
        argv = ["sh", "-c", script, "sh", sys.executable, "-ISc", CRASH]
        terms = {"stop_signal": 2 if how == "INT" else 15, "stop_timeout": 60}
        procs.spawn(argv, ready_output="up", tty=how == "terminal", **terms)
    """


@pytest.fixture(scope="module")
def adopted(new_suite):
    """Under the guard, whose keeper learns how an orphan ended."""
    return run(new_suite(), ADOPTED)


def test_the_death_of_a_daemon_fails(adopted):
    assert "was killed by SIGKILL, and the test neither" in failure(adopted, "it", "test_a_daemon")


@pytest.mark.parametrize("how", ["TERM", "INT", "terminal", "trap"])
def test_a_crash_under_a_shell_fails(adopted, how):
    said = failure(adopted, "it", f"test_under_a_shell[{how}]")
    assert "was killed by SIGABRT while it was being stopped" in said


@pytest.fixture(scope="module", params=["serial, guard", "xdist, no guard"])
def captured(request, new_suite):
    """One run of all those files, whose `suite` is an attribute of its result."""
    suite = new_suite()
    files = {
        "printing": PRINTING,
        "wide": WIDE,
        "explained": EXPLAINED,
        "caught": CAUGHT,
        "logs": LOGGING + LOGS,
        "others": OTHERS,
    }
    is_serial = request.param == "serial, guard"
    result = run(suite, files, *IMPATIENT, *(() if is_serial else ONE_WORKER), guard=is_serial)
    result.suite = suite
    return result


@pytest.fixture(scope="module")
def without_junit(new_suite):
    suite = new_suite()
    return run(suite, {"printing": PRINTING, "fork": FORK}, junit=False, guard=False)


def assert_shows_what_was_printed_during_the_test(text):
    sections = text.split("- Captured stdout and stderr of ")[1:]
    shown = {(each.split(" -")[0], each.splitlines()[1]) for each in sections}
    assert shown >= {("web", "TRACEBACK"), ("own", "started"), ("sh", "COMMAND")}
    assert "EARLIER" not in text
    assert "LATER" not in text


def test_a_failure_shows_what_each_child_printed_during_that_test(without_junit):
    assert_shows_what_was_printed_during_the_test(without_junit.output)
    assert "parting" in without_junit.output.partition("of own at teardown")[2]


def test_junit_shows_it_too(captured):
    assert_shows_what_was_printed_during_the_test(failure(captured, "printing", "test_fails"))
    assert_shows_what_was_printed_during_the_test(captured.output)
    assert "parting" in captured.output.partition("of own at teardown")[2]


def test_show_capture_hides_it(suite):
    assert "TRACEBACK" not in run(suite, PRINTING, "--show-capture=no", junit=False).output


def test_could_not_grade_shows_it_too(captured):
    assert "\nCAUSE" in captured.output
    assert "\nCAUSE" in captured.junit.find(".//testcase[@classname='test_others']/error").text
    assert captured.reasons("could-not-grade").count("why") == 1


def test_a_wide_child_fails_the_test_during_which_it_died(captured):
    failed = {
        name for name, verdict in captured.of_case("wide").verdicts.items() if verdict != "pass"
    }
    assert failed == {"test_during", "test_later", "test_after_a_restart"}
    assert "exited with status 3, and the test neither" in failure(captured, "wide", "test_during")
    assert "| OOPS" in failure(captured, "wide", "test_during")


def test_later_failures_mention_that_death_until_a_restart(captured):
    mention = "web exited with status 3 during test_wide.py::test_during"
    assert mention in failure(captured, "wide", "test_later")
    assert mention not in failure(captured, "wide", "test_after_a_restart")


def test_a_failure_after_a_command_has_restarted_a_child_says_what_to_do(captured):
    text = failure(captured, "others", "test_restarts")
    assert "and run() stopped its successor. To restart a child, call child.restart()" in text


def test_commands_with_one_name_are_told_apart(captured):
    text = failure(captured, "others", "test_namesakes")
    assert re.findall(r"of seq -+\n(.*)", text) == ["$ seq 1", "$ seq 2"]


def test_a_death_explains_a_failure_and_is_no_second_one(captured):
    failed = {
        name for name, each in captured.of_case("explained").verdicts.items() if each == "fail"
    }
    assert failed == {"test_fails", "test_ungraded"}
    assert failure(captured, "explained", "test_fails").count("was killed by SIGSEGV") == 1


@pytest.mark.parametrize("name", ["test_caught", "test_skips", "test_raises"])
def test_a_death_is_not_lost_with_an_exception_in_the_block(captured, name):
    assert captured.of_case("caught").verdicts[name] == "fail"
    assert "was killed by SIGSEGV" in failure(captured, "caught", name)


def test_such_a_death_is_reported_once(captured):
    assert captured.junit_results("test_raises") == ["failure"]
    assert captured.of_case("caught").verdicts["test_later"] == "pass"


def test_the_logs_of_a_wide_fixtures_directory_are_evidence(captured):
    assert evidence(captured.suite, "logs") == {
        "test_broken/logs/broken/error_log": "no such table",
        "test_last/logs/db/logs/today": "password=***\n",
        "test_last/logs/db/server.log": "second",
    }
    assert "Evidence is kept in" in failure(captured, "logs", "test_last")


def test_a_fork_that_is_killed_leaves_none_of_its_own_children(without_junit):
    assert without_junit.verdicts["test_it"] == "pass"


LIVE = """
    from pytest_procsafe import keep_secret

    def test_lines(web, capfd, procs):
        say(web, "live")
        procs.run(["printf", "unfinished token=CANARY"])
        assert capfd.readouterr() == ("", "")

    def test_key(web):
        keep_secret("CANARY ONE\\nCANARY TWO")
        key = ["-----begin private key-----", "canary3", "canary4", "-----end private key-----"]
        for line in ["canary one", "canary two", *key, ".the end"]:
            say(web, line)
    """
TOKENS = """
    from contextlib import ExitStack
    from unittest.mock import patch

    @pytest.mark.parametrize("way", ["monkeypatch", "patch.dict"])
    def test_it(procs, monkeypatch, way):
        value = "CAN" + "ARY-" + way
        with ExitStack() as stack:
            if way == "monkeypatch":
                monkeypatch.setenv("API_TOKEN", value)
            else:
                stack.enter_context(patch.dict(os.environ, API_TOKEN=value))
            result = procs.run(["sh", "-c", f"echo {way} gave $API_TOKEN; exit 1"])
            monkeypatch.undo()
        result.assert_passed()
    """


@pytest.fixture(scope="module")
def uncaptured(worker, new_suite):
    suite = new_suite()
    result = run(suite, {"live": LIVE, "tokens": TOKENS}, "-s", "-qq", *worker)
    result.suite = suite
    return result


def test_without_capture_each_line_is_shown_under_its_childs_name(uncaptured):
    assert uncaptured.of_case("live").verdicts["test_lines"] == "pass"
    assert "web | started\nweb | LIVE\nprintf | unfinished token=***\n" in uncaptured.output


def test_without_capture_a_secret_that_comes_line_by_line_is_hidden(uncaptured):
    output = uncaptured.output
    assert "CANARY" not in output
    assert output.count("BEGIN PRIVATE KEY") == output.count(".THE END\n") == 1


@pytest.mark.parametrize("way", ["monkeypatch", "patch.dict"])
def test_a_token_that_the_test_set_is_hidden_everywhere(uncaptured, way):
    suite = uncaptured.suite
    reports = suite.junit_path.read_text(), suite.report_path.read_text()
    for text in (uncaptured.output, *reports, str(evidence(suite, "tokens"))):
        assert (f"{way} gave ***" in text, "CANARY" in text) == (True, False)


@pytest.mark.parametrize(
    ("test", "guard"),
    [
        ("def test_it(procs): procs.run(['true'])", True),
        ("def test_it(procs): procs.run(['true'])", False),
        ("from pytest_procsafe import Procs\ndef test_it(): Procs().close()", False),
        ("from pytest_procsafe import owned_scratch as s\ndef test_it():\n with s(): pass", True),
    ],
    ids=["procs", "procs, no guard", "Procs", "owned_scratch"],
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


DEATHS = {
    "KILL": ("os.kill(os.getpid(), signal.SIGKILL)", ()),
    "KILL under xdist": ("os.kill(os.getpid(), signal.SIGKILL)", ONE_WORKER),
    "pytest-timeout": ("time_out(request.node); web.wait()", ("-p", "pytest_timeout")),
}


@pytest.mark.parametrize(
    ("death", "guard"),
    [("KILL", True), ("KILL", False), ("KILL under xdist", False), ("pytest-timeout", True)],
)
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
    kept = evidence(suite, "it")
    assert kept.pop("test_it/output/web.log").endswith("started\nLAST WORDS ***\n")
    assert kept == {
        "test_it/scratch/state": "***",
        "test_it/logs/db/logs/today": "password=***\n",
        "test_it/logs/db/server.log": "first\n",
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


@pytest.mark.parametrize(
    ("library", "when", "guard"),
    [
        ("gevent", "before pytest", True),
        ("gevent", "in conftest.py", False),
        ("eventlet", "before pytest", False),
        ("eventlet", "in conftest.py", True),
    ],
)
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
