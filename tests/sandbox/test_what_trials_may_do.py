"""Which tests the search takes, where a control runs, and what a trial sees, by kind of host."""

import importlib.util

import pytest
from throwaway import ONLY_THERE, WHO, Throwaway

from pytest_procsafe._isolation import landlock

SEARCH = ("--procsafe-gate=all", "--procsafe-suggest")
HEADER = ONLY_THERE + (
    "import multiprocessing, signal, socket, sqlite3, subprocess, tempfile, pytest, app\n"
    "from pathlib import Path\n"
    "from pytest_procsafe import owned_scratch, sabotage\n"
    "control = pytest.mark.positive_control(sabotage.returns('app.safe', 0), fails='app.safe')\n"
)
APP = "def safe():\n    return 1\ndef risky():\n    return 1\n"
# A test's body, and the effect for which it is left alone where there is only Landlock.
EFFECTS = {
    "subprocess.run(['true'])": "starts a process",
    "multiprocessing.get_context('fork').Process().start(); os.wait()": "starts a process",
    "os.kill(os.getpid(), signal.SIGCONT)": "signals a process",
    "s = socket.create_server(('127.0.0.1', 8000)); socket.socket().connect(s.getsockname())": (
        "connects"
    ),
}
STAYS_HOME = """
def test_stays_home(tmp_path, scratch, capfd):
    for directory in (tmp_path, scratch):
        (directory / "file").write_text("x")
        (directory / "file").chmod(0o600)
        (directory / "file").unlink()
    with tempfile.TemporaryDirectory() as directory, open(os.devnull, "w"):
        os.mkdir(f"{directory}/inner")
    assert app.risky() == 1
"""


def write(suite, tests):
    suite.write("app.py", APP)
    path = suite.write("test_it.py", tests)
    path.write_text(HEADER + path.read_text())


def search_among_effects(suite, host, *options):
    tests = "".join(
        f"def test_{number}():\n    {effect}\n    assert app.safe() + app.risky() == 2\n"
        for number, effect in enumerate(EFFECTS)
    )
    write(suite, tests + STAYS_HOME)
    result = Throwaway(suite, host=host).pytest(*SEARCH, *options)
    skip_without_landlock(result)
    return result.report["assertions"]


def skip_without_landlock(result):
    if "neither namespaces nor Landlock" in result.output:
        pytest.skip("this kernel has no Landlock that we can use")


def targets(rows):
    return [row["suggestion"] and row["suggestion"].split('"')[1] for row in rows]


@pytest.mark.parametrize(
    ("host", "options"), [("namespaces", ()), ("neither", ("-oprocsafe_sandbox=off",))]
)
def test_the_search_takes_every_test_in_the_sandbox_and_when_that_is_off(suite, host, options):
    assert targets(search_among_effects(suite, host, *options)) == ["app.risky"] * 5


def test_with_the_sandbox_off_broken_code_still_cannot_write_to_the_checkout(suite):
    write(
        suite,
        """
        def test_writes_when_broken():
            if (safe := app.safe()) != 1:
                subprocess.run(["touch", "by-broken-code"])
            assert safe == 1

        def test_writes_anyway():
            Path("by-the-test").touch()
            assert app.risky() == 1
        """,
    )
    if not landlock.is_available():
        pytest.skip("this kernel has no Landlock that we can use")
    options = ["--procsafe-gate=all", "--procsafe-prove", "-oprocsafe_sandbox=off"]
    assert Throwaway(suite, host="landlock").pytest(*options).code == 0
    assert [path.name for path in suite.path.glob("by-*")] == ["by-the-test"]


def test_with_only_landlock_a_test_with_effects_is_left_alone(suite):
    *rows, harmless = search_among_effects(suite, "landlock")
    for row, reason in zip(rows, EFFECTS.values(), strict=True):
        assert f"left alone, because the test {reason}" in row["note"]
    assert targets([*rows, harmless]) == [None] * 4 + ["app.risky"]


@pytest.mark.parametrize("host", ["namespaces", "landlock"])
def test_named_targets_alone_are_broken_in_a_test_with_effects(suite, host):
    rows = search_among_effects(suite, host, "-o", "procsafe_suggest_targets=app.safe")
    assert targets(rows) == ["app.safe"] * 4 + ["app.risky"]


@pytest.mark.parametrize("host", ["namespaces", "landlock"])
def test_scratch_for_another_user_and_a_mocked_realpath_do_not_stop_the_search(suite, host):
    write(
        suite,
        """
        def test_other_user():
            with owned_scratch(user=54321) as directory:
                owner = directory.stat().st_uid
            assert app.safe() == (owner == 54321)

        def test_mocked(tmp_path, monkeypatch):
            monkeypatch.setattr(os.path, "realpath", lambda *args, **kwargs: "/mocked")
            (tmp_path / "file").write_text("x")
            (tmp_path / "file").chmod(0o600)
            assert app.safe() == 1
        """,
    )
    result = Throwaway(suite, "root", host).pytest(*SEARCH)
    skip_without_landlock(result)
    assert targets(result.report["assertions"]) == ["app.safe"] * 2


