"""Installed, switched on, called from a program, or loaded by another package."""

import os
import sys

import pytest
from suites import IMPATIENT, PATIENT, PROCSAFE, PYTEST, as_pid_1

AUTOLOAD = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "", "PYTHONWARNINGS": "ignore"}
LEAKS = "import plant\ndef test_it(): plant.daemon()"


@pytest.fixture
def suite(suite):
    suite.use("plant.py")
    return suite


def test_installed_and_unused_there_is_no_fork_no_file_and_no_heavy_import(suite):
    suite.write(
        "test_it.py",
        """
        import os, sys
        def test_it(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("procsafe")
            assert os.getppid() == int(os.environ["CALLER"])
            heavy = ("psutil", "filelock", "pytest_procsafe._system", "pytest_procsafe._keeper")
            assert not [name for name in heavy if name in sys.modules]
        """,
    )
    others = ["xdist", "xdist.looponfail", "hypothesispytest", "cacheprovider"]
    command = [*PYTEST, *(f"-pno:{name}" for name in others)]
    before = set(suite.path.parent.rglob("*"))
    environment = AUTOLOAD | {"CALLER": str(os.getpid()), "PYTHONDONTWRITEBYTECODE": "1"}
    assert suite.run(command, env=environment).code == 0
    assert set(suite.path.parent.rglob("*")) == before


