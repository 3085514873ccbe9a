"""One-line controls that break code in another process: a command, a daemon and a bash harness.

pytest --procsafe-controls examples/controls
"""

import re
import socket
import sys
from pathlib import Path

import pytest

from pytest_procsafe import sabotage

HERE = Path(__file__).parent


@pytest.mark.positive_control(sabotage.returns("wordcount.count", 0))
def test_command(procs):
    result = procs.run([sys.executable, HERE / "wordcount.py"], input="two words")
    assert result.stdout == "2\n"


@pytest.fixture
def port(procs):
    daemon = procs.spawn([sys.executable, HERE / "echo_daemon.py"], ready_output=r"port \d+\n")
    return int(re.search(r"port (\d+)", daemon.output)[1])


@pytest.mark.positive_control(sabotage.argument("echo_daemon.answer", line=b""), when="setup")
def test_daemon(port):
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"hello\n")
        assert connection.makefile("rb").readline() == b"HELLO\n"


@pytest.mark.positive_control(sabotage.edit(HERE / "check_clean.sh", "exit 1", "exit 0"))
@pytest.mark.positive_control(sabotage.program("grep", returncode=1))
def test_harness(procs, tmp_path):
    (tmp_path / "log").write_text("ERROR: disk full\n")
    result = procs.run(["bash", HERE / "check_clean.sh", tmp_path / "log"])
    assert result.returncode == 1