def test_harm_in_a_teardown_or_by_other_words_to_pkill_keeps_a_marker_back(suite):
    write(
        suite,
        """
        @pytest.fixture
        def doomed():
            paths = []
            yield paths
            for path in paths:
                try:
                    os.remove(path)
                except OSError:
                    pass

        def test_teardown(doomed):
            doomed += [] if (safe := app.safe()) == 1 else [os.environ["OUTSIDE"] + "/file"]
            assert safe == 1

        def test_pkill():
            subprocess.run(["pkill", "-x", "mine" if (safe := app.safe()) == 1 else "sleep"])
            assert safe == 1

        def test_own_child(procs):
            child = subprocess.Popen(["sleep", "60"])
            with open("log", "a") as log:
                print(os.urandom(8), file=log)
            try:
                assert app.safe() == 1
            except AssertionError:
                child.kill()
                raise
            finally:
                child.terminate()
                child.wait()
        """,
    )
    machine = Throwaway(suite)
    (machine.outside / "file").touch()
    teardown, pkill, own_child = machine.pytest(*SEARCH).report["assertions"]
    assert "it writes outside its temporary directories (/run/outside/file)" in teardown["note"]
    assert "would do harm as a marker: it starts a process (pkill)" in pkill["note"]
    assert targets([teardown, pkill, own_child]) == [None, None, "app.safe"]


CONTROLS = """
@control
def test_passes_inside():
    Path(f"inside-{app.safe()}").touch()
    assert app.safe()

@control
def test_needs_a_server():
    socket.create_connection(("127.0.0.1", 8123)).close()
    Path(f"server-{app.safe()}").touch()
    assert app.safe()

@control
def test_passes_nowhere():
    Path(f"nowhere-{app.safe()}").touch()
    assert app.safe() == 2
"""


@pytest.mark.parametrize(
    ("host", "let_out"),
    [("namespaces", ["server-0"]), ("landlock", ["inside-0", "nowhere-0", "server-0"])],
)
def test_a_control_leaves_the_sandbox_only_if_its_test_needs_that(suite, host, let_out):
    write(suite, CONTROLS)
    result = Throwaway(suite, host=host).pytest("--procsafe-controls")
    verdicts = [verdict for test, verdict in result.verdicts.items() if "control" in test]
    assert verdicts == ["pass", "pass", "could-not-grade"]
    assert sorted(path.name for path in suite.path.glob("*-0")) == let_out


@pytest.mark.parametrize("who", WHO)
def test_what_was_opened_on_import_and_the_usual_devices_work_in_the_sandbox(suite, who):
    write(
        suite,
        """
        import asyncio, pty
        DATABASE = sqlite3.connect("db", isolation_level=None)
        DATABASE.executescript("pragma journal_mode = wal; create table t (x)")
        MADE = Path(tempfile.mkdtemp(), "file")
        MADE.write_text("on import")
        READ, WRITE = os.pipe()
        LOOP = asyncio.new_event_loop()
        UID, PID = os.getuid(), os.getpid()

        @control
        def test_it(procs, tmp_path):
            Path(f"real-{app.safe()}").touch()
            DATABASE.execute("insert into t values (1)")
            assert sqlite3.connect("db").execute("select * from t").fetchall()
            assert MADE.read_text() == "on import"
            assert os.write(WRITE, b"x") == len(os.read(READ, 9))
            assert LOOP.run_until_complete(asyncio.to_thread(os.getuid)) == UID
            assert pty.openpty() and multiprocessing.Lock()
            assert procs.run(["sh", "-c", "echo x > ~/new; cat ~/new"]).stdout == "x\\n"
            if os.getpid() != PID:  # not even root can mount or set the kernel's settings
                assert procs.run(["mount", "-t", "tmpfs", "x", tmp_path]).returncode
                assert not os.access("/proc/sys/vm/swappiness", os.W_OK)
                assert os.statvfs("/").f_flag & os.statvfs("/sys").f_flag & os.ST_RDONLY
            assert app.safe()
        """,
    )
    result = Throwaway(suite, who).pytest("--procsafe-controls")
    assert result.code == 0
    assert [path.name for path in suite.path.glob("real-*")] == ["real-1"]


def test_a_project_with_a_mount_and_odd_characters_in_it_is_sandboxed_too(suite):
    write(
        suite,
        """
        @control
        def test_it():
            for path in ("file", "a, b:c/file", "a, b:c/mounted/file"):
                Path(path).write_text(str(app.safe()))
            assert app.safe()
        """,
    )
    suite.write("a, b:c/mounted/file", "")
    command = suite.pytest_command("--procsafe-controls", guard=False)
    mounting = 'mount --bind "$0" "$0" && exec "$@"'
    machine = Throwaway(suite)
    result = machine.run(["unshare", "-rm", "sh", "-c", mounting, "a, b:c/mounted", *command])
    assert result.code == 0
    assert [path.read_text() for path in suite.path.rglob("file")] == ["1"] * 3


PATCHES = {
    "gevent": "import gevent.monkey; gevent.monkey.patch_all()",
    "eventlet": "import eventlet; eventlet.monkey_patch()",
}


@pytest.mark.parametrize("where", ["conftest.py", "before pytest"])
@pytest.mark.parametrize("library", PATCHES)
def test_trials_work_where_the_standard_library_is_patched(suite, library, where):
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed")
    write(
        suite,
        f"""
        import time, {library}
        {library}.sleep(0.001)

        def work():
            {library}.spawn(time.sleep, 0.001)
            server = socket.create_server(("127.0.0.1", 0))
            {library}.spawn(lambda: server.accept()[0].send(b"x"))
            socket.create_connection(server.getsockname()).recv(1)
            subprocess.run(["true"], check=True)

        @control
        def test_controlled():
            work()
            assert app.safe()

        def test_searched():
            work()
            assert app.risky() == 1
        """,
    )
    command = suite.pytest_command(*SEARCH, "-oprocsafe_control_timeout=20", guard=False)
    if where == "conftest.py":
        suite.write(where, PATCHES[library])
    else:
        command[1:3] = ["-c", f"{PATCHES[library]}; import pytest; exit(pytest.main())"]
    controlled, searched = Throwaway(suite).run(command).report["assertions"]
    assert (controlled["status"], targets([searched])) == ("shown", ["app.risky"])
