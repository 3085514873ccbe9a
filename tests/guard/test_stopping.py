"""The one module that signals takes only verified processes of ours."""

import os
import signal
import subprocess
from unittest import mock

import psutil
import pytest

from pytest_procsafe import hand_over
from pytest_procsafe._system import signals, table

UNVERIFIED = [mock.Mock(), mock.MagicMock(pid=2), mock.MagicMock(spec=psutil.Process), True, "7"]


@pytest.fixture
def sent(monkeypatch):
    """Should a refusal ever break, the signal is noted here and goes nowhere."""
    calls = []
    monkeypatch.setattr(signals.os, "kill", lambda *call: calls.append(call))
    monkeypatch.setattr(signals, "_sent_by_pidfd", lambda *_: False)
    return calls


@pytest.mark.parametrize("thing", [*UNVERIFIED, 0, 1, -1], ids=lambda thing: type(thing).__name__)
def test_what_is_no_verified_process_is_refused(sent, thing):
    with pytest.raises(TypeError, match="refusing"):
        signals.send(thing, signal.SIGTERM)
    with pytest.raises((TypeError, ValueError)):
        hand_over(thing)
    assert sent == []


@pytest.mark.parametrize("which", ["-1", "0", "1", "this process", "its parent"])
def test_a_group_init_and_our_own_line_are_refused(sent, which):
    pid = {"this process": os.getpid(), "its parent": os.getppid()}.get(which) or int(which)
    process = (table.read(pid) if pid > 1 else None) or table.read(os.getpid())._replace(pid=pid)
    with pytest.raises(ValueError, match="refusing"):
        signals.stop(lambda: [process])
    with pytest.raises(ValueError, match=r"pid"):
        hand_over(pid)
    assert sent == []


def test_a_pid_that_has_gone_to_another_process_gets_no_signal(sent):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as cat:
        process = table.read(cat.pid)
        signals.send(process._replace(start=process.start - 1), signal.SIGTERM)
        assert sent == []
        signals.send(process, signal.SIGTERM)
        assert sent == [(cat.pid, signal.SIGTERM)]


def test_a_stopped_process_gets_to_handle_its_term(tmp_path):
    script = 'trap "touch handled; exit" TERM; kill -STOP $$; while :; do :; done'
    with subprocess.Popen(["sh", "-c", script], cwd=tmp_path) as shell:
        os.waitid(os.P_PID, shell.pid, os.WSTOPPED)
        assert (
            signals.stop(lambda: [each for each in [table.read(shell.pid)] if each.alive], 30) == []
        )
    assert (tmp_path / "handled").exists()
