"""Ways to start processes, for the suites that our tests write."""

import os
import subprocess
import sys
import time
from pathlib import Path

NAP = ["sleep", "300"]
# In short naps: Python runs no handler for a signal that comes just as a sleep begins.
AWAIT_SIGNAL = "for _ in range(6000): time.sleep(0.05)"
# `plant.kept` is there so that no Popen is collected. In a frame, it does not count as held.
_frame = (lambda kept: sys._getframe())([])


def __getattr__(name):
    if name != "kept":
        raise AttributeError(name)
    return _frame.f_locals["kept"]


def child(argv=NAP, **options):
    kept = __getattr__("kept")
    kept.append(subprocess.Popen(argv, **options))
    return kept[-1]


def python(code, *args, **options):
    """Runs `code`, then sleeps. Returns once the code has run."""
    program = f"import os, signal, sys, time\n{code}\nprint(flush=True)\n{AWAIT_SIGNAL}"
    process = child([sys.executable, "-ISc", program, *args], stdout=subprocess.PIPE, **options)
    with process.stdout:
        process.stdout.readline()
    return process


def daemon(keep_environment=False, before=""):
    """The whole ritual: two forks, a new session, no environment and no descriptors."""
    program = f"""
import os, resource
{before}
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        print(os.getpid(), flush=True)
        os.close(0)
        os.closerange(2, 1024)
        os.set_inheritable(1, False)  # so that our caller waits for the exec
        os.execve("/bin/sleep", {NAP}, os.environ if {keep_environment} else {{}})
    os._exit(0)
os.wait()
"""
    return int(subprocess.check_output([sys.executable, "-ISc", program]))


# As su does: the orphan then proves nothing.
DROP_MARK = "resource.setrlimit(10, (-1, -1))"


def exists(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def end(process):
    """A Popen, or a daemon's pid."""
    if isinstance(process, int):
        os.kill(process, 9)
        deadline = time.monotonic() + 30
        while exists(process):
            assert time.monotonic() < deadline
            time.sleep(0.005)
    else:
        process.kill()
        process.wait()


def hang(name="started"):
    Path(name).touch()
    await_signal()


def await_signal():
    for _ in range(6000):
        time.sleep(0.05)
