"""Tells whether anything that lasts still holds a process's handle, and so may yet stop it."""

import contextvars
import gc
import inspect
import sys
import threading
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType, TracebackType
from typing import Any

from pytest_procsafe._core import frames
from pytest_procsafe._system import multiprocessing
from pytest_procsafe._tracking.owners import Member
from pytest_procsafe._tracking.spawns import exit_calls

_REGISTRIES = ["threading._active", "threading._limbo", "gevent.os._watched_children"]
_EVENT_LOOPS = ["asyncio.AbstractEventLoop", "asyncio.AbstractChildWatcher", "gevent.hub.Hub"]
_MOST_STEPS_TO_A_HOLDER = 3  # a list, the attributes that it is among, and their object


def handles_of(members: Iterable[Member]) -> dict[int, object]:
    """By pid, for our own live children. An orphan has none."""
    of_multiprocessing = multiprocessing.children()  # we do not see a fork server spawn
    found = {}
    for process, claim, is_root in members:
        if is_root and process.alive and not claim.orphan:
            spawned_by = claim.spawn.handle() if claim.spawn and claim.spawn.handle else None
            handle = of_multiprocessing.get(process.pid, spawned_by)
            # A dropped `Popen` comes back to life, on a list of those that are yet to be reaped.
            if handle is not None and not gc.is_finalized(handle):
                found[process.pid] = handle
    return found


def held(handles: dict[int, object], roots: list[object], passing: type) -> set[int]:
    """The pids whose handles can be reached from a module, an exit handler or `roots`.

    The way may not lead through an object of the type `passing`, through running code, or through
    the lists that libraries keep of all their threads and children, which everything is on.
    """
    wanted = {id(handle): pid for pid, handle in handles.items()}
    seen = set(map(id, _registries()))
    closed = set(map(id, _with_subclasses([passing, FrameType, TracebackType, *_event_loops()])))
    layer = [sys.modules, exit_calls, contextvars.copy_context(), *roots]
    while layer and not wanted.keys() <= seen:
        # A layer at a time, and mostly in C: with pandas loaded there are a million references.
        below = [*filter(gc.is_tracked, gc.get_referents(*layer))]
        by_id = dict(zip(map(id, below), below, strict=True))
        new = by_id.keys() - seen
        seen |= new
        layer = [each for each in map(by_id.get, new) if id(type(each)) not in closed]
    return {pid for key, pid in wanted.items() if key in seen}


def given_to_exit_handlers(members: Iterable[Member]) -> set[int]:
    """Our own children for which a pid stands in, as in `atexit.register(os.kill, pid, 15)`."""
    things: list[object] = []
    for handler, args, kwargs in exit_calls:
        of_psutil = getattr(getattr(handler, "__self__", None), "_pid", None)
        things += [*args, *kwargs.values(), of_psutil]
    numbers = {each for each in things if type(each) is int}
    return {each.process.pid for each in members if not each.claim.orphan} & numbers


def _registries() -> Iterator[object]:
    yield from map(_if_imported, _REGISTRIES)
    # In early releases of Python 3.12, it refers to objects that it has freed.
    yield sys.modules.get("_asyncio")
    yield from (module._children for module in multiprocessing.modules("process"))
    yield from (module._finalizer_registry for module in multiprocessing.modules("util"))


def _event_loops() -> list[type]:
    """They hold each child only to learn of its exit."""
    return [*filter(None, (_if_imported(name) for name in _EVENT_LOOPS))]


def _if_imported(dotted: str) -> Any:
    module, _, name = dotted.rpartition(".")
    return getattr(sys.modules.get(module), "__dict__", {}).get(name)


def _with_subclasses(kinds: list[type]) -> list[type]:
    for kind in kinds:  # it grows meanwhile
        kinds += type.__subclasses__(kind)
    return kinds


def within_reach_of_exit(handles: dict[int, object]) -> set[int]:
    """The pids that the interpreter's exit may still end, going by what its handlers name."""
    reached: dict[int, object] = {}
    waiting: list[Any] = [exit_calls]
    while waiting:
        thing = waiting.pop()
        if id(thing) not in reached and not isinstance(thing, ModuleType | FrameType):
            reached[id(thing)] = thing
            waiting += _named_by(thing) if type(thing) is FunctionType else gc.get_referents(thing)
    numbers = {thing for thing in reached.values() if type(thing) is int}
    return {
        pid
        for pid, handle in handles.items()
        if id(handle) in reached
        or pid in numbers
        or pid in multiprocessing.children()
        or getattr(handle, "stdin", None)
        or with_finalizers(handle)
    }


def with_finalizers(handle: object) -> list[object]:
    """The handle and the objects that keep it, where their `__del__` may well stop its process."""
    if threading.active_count() > 1:  # a thread that is left may keep Python from calling any
        return []
    found, layer = [handle], [handle]
    for _ in range(_MOST_STEPS_TO_A_HOLDER):
        referrers = gc.get_referrers(*layer)
        found += referrers
        # Not through a module's globals, to which each of its functions refers.
        layer = [
            each
            for each in referrers
            if type(each) in (list, set, tuple) or (type(each) is dict and "__spec__" not in each)
            if each is not found and each is not layer
        ]
    return [each for each in found if _has_a_finalizer(type(each))]


def _has_a_finalizer(kind: type) -> bool:
    """Python's own stop nothing."""
    finalizer = inspect.getattr_static(kind, "__del__", None)
    return isinstance(finalizer, FunctionType) and not frames.runs_the_tests(
        finalizer.__code__.co_filename, finalizer.__module__
    )


def _named_by(function: FunctionType) -> list[object]:
    codes = [function.__code__]
    for code in codes:  # it grows meanwhile
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    names = {name for code in codes for name in code.co_names}
    found = [function.__globals__[name] for name in names & function.__globals__.keys()]
    modules = [vars(each) for each in found if isinstance(each, ModuleType)]
    found += [module[name] for module in modules for name in names & module.keys()]
    return [*found, function.__closure__, function.__defaults__]
