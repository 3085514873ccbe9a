"""Ties each new process to the line that started it, by giving it a mark of its own.

We wrap the low-level spawn functions, which costs nothing until something spawns. An audit
hook would slow down every audited call in the suite.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pytest_procsafe._core import frames
from pytest_procsafe._core.scope import Scope
from pytest_procsafe._tracking import marks
from pytest_procsafe._tracking.owners import Site
from pytest_procsafe._tracking.tracker import existing_tracker

THREAD_NAME = "procsafe"  # our own threads, which never spawn

# os.fork is left as it is: wrapped, its warning about threads would point at us.
_SPAWNERS = [
    ("subprocess", "_fork_exec"),
    ("_posixsubprocess", "fork_exec"),
    ("os", "posix_spawn"),
    ("os", "posix_spawnp"),
]

_watching = False
_this_thread = threading.local()


def calling_line(preferred_file: str) -> Site | None:
    """The innermost line in the owner's own file, or else the innermost outside libraries."""
    fallback = None
    frame = sys._getframe(1)
    while frame.f_back:
        file = frame.f_code.co_filename
        if file == preferred_file:
            return file, frame.f_lineno
        if not fallback and frames.is_the_projects(file, str(frame.f_globals.get("__name__"))):
            fallback = file, frame.f_lineno
        frame = frame.f_back
    return fallback


def only_spawner() -> bool:
    """A mark is worn by the whole process, so it is exact only while no other thread can spawn."""
    me = threading.get_ident()
    return all(thread.ident == me or thread.name == THREAD_NAME for thread in threading.enumerate())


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
    owner = tracker.current
    if tracker.thread_owners:
        wider = tracker.thread_owners.get(threading.current_thread())
        owner = wider if wider and not wider.ended else owner
    return tracker.new_mark(owner, calling_line(owner.file))


def _wrap(spawn: Callable[..., int]) -> Callable[..., int]:
    @functools.wraps(spawn)
    def spawn_marked(*args: Any, **kwargs: Any) -> int:
        mark = _mark_for_this_line()
        if mark is None:
            return spawn(*args, **kwargs)
        if not only_spawner():
            pid = spawn(*args, **kwargs)
            marks.give(pid, mark)
            return pid
        with marks.wearing(mark):
            return spawn(*args, **kwargs)

    return spawn_marked


def _before_fork() -> None:
    _this_thread.forks_mark = _mark_for_this_line()


def _in_the_fork() -> None:
    if mark := getattr(_this_thread, "forks_mark", None):
        marks.give(0, mark)


def watch_spawns() -> None:
    """For the rest of the process: the wrappers do nothing while there is no owner."""
    global _watching
    if _watching or not marks.in_limit:
        return
    _watching = True
    for module_name, name in _SPAWNERS:
        module = __import__(module_name)
        if hasattr(module, name):
            setattr(module, name, _wrap(getattr(module, name)))
    os.register_at_fork(before=_before_fork, after_in_child=_in_the_fork)
