"""What we must know of multiprocessing, and of copies of it such as loky and billiard."""

import gc
import re
import sys
import threading

from pytest_procsafe._system import table
from pytest_procsafe._system.process import Process

_HELPER = r"from [\w.]+\.(resource_tracker|semaphore_tracker|forkserver) import main\b"
_MODULES = ("multiprocessing.pool", "multiprocess.pool", "billiard.pool")
_PATIENCE_SECONDS = 1.0


def is_helper(child: int) -> bool:
    """Whether it is kept until exit. Only for our own children: a fork server's look the same."""
    argv = table.argv(child)
    return "-c" in argv[:-1] and re.search(_HELPER, argv[argv.index("-c") + 1]) is not None


def is_executor(value: object) -> bool:
    module = sys.modules.get("concurrent.futures.process")
    return module is not None and issubclass(type(value), module.ProcessPoolExecutor)


def workers_of(executor: object) -> set[int]:
    """It starts them only when it is first given work."""
    return set(getattr(executor, "_processes", None) or ())


def shut_down_pools_of(leaked: list[Process]) -> None:
    """A pool replaces a killed worker, and then hangs at exit on the lock that the worker held."""
    kinds = tuple(sys.modules[name].Pool for name in _MODULES if name in sys.modules)
    if not kinds or not leaked:
        return
    pids = {process.pid for process in leaked}
    for pool in gc.get_objects():
        if issubclass(type(pool), kinds) and any(
            getattr(worker, "pid", None) in pids for worker in getattr(pool, "_pool", ())
        ):
            # In a thread, for it joins the workers, and they may ignore TERM.
            thread = threading.Thread(target=pool.terminate, daemon=True)
            thread.start()
            thread.join(_PATIENCE_SECONDS)
