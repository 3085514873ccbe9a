"""Ties each new process to the line that started it, by giving it a mark of its own.

We wrap the low-level spawn functions, which costs nothing until something spawns. An audit
hook would slow down every audited call in the suite.
"""

import atexit
import functools
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType, MethodType
from typing import Any

from pytest_procsafe._core import frames
from pytest_procsafe._core.scope import Scope
from pytest_procsafe._core.unpatched import thread
from pytest_procsafe._system import multiprocessing, tree
from pytest_procsafe._tracking import marks
from pytest_procsafe._tracking.owners import Site, Spawn
from pytest_procsafe._tracking.tracker import existing_tracker

# os.fork is left as it is: wrapped, its warning about threads would point at us.
_SPAWNERS = [
    ("subprocess", "_fork_exec"),
    ("_posixsubprocess", "fork_exec"),
    ("os", "posix_spawn"),
    ("os", "posix_spawnp"),
]

_CALLERS_OF_TESTS = ("_pytest.runner", "_pytest.config")

# What `atexit` has been given. It may be all that holds a handle, and it cannot be looked into.
exit_calls: list[tuple[object, tuple[object, ...], dict[str, object]]] = []

_watching = False
_main_thread = thread.get_ident()
_this_thread = threading.local()


def calling_line(preferred_file: str) -> Site | None:
    return next(iter(_sites(sys._getframe(), preferred_file)), None)


def _stack(frame: FrameType | None) -> Iterator[tuple[FrameType, str, str]]:
    """With their files and modules, as far as the test, fixture or import that is running."""
    while frame and (module := str(frame.f_globals.get("__name__"))) not in _CALLERS_OF_TESTS:
        yield frame, frame.f_code.co_filename, module
        frame = frame.f_back


def _sites(innermost: FrameType | None, owners_file: str) -> tuple[Site, ...]:
    """The innermost line in the owner's file, or the project's outermost; then its innermost."""
    found = []
    for frame, file, module in _stack(innermost):
        if file == owners_file and not frames.runs_the_tests(file, module):
            found.append((file, frame.f_lineno))
            break
        if frames.is_the_projects(file, module):
            found.append((file, frame.f_lineno))
    return tuple(dict.fromkeys(found[-1:] + found[:1]))


def _handle(innermost: FrameType) -> Callable[[], object] | None:
    """The object whose method starts the process, which is how every library's handle is made."""
    for frame, _, module in _stack(innermost):
        if module.startswith(("_pytest", "pluggy")):
            break
        if frame.f_code.co_varnames[:1] == ("self",) and frame.f_code.co_argcount:
            variables = frame.f_locals
            instance = variables.get("self")
            if isinstance(variables, dict):  # a copy, before Python 3.13, which would outlast `del`
                variables.clear()
            with suppress(TypeError):
                return weakref.ref(instance)
    return None


def only_spawner() -> bool:
    """A mark is worn by the whole process, so it is exact only while no other thread can spawn."""
    return threading.active_count() == 1


@contextmanager
def marked_by_caller() -> Iterator[None]:
    """Meanwhile, this thread's spawns keep the mark that the caller gives them."""
    _this_thread.marked = True
    try:
        yield
    finally:
        _this_thread.marked = False


def _mark_for_this_line() -> int | None:
    tracker = existing_tracker()
    if (
        not tracker
        or tracker.current.scope is Scope.OUTSIDE
        or getattr(_this_thread, "marked", False)
    ):
        return None
    from pytest_procsafe._core.redact import secrets_of

    owner = tracker.current
    if tracker.thread_owners:
        wider = tracker.thread_owners.get(threading.current_thread())
        owner = wider if wider and not wider.ended else owner
    caller = sys._getframe(1)  # not our own frame, or a cycle would keep the handle alive
    # A thread may have been handed `Popen` itself, by a line that is now waiting for it.
    sites = _sites(caller, owner.file) or _sites(
        sys._current_frames().get(_main_thread), owner.file
    )
    secrets = frozenset(secrets_of())  # `monkeypatch` will have taken them back when we describe it
    if tracker.guard:
        tracker.guard.found_secrets(secrets)
    return tracker.issued.new(owner, Spawn(sites, _handle(caller), secrets))


def _wrap(spawn: Callable[..., int]) -> Callable[..., int]:
    @functools.wraps(spawn)
    def spawn_marked(*args: Any, **kwargs: Any) -> int:
        _watch_fork_servers()
        mark = _mark_for_this_line()
        if mark is None:
            return spawn(*args, **kwargs)
        if marks.in_limit and only_spawner():
            with marks.wearing(mark):
                return spawn(*args, **kwargs)
        pid = spawn(*args, **kwargs)
        marks.give(pid, mark)
        if not marks.in_limit and (tracker := existing_tracker()):
            tracker.unmarked_children[pid] = mark
        return pid

    return spawn_marked


def _watch_fork_servers() -> None:
    """Before one is started. It wears the mark of each request, for the worker to inherit."""
    for module in multiprocessing.modules("forkserver"):
        connect = getattr(module, "connect_to_new_process", None)
        if isinstance(connect, MethodType):
            vars(module)["connect_to_new_process"] = functools.partial(_connect_marked, connect)


def _connect_marked(connect: MethodType, *args: object) -> object:
    server = getattr(connect.__self__, "_forkserver_pid", None)
    if server and server in tree.children_reader()(os.getpid()):
        marks.give(server, _mark_for_this_line() or marks.UNMARKED)
    return connect(*args)


def _before_fork() -> None:
    _this_thread.forks_mark = _mark_for_this_line()


def _in_the_fork() -> None:
    if mark := getattr(_this_thread, "forks_mark", None):
        marks.give(0, mark)


def _watch_exit_handlers() -> None:
    register: Callable[..., object] = atexit.register
    unregister = atexit.unregister
    register(exit_calls.clear)  # or they would be finalized only once the modules are torn down

    @functools.wraps(register)
    def register_and_note(handler: Any, /, *args: Any, **kwargs: Any) -> Any:
        exit_calls.append((register(handler, *args, **kwargs), args, kwargs))
        return handler

    @functools.wraps(unregister)
    def unregister_and_note(handler: Any, /) -> None:
        unregister(handler)
        exit_calls[:] = [call for call in exit_calls if call[0] != handler]

    # Like the built-in functions, they must not become methods when a class holds them.
    vars(atexit).update(
        register=staticmethod(register_and_note), unregister=staticmethod(unregister_and_note)
    )


def watch_spawns() -> None:
    """For the rest of the process: the wrappers do nothing while there is no owner."""
    global _watching
    if _watching:
        return
    _watching = True
    # Under eventlet, `Popen` comes from a private copy of its module.
    of_popen = getattr(getattr(subprocess.Popen, "_execute_child", None), "__globals__", {})
    places = [(vars(__import__(module)), name) for module, name in _SPAWNERS]
    places += [] if of_popen is vars(subprocess) else [(of_popen, "_fork_exec")]
    for namespace, name in places:
        if namespace.get(name):
            namespace[name] = _wrap(namespace[name])
    _watch_fork_servers()
    _watch_exit_handlers()
    os.register_at_fork(before=_before_fork, after_in_child=_in_the_fork)
