"""What we must know of multiprocessing, and of copies of it such as loky and billiard."""

import gc
import re
import sys
from collections.abc import Iterator
from types import ModuleType

from pytest_procsafe._system import table
from pytest_procsafe._system.process import Process

_PACKAGES = ("multiprocessing", "multiprocess", "billiard")
_HELPER = r"from [\w.]+\.(\w+_tracker|forkserver) import main\b"


def modules(name: str) -> Iterator[ModuleType]:
    """That module of each copy that has been imported."""
    return filter(None, (sys.modules.get(f"{package}.{name}") for package in _PACKAGES))


def _helper(pid: int) -> str:
    argv = table.argv(pid)
    found = re.search(_HELPER, argv[argv.index("-c") + 1]) if "-c" in argv[:-1] else None
    return found[1] if found else ""


def is_helper(child: int) -> bool:
    """Whether it is kept until exit. Only for our own children: a fork server's look the same."""
    return bool(_helper(child))


def is_resource_tracker(pid: int) -> bool:
    """It releases shared memory and semaphores, once all who could use them have gone."""
    return _helper(pid).endswith("_tracker")


def children() -> dict[int, object]:
    """The handles, by pid. `active_children()` would take the exit statuses of finished ones."""
    handles = (each for module in modules("process") for each in [*module._children])
    return {each._popen.pid: each for each in handles if each._popen}


def is_executor(value: object) -> bool:
    module = sys.modules.get("concurrent.futures.process")
    return module is not None and issubclass(type(value), module.ProcessPoolExecutor)


def workers_of(executor: object) -> set[int]:
    """It starts them only when it is first given work."""
    return set(getattr(executor, "_processes", None) or ())


def take_from_pools(leaked: list[Process]) -> None:
    """Before they are stopped, or a pool would replace them, then hang at exit on their locks."""
    pids = {process.pid for process in leaked}
    for module in modules("pool") if pids else ():
        for pool in (each for each in gc.get_objects() if issubclass(type(each), module.Pool)):
            workers = getattr(pool, "_pool", [])
            if any(getattr(each, "pid", None) in pids for each in workers):
                pool._terminate.cancel()
                workers.clear()  # also of those that stay, which it would dismiss as it ends
                pool._state = pool._worker_handler._state = module.TERMINATE
