import re
import signal

import psutil
import pytest

from pytest_procsafe import Procs

NAP = ["sleep", "300"]


async def is_up():
    return False


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"argv": "sleep 1"}, TypeError, "argv must be a list, not one string"),
        ({"argv": None}, TypeError, "argv must be a list, not NoneType"),
        ({"argv": []}, ValueError, "argv is empty"),
        ({"argv": ["sleep", 300]}, TypeError, "argv[1] must be a string or a path, not int"),
        ({"argv": ["sleep", "3\0"]}, ValueError, "argv[1] holds a NUL"),
        ({"env": ["A=b"]}, TypeError, "env must be a mapping"),
        ({"env": {"PORT": 80}}, TypeError, "env['PORT'] must be a string"),
        ({"env": {"A=b": "c"}}, ValueError, "env has a name that is empty, or holds '='"),
        ({"cwd": 3}, TypeError, "cwd must be a string or a path"),
        ({"user": 1.5}, TypeError, "user must be a name or a number"),
        ({"group": -1}, ValueError, "group must be a name or a number, not -1"),
        ({"shell": True}, TypeError, "got an unexpected keyword argument 'shell'"),
    ],
    ids=str,
)
@pytest.mark.parametrize("call", ["spawn", "run", "make_orphan", "bystander"])
def test_of_any_command(procs, call, options, error, cause):
    with pytest.raises(error, match=rf"{call}\(\):? {re.escape(cause)}"):
        getattr(procs, call)(**{"argv": NAP} | options)


@pytest.mark.parametrize(
    ("name", "value", "error", "cause"),
    [
        ("name", 1, TypeError, "must be a string"),
        ("name", " ", ValueError, "is empty"),
        ("ready_port", "8000", TypeError, "must be a port, not str"),
        ("ready_port", True, TypeError, "must be a port, not bool"),
        ("ready_port", 65536, ValueError, "must be a port, not 65536"),
        ("ready_url", "localhost:8000", ValueError, "must be a URL such as"),
        ("ready_url", "http://localhost:{PORT}/", ValueError, "must be a URL such as"),
        ("ready_url", "http://localhost/a b", ValueError, "must be a URL such as"),
        ("ready_url", "http://me:word@localhost/", ValueError, "cannot hold a user"),
        ("ready_path", 1, TypeError, "must be a string or a path"),
        ("ready_output", "(", ValueError, "is no regular expression"),
        ("ready_output", re.compile(b"up"), TypeError, "must be a regular expression of text"),
        ("ready", True, TypeError, "must be a function"),
        ("ready", is_up, TypeError, "must be a plain function"),
        ("ready", lambda child: True, TypeError, "must be a function that needs no arguments"),
        ("timeout", "5", TypeError, "must be a number of seconds"),
        ("timeout", float("nan"), ValueError, "must be 0 seconds or more"),
        ("stop_timeout", -1, ValueError, "must be 0 seconds or more"),
        ("stop_signal", "TERM", TypeError, "must be a signal"),
        ("stop_signal", 0, ValueError, "must be a signal"),
        ("stdin", "text", TypeError, "must be True or False"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_of_spawn(procs, name, value, error, cause):
    before = psutil.Process().children()
    with pytest.raises(error, match=re.escape(f"spawn(): {name} {cause}")):
        procs.spawn(NAP, **{name: value})
    assert psutil.Process().children() == before


def test_a_function_that_returns_a_coroutine_is_refused_and_the_child_stopped(procs):
    before = psutil.Process().children()
    with pytest.raises(TypeError, match=r"spawn\(\): ready must be a plain function"):
        procs.spawn(NAP, ready=lambda: is_up())
    assert psutil.Process().children() == before


@pytest.mark.parametrize(
    ("call", "options", "cause"),
    [
        ("wait", {"timeout": "1"}, "timeout must be a number"),
        ("signal", {"number": "HUP"}, "number must be a signal"),
        ("send", {"text": 1}, "text must be a string or bytes"),
        ("send", {"text": "a"}, "spawn it with stdin=True or tty=True"),
        ("assert_output", {"regex": "["}, "regex is no regular expression"),
        ("assert_output", {"regex": "a", "since": 0}, "since must come from this child's mark"),
        ("assert_output", {"regex": "a", "within": -1}, "within must be 0 seconds or more"),
        ("assert_stops", {"signal": 999}, "signal must be a signal"),
        ("assert_stops", {"returncode": "0"}, "returncode must be an exit status"),
    ],
    ids=str,
)
def test_of_a_child_which_is_left_as_it_was(procs, call, options, cause):
    child = procs.spawn(NAP)
    with pytest.raises((TypeError, ValueError), match=rf"{call}\(\): .*{cause}"):
        getattr(child, call)(**options)
    assert child.stop() == -signal.SIGTERM


def test_another_childs_mark(procs):
    with pytest.raises(TypeError, match="this child's mark"):
        procs.spawn(NAP).assert_output("a", since=procs.spawn(NAP).mark())


def test_a_closed_procs_starts_nothing():
    with Procs() as procs:
        child = procs.spawn(NAP)
    with pytest.raises(RuntimeError, match=r"spawn\(\): this Procs is closed"):
        procs.spawn(NAP)
    with pytest.raises(RuntimeError, match="closed"):
        child.restart()
