"""`--procsafe-prove` on tests that talk to a server, and wait for it."""

import pytest
from projects import PROVE, commit, rows

SERVER = """
import sys

def answer(line):
    if line == "size":
        return "3 jobs"
    return "unknown"

print("ready", flush=True)
for line in sys.stdin:
    print(answer(line.strip()), flush=True)
print("bye")
"""
CHANGE = """\
    if line == "log":
        return "queue is empty"
    if line.startswith("/"):
        open(line, "w").close()
    return "unknown"
"""
# Each limit is longer than a trial may take before it counts as hung.
TESTS = """
import app, multiprocessing, os, sys, time, pytest

os.register_at_fork(after_in_child=lambda: time.sleep(IS_SLOW and 0.05))
IS_SLOW = False

@pytest.fixture
def server(procs):
    return procs.spawn([sys.executable, "server.py"], stdin=True, ready_output="ready")

@pytest.fixture
def forked(monkeypatch):
    monkeypatch.setitem(globals(), "IS_SLOW", True)  # so that it comes up during the test's body
    ours, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context("fork").Process(target=app.serve, args=[theirs])
    worker.start()
    theirs.close()
    yield ours
    worker.kill()
    worker.join()

def look_for(path):
    end = time.monotonic() + 4
    while not path.exists():
        if time.monotonic() > end:
            pytest.fail("never came")
        time.sleep(0.01)

def test_log_line(server):
    server.send("log\\n")
    server.assert_output("queue is empty", within=4)

def test_polling(server, tmp_path):
    server.send(f"{tmp_path}/made\\n")
    look_for(tmp_path / "made")

def test_polling_ahead(server, tmp_path):
    server.send(f"{tmp_path}/made\\n")
    for _ in range(40):
        if found := (tmp_path / "made").exists():
            break
        time.sleep(0.1)
    assert found

def test_to_the_end(server):
    server.send("size\\n")
    server.close_stdin()
    server.wait()
    assert "3 jobs" in server.output
    assert "bye" in server.output  # no-control: here so that the end must be reached
    assert server.returncode == 0

def test_forked(forked):
    forked.send(1)
    assert forked.recv() == 2

def test_swallowed(server):
    server.send("log\\n")
    try:
        server.assert_output("is empty", within=4)
    except BaseException:
        pass
"""
PROOFS = {
    'server.assert_output("queue is empty", within=4)': "the whole change undone",
    'pytest.fail("never came")': "the whole change undone",
    "assert found": "the whole change undone",
    'assert "3 jobs" in server.output': 'return "3 jXXbs"',
    "assert server.returncode == 0": 'print("bye"); raise SystemExit(1)',
    "assert forked.recv() == 2": "app.py:3\n",
}


@pytest.fixture(scope="module")
def served(new_suite, namespaces):
    suite = new_suite()
    suite.write("server.py", SERVER)
    suite.write("app.py", "def serve(pipe):\n    n = pipe.recv()\n    pipe.send(n + 1)\n")
    commit(suite.path)
    suite.write("server.py", SERVER.replace('    return "unknown"\n', CHANGE))
    suite.write("test_it.py", TESTS)
    return rows(suite.pytest(*PROVE))


@pytest.mark.parametrize("source", PROOFS)
def test_a_sound_assertion_about_a_fixtures_server_is_proved(served, source):
    assert PROOFS[source] in (served[source]["by"] or served[source]["note"])


def test_a_test_that_hangs_without_the_change_is_not_waited_for(suite, namespaces):
    suite.write("app.py", "import threading\ndef answer():\n    threading.Event().wait()\n")
    commit(suite.path)
    suite.write("app.py", "def answer():\n    return 1\n")
    test = """
    import app, threading
    def test():
        (done := threading.Event()).set()
        answer = app.answer()
        assert done.wait(5) and answer == 1
    """
    suite.write("test_it.py", test)
    result = suite.pytest(*PROVE, "-o", "procsafe_control_timeout=1000")
    assert (result.code, result.report["gate"]["pass_without_change"]) == (0, [])


def test_a_trial_that_is_cut_off_just_after_its_wait_gets_more_time(suite, namespaces):
    suite.write("app.py", "def is_done():\n    return False\n")
    commit(suite.path)
    suite.write("app.py", "def is_done():\n    return True\n")
    test = """
    import app, time
    def test():
        for _ in range(2):
            if is_done := app.is_done():
                break
            time.sleep(0.01)
        assert is_done, time.sleep(3)
    """
    suite.write("test_it.py", test)
    assert [row["proof"] for row in rows(suite.pytest(*PROVE)).values()] == ["old-source"]


def test_a_wait_whose_failure_is_swallowed_is_not_proved(served):
    row = served['server.assert_output("is empty", within=4)']
    assert (row["proof"], row["flaw"]) == (None, "swallowed")


WEB = """
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
PAGES = {"/": "home"}
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path in PAGES else 404)
        self.end_headers()
HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


@pytest.mark.parametrize("sign", ["ready_url=url", "ready=lambda: get(url).close() is None"])
def test_mutants_that_spoil_the_health_check_do_not_use_up_the_search(suite, namespaces, sign):
    test = f"""
    import sys, pytest
    from urllib.error import HTTPError
    from urllib.request import build_opener, ProxyHandler

    get = build_opener(ProxyHandler({{}})).open

    def test_missing(procs):
        port = procs.free_port()
        url = f"http://127.0.0.1:{{port}}/"
        procs.spawn([sys.executable, "web.py", str(port)], {sign})
        with pytest.raises(HTTPError):
            get(url + "nope")
    """
    suite.write("web.py", WEB)
    suite.write("test_it.py", test)
    (row,) = suite.pytest("--procsafe-gate=all", "--procsafe-prove").report["assertions"]
    assert row["proof"] == "mutant"
