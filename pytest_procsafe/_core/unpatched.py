"""Copies of standard modules, taken before any test could patch them.

Mocks, pyfakefs and freezegun may still be active when we look or stop, and the last two replace
even `from os import listdir`. None of them reaches into these copies.
"""

import sys
from types import SimpleNamespace
from typing import TYPE_CHECKING

__all__ = ["fcntl", "os", "resource", "select", "signal", "subprocess", "time"]

if TYPE_CHECKING:
    import fcntl
    import os
    import resource
    import select
    import signal
    import subprocess
    import time
else:
    os, select, signal, subprocess, time = (
        SimpleNamespace(**vars(__import__(name)))
        for name in ("os", "select", "signal", "subprocess", "time")
    )
    fcntl, resource = (
        SimpleNamespace(**({} if sys.platform == "win32" else vars(__import__(name))))
        for name in ("fcntl", "resource")
    )
