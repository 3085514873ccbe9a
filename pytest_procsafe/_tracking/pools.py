"""What we must know of the standard pools of processes."""

from __future__ import annotations

import gc
import sys
import threading

from pytest_procsafe._system.process import Process

_MODULES = ("multiprocessing.pool", "multiprocess.pool", "billiard.pool")
_PATIENCE_SECONDS = 1.0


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
