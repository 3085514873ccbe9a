"""Grades a shell harness. One that exits 0 or 1 when it has checked nothing would fail here."""

import sys
from pathlib import Path

import pytest

from pytest_procsafe import Verdict

HARNESS = Path(__file__).with_name("check_greeting.sh")


@pytest.mark.parametrize(
    ("word", "server_is_up", "verdict", "says"),
    [
        pytest.param("", True, Verdict.COULD_NOT_GRADE, "refusing", id="refuses"),
        pytest.param("goodbye", True, Verdict.FAIL, "lacks", id="fails"),
        pytest.param("hello", True, Verdict.PASS, "", id="passes"),
        pytest.param("hello", False, Verdict.COULD_NOT_GRADE, "nothing answers", id="dead server"),
    ],
)
def test_harness(procs, scratch, word, server_is_up, verdict, says):
    (scratch / "index.html").write_text("hello")
    serve = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "0"]
    server = procs.spawn(serve, cwd=scratch, ready_port=0)
    if not server_is_up:
        server.stop()

    result = procs.run(["bash", HARNESS, str(server.port), word])

    assert result.verdict is verdict
    assert says in result.stderr
