"""Shuts down a multiprocessing pool whose workers leaked, before they are stopped."""

from __future__ import annotations

import gc
import sys
import threading

from pytest_procsafe.processes.identity import Process

_PATIENCE_SECONDS = 1.0


def shut_down_pools_of(leaked: list[Process]) -> None:
    """A pool replaces a killed worker, and then hangs at exit on the lock that the worker held."""
    module = sys.modules.get("multiprocessing.pool")
    if module is None or not leaked:
        return
    pids = {process.pid for process in leaked}
    for pool in gc.get_objects():
        if issubclass(type(pool), module.Pool) and any(
            getattr(worker, "pid", None) in pids for worker in getattr(pool, "_pool", ())
        ):
            # In a thread, for it joins the workers, and they may ignore TERM.
            thread = threading.Thread(target=pool.terminate, daemon=True)
            thread.start()
            thread.join(_PATIENCE_SECONDS)
