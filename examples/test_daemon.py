"""Two tests of a server that puts itself in the background. Bare pytest passes both."""

import subprocess
import sys

SERVER = [sys.executable, "-u", "-m", "http.server", "--bind", "127.0.0.1", "0"]
# The launcher exits once the server has printed its first line.
LAUNCH = ["sh", "-c", '("$@" 2>/dev/null &) | head -n 1', "launch", *SERVER]


def test_forgets_its_daemon():
    subprocess.run(LAUNCH, check=True)


def test_owns_its_daemon(procs):
    server = procs.spawn(LAUNCH, daemonizes=True)
    procs.assert_orphaned(server)
