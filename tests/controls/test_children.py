"""Sabotage reaches the programs that a test starts."""

import os
import shutil
from pathlib import Path

import pytest
from projects import controls, verdicts, write_tests
from suites import Suite

from pytest_procsafe import owned_scratch, sabotage

TOOL = """
import app

def greet(name="you"):
    return f"hello {name}"

if __name__ == "__main__":
    print(greet(), app.double(2))
"""
TESTS = """
    import os, subprocess, sys

    def output(*argv, **options):
        return subprocess.run(argv, capture_output=True, text=True, **options).stdout

    def tool(**options):
        return output(sys.executable, "tool.py", **options)

    @control(sabotage.returns("app.add", 0))
    def test_returns():
        assert tool() == "hello you 4\\n"

    @control(sabotage.raises("app.add", ValueError("no")))
    def test_raises():
        assert tool() == "hello you 4\\n"

    @control(sabotage.does_nothing("tool.greet"))
    def test_does_nothing_in_a_script():
        assert tool() == "hello you 4\\n"

    @control(sabotage.argument("tool.greet", name="me"))
    def test_argument_in_a_main_module():
        assert output(sys.executable, "-m", "tool") == "hello you 4\\n"

    @control(sabotage.rewrite("app.add", "a + b", "a - b"))
    def test_rewrite_below_a_shell():
        assert output("sh", "-c", '"$0" tool.py', sys.executable) == "hello you 4\\n"

    @control(sabotage.returns("app.Server.port", 0))
    def test_with_a_pythonpath_of_its_own():
        code = "import app; print(app.Server().port)"
        assert output(sys.executable, "-c", code, env={"PYTHONPATH": "."}) == "80\\n"

    @control(sabotage.returns("app.add", 0), after="first", fails="second")
    def test_after():
        assert "4" in tool(), "first"
        assert "4" in tool(), "second"

    @control(sabotage.edit("app.py", "add(n, n)", "add(n, 1)"))
    def test_edit_of_an_imported_module():
        assert app.double(2) == 4

    @control(sabotage.edit("app.py", "add(n, n)", "add(n, 1)"))
    def test_edit_in_a_child():
        assert tool() == "hello you 4\\n"

    @control(sabotage.edit("late.py", "return 1", "return 2"))
    def test_edit_of_a_module_that_is_imported_later():
        import late
        assert late.COMPUTED == 1

    @control(sabotage.edit("late.py", "return 1", "return 2"))
    def test_edit_of_what_a_child_computes_on_import():
        assert output(sys.executable, "-c", "import late; print(late.COMPUTED)") == "1\\n"

    @control(sabotage.edit("tool.py", "hello", "bye"))
    def test_edit_of_a_python_script():
        assert tool() == "hello you 4\\n"

    @control(sabotage.program("uname", stdout="it's %s\\n"))
    def test_program_below_a_shell():
        assert output("sh", "-c", "uname") != "it's %s\\n"

    @control(sabotage.program("sh", 3, stderr="no"))
    def test_program_by_its_path():
        done = subprocess.run(["/bin/sh", "-c", ""], capture_output=True)
        assert (done.returncode, done.stderr) != (3, b"no")

    @control(sabotage.edit("greet.sh", "hi\\necho", "ho\\necho"))
    def test_edit_of_a_shell_script():
        assert "hi" in output("sh", "greet.sh")

    @control(sabotage.edit("greet.sh", "echo", "true"))
    def test_edit_that_fits_twice():
        assert "hi" in output("sh", "greet.sh")

    @pytest.fixture
    def greeting():
        return tool()

    @control(sabotage.edit("tool.py", "hello", "bye"))
    def test_edit_that_comes_too_late(greeting):
        assert "hello" in greeting

    @control(sabotage.program("unused"))
    def test_program_never_started():
        assert tool()

    @control(sabotage.returns("app.unused", 0))
    def test_never_called_in_the_child():
        assert tool()

    @control(sabotage.returns("app.add", 0))
    def test_the_projects_own_sitecustomize_still_runs():
        code = "import sys, app; print(sys.flavour, app.add(1))"
        shown = output(sys.executable, "-c", code, env={"PYTHONPATH": ".:site"})
        assert shown != "mint 0\\n"

    @control(sabotage.returns("os.path.basename", "x", call=1))
    def test_our_own_calls_are_not_counted():
        assert os.path.basename("a/b") == "b"

    @control(sabotage.returns("subprocess.getoutput", ""))
    def test_outside():
        assert subprocess.getoutput("echo 1")
"""
ON_ANY_HOST = [
    "returns",
    "raises",
    "does_nothing_in_a_script",
    "argument_in_a_main_module",
    "rewrite_below_a_shell",
    "with_a_pythonpath_of_its_own",
    "after",
    "our_own_calls_are_not_counted",
    "edit_of_an_imported_module",
    "edit_in_a_child",
    "edit_of_a_module_that_is_imported_later",
    "edit_of_what_a_child_computes_on_import",
    "edit_of_a_python_script",
    "program_below_a_shell",
    "program_by_its_path",
    "the_projects_own_sitecustomize_still_runs",
]


# The sandbox changes how a file is edited, and where the orders for children lie.
IN_THE_SANDBOX = [name for name in ON_ANY_HOST if name.startswith("edit")]
IN_THE_SANDBOX += ["edit_of_a_shell_script", "returns", "program_below_a_shell"]


