"""The five rules. Each assertion here has a control, which `--procsafe-controls` runs."""

import ast
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import pytest_procsafe
from pytest_procsafe import Verdict, sabotage
from pytest_procsafe._files import liveness
from pytest_procsafe._files.usage import DirectoryUsage
from pytest_procsafe._system import signals

PACKAGE = Path(pytest_procsafe.__file__).parent


def in_the_inner_run(target, old, new):
    """A sabotage that reaches a pytest subprocess, by way of its conftest.py."""

    def rewritten(suite):
        suite.write(
            "conftest.py",
            f"""
            from pytest_procsafe import sabotage
            applied = sabotage.rewrite({target!r}, {old!r}, {new!r}).applied(lambda: None)
            applied.__enter__()
            """,
        )

    return rewritten


# 1. What was not measured is not a pass.


@pytest.mark.positive_control(
    sabotage.rewrite(
        "pytest_procsafe._procs.running.run", "else Verdict.COULD_NOT_GRADE", "else Verdict.PASS"
    )
)
def test_a_command_that_timed_out_has_not_passed(procs):
    assert procs.run(["sleep", "60"], timeout=0.05).verdict is Verdict.COULD_NOT_GRADE


@pytest.mark.positive_control(
    in_the_inner_run(
        "pytest_procsafe._core.verdict.could_not_grade", "elif sessions:", "elif False:"
    )
)
def test_catching_could_not_grade_does_not_make_it_a_pass(suite):
    suite.write(
        "test_it.py",
        """
        from pytest_procsafe import require

        def test_it():
            try:
                require(False, "no server")
            except BaseException:
                pass
        """,
    )
    assert suite.pytest().code == 2


# 2. A guess may spare, never condemn.


def decision_on(entry):
    rule = liveness.OwnerIsGone(DirectoryUsage(str(entry.parent)))
    return liveness.examine(str(entry), rule).finding.decision


@pytest.fixture
def unlocked(tmp_path, scratch):
    """A directory of this process's, with no lock that could speak for it."""
    entry = tmp_path / "entry"
    entry.mkdir()
    (entry / "OWNER").write_bytes((scratch.parent / "OWNER").read_bytes())
    return entry


def amend_owner(entry, **changes):
    record = json.loads((entry / "OWNER").read_bytes())
    (entry / "OWNER").write_text(json.dumps(record | changes))


def the_old_are_reaped(monkeypatch):
    about_owner = liveness.OwnerIsGone.about_owner

    def by_age(rule, owner, descriptor):
        if owner.created < time.time() - liveness.DAY:
            return liveness.ReapFinding("reap", "old")
        return about_owner(rule, owner, descriptor)

    monkeypatch.setattr(liveness.OwnerIsGone, "about_owner", by_age)


@pytest.mark.positive_control(the_old_are_reaped)
def test_age_does_not_condemn_a_directory(unlocked):
    amend_owner(unlocked, created=1.0)
    os.utime(unlocked, (1, 1))
    assert decision_on(unlocked) == "spare"


@pytest.mark.positive_control(sabotage.does_nothing("pytest_procsafe._files.liveness.in_use"))
def test_a_working_directory_spares_one_whose_owner_is_gone(unlocked, procs):
    amend_owner(unlocked, start=0)
    procs.spawn(["sleep", "60"], cwd=unlocked)
    assert decision_on(unlocked) == "spare"


# 3. Code that looks cannot act.

SIGNALS = {"os.kill", "os.killpg", "signal.pidfd_send_signal", "signal.pthread_kill"}
DELETIONS = {"os.remove", "os.unlink", "os.rmdir", "os.removedirs", "shutil.rmtree"}


def source_of(path):
    return path.read_text(encoding="utf-8")


def modules_that_call(functions):
    return {
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(source_of(path)))
        if isinstance(node, ast.Call) and ast.unparse(node.func) in functions
    }


@pytest.mark.positive_control(sabotage.returns(f"{__name__}.source_of", "os.kill(1, 9)"))
def test_one_module_sends_signals():
    # That program is the generated process tree, whose members may suspend themselves.
    assert modules_that_call(SIGNALS) - {"_procs/tree_program.py"} == {"_system/signals.py"}


@pytest.mark.positive_control(sabotage.returns(f"{__name__}.source_of", "os.unlink(path)"))
def test_one_module_deletes():
    assert modules_that_call(DELETIONS) == {"_files/removal.py"}


@pytest.mark.positive_control(sabotage.returns("pytest_procsafe._system.signals._send", True))
def test_a_bare_pid_is_no_identity(procs):
    child = procs.spawn(["sleep", "60"])
    with pytest.raises(TypeError):
        signals.send(child.pid, 0)


def listing_imports_stopping(monkeypatch):
    monkeypatch.setitem(globals(), "LISTING", [*LISTING, "_system.signals"])


LISTING = ["_system.tree", "_tracking.tracker", "_tracking.describe", "_files.liveness"]


@pytest.mark.positive_control(listing_imports_stopping)
def test_the_modules_that_list_import_neither():
    imports = "".join(f"import pytest_procsafe.{name}; " for name in LISTING)
    program = f"import sys; {imports}print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"pytest_procsafe._system.signals", "pytest_procsafe._files.removal"} & {*loaded}


# 4. A check counts once it has been seen failing.


@pytest.mark.positive_control(
    in_the_inner_run(
        "pytest_procsafe._controls.gate.table.GateEvidence.decide",
        "self._shown_by.get(assertion.key)",
        "'nobody'",
    )
)
def test_the_gate_refuses_an_assertion_that_nobody_saw_fail(suite):
    suite.write("test_it.py", "def test_it():\n    assert True\n")
    assert suite.pytest("--procsafe-gate=all").code == 1


# 5. Watching changes nothing.


def pytest_is_the_subreaper(suite):
    suite.write(
        "conftest.py",
        """
        import sys
        from pytest_procsafe._system import subreaper

        if "procsafe" in sys.argv:
            subreaper.become_one()
        """,
    )


@pytest.mark.positive_control(pytest_is_the_subreaper)
def test_a_correct_suite_has_the_same_results_under_the_guard(suite):
    suite.write(
        "test_it.py",
        """
        import os, subprocess, pytest

        def test_a_daemon_is_no_child():
            subprocess.run(["sh", "-c", "true &"], stdout=subprocess.PIPE)
            with pytest.raises(ChildProcessError):
                os.wait()

        def test_a_late_wait_sees_the_status():
            child = subprocess.Popen(["sh", "-c", "exit 7"], stdout=subprocess.PIPE)
            with child.stdout:
                child.stdout.read()
            assert child.wait() == 7
        """,
    )
    passed = dict.fromkeys(
        ["test_a_daemon_is_no_child", "test_a_late_wait_sees_the_status"], "pass"
    )
    assert suite.pytest(guard=True).verdicts == suite.pytest(guard=False).verdicts == passed