# A file with its text, arguments, and the environment.
WAYS = {
    "option": ({}, ["-pprocsafe"], AUTOLOAD),
    "addopts": ({"pytest.ini": "[pytest]\naddopts = -p procsafe"}, [], {}),
    "quoted": ({"pytest.ini": "[pytest]\naddopts = '-p procsafe'"}, [], {}),
    "toml": ({"pyproject.toml": '[tool.pytest.ini_options]\naddopts = ["-p procsafe"]'}, [], {}),
    "variable": ({}, [], {"PYTEST_ADDOPTS": "-p procsafe"}),
    "--procsafe-leaks": ({}, ["--procsafe-leaks=fail"], AUTOLOAD),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_ways_to_switch_the_guard_on(suite, way):
    files, options, variables = WAYS[way]
    (suite.path / "pytest.ini").unlink()
    for name, text in {"test_it.py": LEAKS, **files}.items():
        suite.write(name, text)
    script = os.path.join(os.path.dirname(sys.executable), "pytest")
    result = suite.run([script, *IMPATIENT, *options], env=variables)
    assert (result.code, "LEAK in test_it" in result.output) == (1, True)
    assert "keeper backend" in result.output


def test_the_option_switches_it_on_though_a_conftest_loads_us(suite):
    suite.write("conftest.py", "pytest_plugins = ['pytest_procsafe']")
    suite.write("test_it.py", LEAKS)
    result = suite.run([*PYTEST, *IMPATIENT, "--procsafe-leaks=fail"])
    assert (result.code, "LEAK in test_it" in result.output) == (1, True)


def test_a_setting_for_the_guard_says_that_it_is_off(suite):
    suite.write("test_it.py", "def test_it(): pass")
    warning = "the guard is off"
    assert warning in suite.pytest("-o", "procsafe_backend=keeper", guard=False).output
    assert warning not in suite.pytest("-o", "procsafe_grace=1", guard=False).output


def test_a_death_while_plugins_load_leaves_no_earlier_report(suite):
    suite.write("crashes.py", "import os; os._exit(0)")
    suite.report_path.write_text('{"verdict": "pass"}')
    assert suite.pytest("-p", "crashes").reasons("could-not-grade") == ["the run did not finish"]


PROGRAM = "import sys, pytest; print('returned', int(pytest.main(sys.argv[1:])))"
STARTS = """
import atexit, os, subprocess
server = subprocess.Popen(["sleep", "300"])
def test_it(): pass
"""


@pytest.mark.parametrize(
    ("handler", "code"),
    [
        ("atexit.register(lambda: None)", 1),
        ("atexit.register(lambda: server.kill())", 0),
        ("atexit.register(os.kill, server.pid, 9)", 0),
    ],
)
def test_pytest_main_returns_a_leak_that_no_exit_handler_can_stop(suite, handler, code):
    suite.write("test_it.py", STARTS + handler)
    grace = IMPATIENT if code else PATIENT
    result = suite.run(
        [sys.executable, "-c", PROGRAM, *suite.pytest_command(*grace)[len(PYTEST) :]]
    )
    assert (f"returned {code}\n" in result.output, result.blamed) == (True, [None] * code)
    assert suite.survivors() == []


@pytest.mark.parametrize("env", [AUTOLOAD, {}], ids=["autoload", "none"])
def test_pytest_plugins_gives_the_fixtures_but_not_the_guard(suite, env):
    suite.write("conftest.py", "import pytest_procsafe\npytest_plugins = ['pytest_procsafe']")
    suite.write("test_it.py", "def test_it(procs, scratch): procs.run(['true']).assert_passed()")
    result = suite.run([*PYTEST, "-Werror::pytest.PytestAssertRewriteWarning"], env=env)
    assert result.code == 0
    assert "guard on" not in result.output


@pytest.mark.parametrize(
    ("prefix", "backend"),
    [
        ([], "portable"),
        ([*PROCSAFE, "run", "--"], "keeper"),
        ([*PROCSAFE, "run", "--", "sh", "-c", '"$@"; exit', "sh"], "keeper"),
    ],
    ids=["alone", "procsafe run", "procsafe run and a shell"],
)
def test_pytest_main_returns_once_and_spares_the_programs_own_processes(suite, prefix, backend):
    suite.write("test_it.py", LEAKS)
    suite.write(
        "program.py",
        """
        import os, resource, sys, plant, pytest
        child, daemon, before = plant.child(), plant.daemon(), (os.getpid(), resource.getrlimit(10))
        code = pytest.main(sys.argv[1:])
        same = before == (os.getpid(), resource.getrlimit(10))
        same &= "PROCSAFE_MARKS" not in os.environ
        print("returned", int(code), child.poll(), plant.exists(daemon), same)
        plant.end(child), plant.end(daemon)
        """,
    )
    arguments = suite.pytest_command(*IMPATIENT)[len(PYTEST) :]
    result = suite.run([*prefix, sys.executable, "program.py", *arguments])
    assert result.output.count("returned") == 1
    assert result.output.endswith("returned 1 None True True\n")
    assert (result.report["backend"], result.blamed) == (backend, ["test_it"])
    assert suite.survivors() == []


@pytest.mark.parametrize(
    ("started", "backend", "code"),
    [("thread", "auto", 0), ("process", "auto", 0), ("thread", "keeper", 2)],
)
def test_we_do_not_fork_under_another_plugins_feet(suite, started, backend, code):
    suite.write(
        "early.py",
        f"""
        import subprocess, threading
        if {started == "thread"}:
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        else:
            child = subprocess.Popen(["sh", "-c", "exit 7"])
            def pytest_unconfigure(): assert child.wait() == 7
        """,
    )
    suite.write("test_it.py", "def test_it(): pass")
    result = suite.pytest("-p", "early", "-o", f"procsafe_backend={backend}")
    assert (result.code, result.report["backend"]) == (code, "portable")
    assert f"another plugin had started a {started}" in result.output


def test_where_processes_cannot_be_watched_a_suite_is_unharmed_and_our_checks_are_ungraded(suite):
    """Windows, as far as Linux can play it: its name, and none of Unix's modules."""
    suite.write(
        "windows.py",
        """
        import os, sys, pdb, psutil, signal, subprocess, tempfile
        sys.platform = "win32"
        sys.modules.update(dict.fromkeys(["fcntl", "pwd", "resource", "posix"]))
        for name in ["SIGKILL", "SIGCONT", "SIGCHLD"]:
            delattr(signal, name)
        del os.fork, os.getuid, os.geteuid, os.register_at_fork
        from pytest_procsafe import *
        from pytest_procsafe._system import table
        table.unusable = lambda: "processes cannot be watched on Windows"
        """,
    )
    suite.write("test_it.py", "def test_plain(): pass\ndef test_procs(procs): pass")
    command = suite.pytest_command("-s", "-p", "no:faulthandler")
    result = suite.run([*PYTEST, "-p", "windows", *command[len(PYTEST) :]])
    assert result.verdicts == {"test_plain": "pass", "test_procs": "could-not-grade"}
    assert "the guard cannot run: processes cannot be watched on Windows" in result.output


def test_no_procsafe_wins(suite):
    suite.write("test_it.py", "def test_it(): pass")
    result = suite.run([*PYTEST, "-p", "procsafe", "-p", "no:procsafe"])
    assert (result.code, "guard on" in result.output) == (0, False)


def test_what_the_calling_programs_own_thread_starts_is_left_alone(suite):
    suite.write(
        "program.py",
        """
        import sys, plant, pytest
        from concurrent.futures import ThreadPoolExecutor
        plant.theirs = ThreadPoolExecutor(1)
        plant.theirs.submit(int).result()
        print("returned", int(pytest.main(sys.argv[1:])), plant.kept[0].poll())
        plant.end(plant.kept[0])
        """,
    )
    suite.write(
        "test_it.py", "import plant\ndef test_it(): plant.theirs.submit(plant.child).result()"
    )
    result = suite.run([sys.executable, "program.py", "-p", "procsafe", *IMPATIENT])
    assert result.output.endswith("returned 0 None\n")


def test_as_pid_1_without_a_keeper_an_unmarked_orphan_is_a_stranger(suite):
    suite.write("test_it.py", "import plant\ndef test_it(): plant.daemon(before=plant.DROP_MARK)")
    command = suite.pytest_command(*IMPATIENT, "-o", "procsafe_backend=portable")
    assert suite.run([*as_pid_1(), *command]).code == 0