def gate(suite, *options):
    write_tests(suite, TESTS)
    suite.write("tool.py", TOOL)
    suite.write("late.py", "def one():\n    return 1\nCOMPUTED = one()\n")
    suite.write("site/sitecustomize.py", "import sys\nsys.flavour = 'mint'\n")
    (suite.path / "greet.sh").write_bytes(b"echo hi\r\necho there\r\n")
    sources = [suite.path / name for name in ("app.py", "tool.py", "greet.sh")]
    before = [(path.read_bytes(), path.stat().st_mtime_ns) for path in sources]
    result = suite.pytest("--procsafe-gate=all", *options)
    assert [(path.read_bytes(), path.stat().st_mtime_ns) for path in sources] == before
    return result


@pytest.fixture(scope="module")
def unconfined(new_suite):
    return gate(new_suite(), "-o", "procsafe_sandbox=off")


@pytest.fixture(scope="module")
def sandboxed(new_suite, namespaces):
    return gate(new_suite(), *(f"test_it.py::test_{name}" for name in IN_THE_SANDBOX))


@pytest.mark.parametrize("name", ON_ANY_HOST)
def test_it_is_reached_without_a_sandbox(unconfined, name):
    assert controls(unconfined)[f"test_{name}"]["verdict"] == "pass"


@pytest.mark.parametrize("name", IN_THE_SANDBOX)
def test_it_is_reached_in_the_sandbox(sandboxed, name):
    assert controls(sandboxed)[f"test_{name}"]["verdict"] == "pass"


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("edit_of_a_shell_script", "greet.sh can be edited only in the sandbox"),
        ("edit_that_fits_twice", "'echo' must occur once in greet.sh, not 2 times"),
        ("program_never_started", "the target unused was never called"),
        ("never_called_in_the_child", "the target app.unused was never called"),
    ],
)
def test_what_has_no_effect_is_could_not_grade(unconfined, name, reason):
    row = controls(unconfined)[f"test_{name}"]
    assert row["verdict"] == "could-not-grade"
    assert reason in row["reason"]


def test_an_edit_that_may_have_come_too_late_gets_a_hint(unconfined):
    assert controls(unconfined)["test_edit_that_comes_too_late"]["verdict"] == "fail"
    assert 'starts the program that it is meant for, add when="setup"' in unconfined.output


def test_the_table_says_which_control_breaks_something_outside_the_project(unconfined):
    rows = unconfined.report["assertions"]
    outside = [row["by"] for row in rows if "outside the project" in row["note"]]
    assert [name.partition("control:")[2] for name in outside] == [
        "returns(os.path.basename)]",
        "returns(subprocess.getoutput)]",
    ]


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: sabotage.program("bin/tool"), "without a directory"),
        (lambda: sabotage.program("tool", 256), "from 0 to 255"),
        (lambda: sabotage.program("tool", stdout=b"x"), "take text"),
        (lambda: sabotage.edit("a.sh", b"x", "y"), "text by text"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(make, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        make()


def test_python_2_says_nothing_and_still_runs_its_own_sitecustomize(suite):
    found = shutil.which("python2.7")
    # A version manager has stand-ins for Pythons that it will not run.
    if not found or suite.run([found, "-c", ""]).code:
        pytest.skip("there is no Python 2 on PATH")
    test = """
    import os, subprocess

    @control(sabotage.returns("app.add", 0))
    def test():
        argv, env = ["python2.7", "-c", "import sys; print sys.flavour"], {"PYTHONPATH": "site"}
        said = subprocess.check_output(argv, env=os.environ | env, stderr=subprocess.STDOUT)
        assert (said, app.add(1)) == (b"mint\\n", 1)
    """
    write_tests(suite, test)
    suite.write("site/sitecustomize.py", "import sys\nsys.flavour = 'mint'\n")
    assert verdicts(suite.pytest("--procsafe-controls")) == {"test": "pass"}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a program as another user")
def test_a_program_of_another_user_is_reached(namespaces, procs):
    python = shutil.which("python3", path=os.defpath)
    probe = f"import sys; open({sabotage.__file__!r}); assert sys.version_info >= (3, 11)"
    if not python or procs.run([python, "-c", probe], user="nobody").returncode:
        pytest.skip("the user nobody has no recent Python, or cannot read this package")
    tests = f"""
    @control(sabotage.returns("app.double", 0))
    def test_python(procs):
        assert procs.run([{python!r}, "tool.py"], user="nobody").stdout == "hello you 4\\n"

    @control(sabotage.program("echo"))
    def test_program(procs):
        assert procs.run(["echo"], user="nobody").stdout == "\\n"

    @control(sabotage.program("true"))
    def test_nothing_is_broken(procs):
        procs.run(["true"])
        assert procs.run(["true"], user="nobody").stderr == ""

    def test_without_a_marker(procs):
        assert "you" in procs.run([{python!r}, "tool.py"], user="nobody").stdout
    """
    with owned_scratch(user="nobody") as reachable:
        write_tests(suite := Suite(reachable), tests)
        suite.write("tool.py", TOOL)
        result = suite.pytest("--procsafe-gate=all", "--procsafe-prove", umask=0o027)
    proofs = [row["proof"] for row in result.report["assertions"]]
    assert proofs == ["control", "control", None, "mutant"]


def test_the_example_shows_a_command_a_daemon_and_a_harness(suite, namespaces):
    shutil.copytree(Path(__file__).parents[2] / "examples/controls", suite.path / "controls")
    result = suite.pytest("--procsafe-gate=all")
    assert (result.code, len(controls(result))) == (0, 4)
    assert [row["proof"] for row in result.report["assertions"]] == ["control"] * 3
