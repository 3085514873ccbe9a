"""Two tests of a server that puts itself in the background. Bare pytest passes both."""

import subprocess
import sys

SERVER = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "0"]
LAUNCH = ["sh", "-c", '"$@" >/dev/null 2>&1 &', "launch", *SERVER]


def test_forgets_its_daemon():
    subprocess.run(LAUNCH, check=True)


def test_owns_its_daemon(procs):
    server = procs.spawn(LAUNCH, daemonizes=True)
    procs.assert_orphaned(server)
