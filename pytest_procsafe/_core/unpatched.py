"""Copies of standard modules, as they were before anything patched them.

Mocks, pyfakefs and freezegun may still be active when we look or stop, and the last two replace
even `from os import listdir`. None of them reaches into these copies. gevent and eventlet may have
patched the modules before we were loaded, so we ask them for the originals: our waits must not
need their loop.
"""

import sys
from importlib.util import find_spec, module_from_spec
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING

__all__ = ["fcntl", "os", "resource", "select", "signal", "subprocess", "thread", "time"]


def _copy(name: str) -> SimpleNamespace:
    if sys.platform == "win32" and name in ("fcntl", "resource"):
        return SimpleNamespace()
    names = dict(vars(__import__(name)))
    if gevent := sys.modules.get("gevent.monkey"):
        names |= gevent.saved.get(name, {})
    if (eventlet := sys.modules.get("eventlet.patcher")) and eventlet.already_patched:
        originals = vars(eventlet.original(name))
        names |= {key: value for key, value in originals.items() if callable(value)}
    return SimpleNamespace(**names)


def _private_subprocess() -> ModuleType:
    """Run anew, since the methods of `Popen` look for their helpers in its module."""
    spec = find_spec("subprocess")
    assert spec
    assert spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    vars(module).update(os=os, time=time, select=select)
    return module


if TYPE_CHECKING:
    import _thread as thread
    import fcntl
    import os
    import resource
    import select
    import signal
    import subprocess
    import time
else:
    fcntl, os, resource, select, signal, thread, time = map(
        _copy, ("fcntl", "os", "resource", "select", "signal", "_thread", "time")
    )

    def __getattr__(name: str) -> ModuleType:
        if name != "subprocess":
            raise AttributeError(name)
        return globals().setdefault(name, _private_subprocess())
