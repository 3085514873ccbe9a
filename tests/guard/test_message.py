import os
import re
import sys

import pytest
from suites import IMPATIENT, file_of

SERVER = """
    import subprocess, plant, psutil

    def test_restart():
        server = plant.child(["python", "server.py", "--token=abc"], stdout=subprocess.PIPE)
        print(server.stdout.readline().decode(), file=open("port", "w"))
        while {each.status() for each in psutil.Process().children(True)} != {"sleeping"}: pass
    """


@pytest.fixture
def message(suite):
    suite.write("test_it.py", SERVER)
    suite.write(
        "server.py",
        """
        import socket, subprocess, time
        listener = socket.create_server(("127.0.0.1", 0))
        subprocess.Popen(["sleep", "300"])
        print(listener.getsockname()[1], flush=True)
        time.sleep(300)
        """,
    )

    def at_width(columns):
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        output = suite.pytest(*IMPATIENT, env={"COLUMNS": str(columns), "PATH": path}).output
        return output.partition("LEAK in test_restart")[2].partition("\n")[2].partition("\n=")[0]

    return at_width


def test_wide(suite, message):
    text = message(140)
    port = (suite.path / "port").read_text().strip()
    assert f"listening on :{port}\n" in text
    anonymous = re.sub(
        r"\d+\.\d s old", "T s old", re.sub(r"(?<= )\d+(?=  \w)|(?<=:)\d{4,}", "N", text)
    )
    anonymous = re.sub(r"plant.py:\d+", "plant.py:L", anonymous)
    assert re.sub(r"(?<=\S) {3,}", "   ", anonymous).splitlines() == [
        "2 processes outlived test_it.py::test_restart by more than 0.1 s",
        "",
        "  N  python server.py --token=***   sleeping, T s old, listening on :N",
        "  └─ N  sleep 300   sleeping, T s old",
        "",
        '  started at test_it.py:4:  server = plant.child(["python", "server.py", "--token=***"], '
        "stdout=subprocess.PIPE)",
        "     through plant.py:L:  kept.append(subprocess.Popen(argv, **options))",
        "",
        "They will be stopped when the run ends. Stop them in the test, or start them",
        "with procs.spawn(); if a wider fixture owns them, call hand_over().",
    ]


def test_narrow(message):
    lines = message(50).splitlines()
    assert len(lines) > 9
    assert [line for line in lines if len(line) > 50] == []


START = "subprocess.Popen(NAP)"
# Each owner's code, which starts a process in its third line.
OWNERS = {
    "TestIt.setUpClass": "class TestIt(unittest.TestCase):\n @classmethod\n"
    f" def setUpClass(cls): {START}",
    "TestIt.setup_class": f"class TestIt:\n pass\n def setup_class(cls): {START}",
    "TestIt.setup_method": f"class TestIt:\n pass\n def setup_method(self): {START}",
    "test_setup_module.setup_module": f"\n\ndef setup_module(): {START}\nclass TestIt:",
    "test_a": "class TestIt:\n pass\n"
    " def test_a(self): ThreadPoolExecutor().submit(subprocess.Popen, NAP).result()",
}


def file_of_owner(owner):
    return file_of(owner.rpartition(".")[2])


@pytest.fixture(scope="module")
def lines(new_suite):
    """Where each owner is said to have started its process."""
    suite = new_suite()
    imports = "import subprocess, unittest; from concurrent.futures import *; from plant import NAP"
    for owner, code in OWNERS.items():
        suite.write(file_of_owner(owner), f"{imports}\n{code}\n def test_it(self): pass")
    result = suite.pytest(*IMPATIENT)
    return [
        *zip(result.blamed, (each["started_at"] for each in result.report["leaks"]), strict=True)
    ]


@pytest.mark.parametrize("owner", OWNERS)
def test_the_line_and_the_name_are_the_users(lines, owner):
    assert [line for blamed, line in lines if blamed == owner] == [f"{file_of_owner(owner)}:4"]


def test_a_failure_names_the_forgotten_processes_that_were_running(suite):
    suite.write(
        "test_it.py",
        """
        import plant, pytest

        def test_forgets():
            plant.python("import socket; s = socket.create_server(('127.0.0.1', 0))")

        def test_victim():
            assert False

        def test_its_own_ends_within_the_grace(request, tmp_path):
            process = plant.child(cwd="/")
            request.addfinalizer(lambda: plant.end(plant.kept[-1]))
            assert False
        """,
    )
    result = suite.pytest(*IMPATIENT)
    failures = {case.get("name"): case[0].text for case in result.junit.iter("testcase")}
    earlier = r"\(listening on :\d+, left by test_it.py::test_forgets\)"
    assert re.search(f"Still running when this test failed:\n.*{earlier}", failures["test_victim"])
    own = "sleep 300  (working in /, left by this test)"
    assert own in failures["test_its_own_ends_within_the_grace"]
    assert result.blamed == ["test_forgets"]


def test_a_leak_comes_with_what_the_test_printed(suite):
    suite.write("test_it.py", "import plant\ndef test_it(): print('its clue'); plant.daemon()")
    output = suite.pytest(*IMPATIENT).output
    assert re.search(r"LEAK in test_it.*Captured stdout call -+\nits clue", output, re.DOTALL)
