"""A throwaway machine for tests that would be dangerous if our confinement were broken.

It rests on util-linux's `unshare` and on planted/machine.py, and on no code of the package.
"""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

MACHINE = Path(__file__).parent / "planted" / "machine.py"
WHO = ["root", "user"]
# What each kind of host refuses.
HOSTS = {
    "namespaces": [],
    "landlock": ["unshare"],
    "neither": ["unshare", "landlock"],
    "no mounts": ["mount"],  # as on Ubuntu 24.04, which still grants the namespace
    "no /proc": ["proc"],  # as in a container that hides a part of its own
}
UNHARMED = {"dead": [], "reached": [], "left": [], "temporary": []}
# Planted code begins with this, so that it does nothing anywhere else.
ONLY_THERE = "import os; assert os.path.exists('/run/throwaway'), 'not on the throwaway machine'\n"


class Throwaway:
    """Runs a suite's commands there. Only the suite's directory is real and can be written.

    The strangers' files are in `outside`, and the machine says afterwards how the strangers fared.
    """

    def __init__(self, suite, who="user", host="namespaces"):
        if who == "root" and os.geteuid():
            pytest.skip("needs root")
        self.suite = suite
        self.uid = 0 if who == "root" else 54321
        self.directory = suite.path.parent
        self.outside = self.directory / "outside"
        self.home = self.directory / "home"
        self.outside.mkdir()
        self.home.mkdir()
        suite.env |= {"HOME": str(self.home)}
        unshare = ["unshare", *(["-r"] if os.geteuid() else []), "-pfnmi", "--mount-proc"]
        self.prefix = [*unshare, "--kill-child", sys.executable, "-EsB", str(MACHINE)]
        self.prefix += [str(self.directory), who, ",".join(HOSTS[host])]
        _require([*unshare, "true"], "this user cannot make namespaces")

    def pytest(self, *args, guard=False, **options):
        return self.run(self.suite.pytest_command(*args, guard=guard), **options)

    def run(self, argv, **options):
        result = self.suite.run([*self.prefix, *argv], **options)
        if result.code == 77:
            pytest.skip(f"there can be no throwaway machine here: {result.output}")
        return result

    @property
    def aftermath(self):
        """`dead` strangers, `reached` servers, processes `left`, and `temporary` files."""
        return json.loads((self.directory / "machine.json").read_text())


def _require(argv, reason):
    with suppress(FileNotFoundError):
        if subprocess.run(argv, capture_output=True).returncode == 0:
            return
    pytest.skip(reason)


def snapshot(*directories):
    """Every file's permissions and bytes."""
    return {
        str(path): (path.lstat().st_mode, path.read_bytes() if path.is_file() else None)
        for directory in directories
        for path in directory.rglob("*")
        if not {"__pycache__", ".pytest_cache"} & {*path.parts}
        and not (path.is_socket() or path.is_fifo())
    }
