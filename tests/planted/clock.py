"""A plugin that holds the run's deadline back until the file `ready` exists.

So a busy machine cannot use up the time before the hang has begun.
"""

import os
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

# Under an editor's debugger the clock does not run, and that from the very start.
sys.modules["pydevd"] = SimpleNamespace(get_global_debugger=object)


def pytest_configure(config):
    def start_the_clock():
        while not os.path.exists("ready"):
            time.sleep(0.01)
        config.hook.pytest_leave_pdb(config=config, pdb=None)
        Path("timed").touch()

    del sys.modules["pydevd"]
    if not hasattr(config, "workerinput"):
        threading.Thread(target=start_the_clock, daemon=True).start()
