import os
import re
import sys

import pytest
from suites import IMPATIENT

SERVER = """
    import subprocess, plant

    def test_restart():
        server = plant.child(["python", "server.py", "--token=abc"], stdout=subprocess.PIPE)
        print(server.stdout.readline().decode(), file=open("port", "w"))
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
    assert re.sub(" {3,}", "   ", anonymous).splitlines() == [
        "2 processes outlived test_it.py::test_restart by more than 0.1 s",
        "",
        "  N  python server.py --token=***   sleeping, T s old, listening on :N",
        "  └─ N  sleep 300   sleeping, T s old",
        "",
        '  started at test_it.py:4:  server = plant.child(["python", "server.py", "--token=***"], '
        "stdout=subprocess.PIPE)",
        "",
        "They will be stopped when the run ends. Stop them in the test, or start them",
        "with procs.spawn(); if a wider fixture owns them, call hand_over().",
    ]


def test_narrow(message):
    lines = message(50).splitlines()
    assert len(lines) > 9
    assert [line for line in lines if len(line) > 50] == []
