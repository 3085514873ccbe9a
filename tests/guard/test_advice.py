"""What a newcomer is told, and that following it works."""

import pytest
from suites import IMPATIENT, PROCSAFE, PYTEST

OLD_SUITE = """
import subprocess, unittest, plant

def test_forgets():
    plant.daemon()

class TestOld(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.server = subprocess.Popen(plant.NAP)

    def test_it(self):
        pass
"""


def test_the_last_list_of_known_leaks_has_those_that_showed_after_the_summary(suite):
    suite.write("test_it.py", OLD_SUITE)
    output = suite.pytest("--procsafe-leaks=warn", *IMPATIENT).output
    setting = output.rpartition("pytest.ini:\n\n")[2]
    assert setting.partition("\n\n")[0].split("\n") == [
        "procsafe_known_leaks =",
        "    TestOld.setUpClass",
        "    test_it.py::test_forgets",
    ]


def test_the_import_name_is_told_apart_from_the_guards_switch(suite):
    suite.write("test_it.py", "def test_it(): pass")
    result = suite.run([*PYTEST, "-p", "pytest_procsafe"])
    assert "to find leaks, give `-p procsafe`" in result.output


def test_the_help_names_the_guards_switch(suite):
    assert "`-p procsafe`" in suite.run([*PYTEST, "-p", "pytest_procsafe", "--help"]).output


@pytest.mark.parametrize("kind", ["host", "network"])
def test_a_kind_of_containment_after_a_space_is_not_taken_for_a_missing_file(suite, kind):
    result = suite.pytest("--procsafe-contain", kind)
    assert (result.code, f"write --procsafe-contain={kind}" in result.output) == (4, True)


def test_a_long_command_loses_its_directories_before_its_end(suite):
    suite.write(
        "test_it.py",
        """
        import pytest, plant

        @pytest.mark.leaves_processes(reason="on purpose")
        def test_it():
            plant.child([f"/{'long/' * 20}python", "300"], executable="sleep")
        """,
    )
    assert "test_it: 1 process, python 300\n" in suite.pytest(*IMPATIENT).output


def test_the_child_of_a_procs_that_nobody_closed_is_put_down_to_its_fixture(suite):
    suite.write(
        "test_it.py",
        """
        import plant, pytest
        from pytest_procsafe import Procs

        @pytest.fixture(scope="module")
        def server():
            return Procs().spawn(plant.NAP)

        def test_it(server): pass
        """,
    )
    result = suite.pytest()
    assert (result.code, result.blamed) == (1, ["server"])
    assert "never stopped it" in " ".join(result.output.split())


def test_procsafe_run_does_not_take_a_kind_of_containment_for_the_command(suite):
    result = suite.run([*PROCSAFE, "run", "--contain", "network", "--", "true"])
    assert (result.code, "write --contain=network" in result.output) == (2, True)


def test_a_fork_is_called_one_though_the_test_process_has_set_its_title(suite):
    suite.write(
        "test_it.py",
        """
        import os, time
        from pytest_procsafe._system.subreaper import rename  # as setproctitle does

        def test_it():
            rename("worker", "worker: busy")
            if not os.fork():
                time.sleep(300)
        """,
    )
    assert "a fork of the test process" in suite.pytest(*IMPATIENT).output
