"""Real owners, and other staging for the tests of directories."""

import json
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections import namedtuple
from contextlib import contextmanager, redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from unittest import mock

import pytest

from pytest_procsafe import owned_scratch
from pytest_procsafe._cli import listing, sweep  # noqa: F401 (an ordinary user may not read them)
from pytest_procsafe._cli.main import main
from pytest_procsafe._files.directory import Directory
from pytest_procsafe._files.removal import remove
from pytest_procsafe._scratch import directory  # noqa: F401

NOBODY = 65534
DAY = 86400
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act for another user")


def fork():
    """Without Python's warning about threads: xdist's only waits on its channel."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return os.fork()


class OwningProcess:
    """A forked process that enters `holding()`, and stays there until it is told otherwise."""

    def __init__(self, holding=owned_scratch):
        from_child, to_parent = os.pipe()
        self.pid = fork()
        if self.pid == 0:
            try:
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
                signal.alarm(600)
                with holding() as path:
                    (Path(path) / "data").write_text("live")
                    os.write(to_parent, os.fsencode(path))
                    signal.sigwait([signal.SIGUSR1])
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        os.close(to_parent)
        self.path = Path(os.fsdecode(os.read(from_child, 4096)))
        os.close(from_child)
        self.entry = self.path.parent
        assert self.path.is_absolute(), "the owner made no directory"

    def end(self, how=signal.SIGKILL):
        if self.pid:
            os.kill(self.pid, how)
            os.waitpid(self.pid, 0)
            self.pid = None
        return self

    def finish(self):
        return self.end(signal.SIGUSR1)


def edit_owner(entry, **changes):
    file = entry / "OWNER"
    file.write_text(json.dumps(json.loads(file.read_bytes()) | changes))


Listed = namedtuple("Listed", "decision reason could_not_grade")


def reap(root, apply=True):
    with mock.patch.dict(os.environ, PROCSAFE_ROOT=str(root)):
        return listed(["reap", *["--apply"] * apply])


def listed(arguments):
    """What `procsafe reap` or `procsafe sweep` says of each entry, by name."""
    with redirect_stdout(StringIO()) as said:
        main([*arguments, "--json"])
    return {
        os.path.basename(entry["path"]): Listed(*(entry[key] for key in Listed._fields))
        for entry in json.loads(said.getvalue())["entries"]
    }


def identity(path):
    return Directory.of(str(path), os.lstat(path))


@contextmanager
def running(*argv, **options):
    with subprocess.Popen(argv, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def reachable_directory():
    """Unlike tmp_path, one whose parents any user may enter."""
    path = Path(tempfile.mkdtemp(dir="/tmp")).resolve()
    try:
        yield path
    finally:
        remove(identity(path))


def in_child(function):
    """Call it in a forked child, and return or raise what it did."""
    from_child, to_parent = os.pipe()
    pid = fork()
    if pid == 0:
        try:
            try:
                outcome = True, function()
            except BaseException:
                outcome = False, traceback.format_exc()
            with open(to_parent, "wb") as pipe:
                pickle.dump(outcome, pipe)
        finally:
            os._exit(0)
    os.close(to_parent)
    with open(from_child, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(pid, 0)
    returned, value = pickle.loads(answer)
    assert returned, value
    return value


def become_ordinary():
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)


def as_ordinary_user(function):
    """Call it with a directory of its own, without root's power to ignore permissions."""
    with reachable_directory() as home:
        if os.geteuid() == 0:
            os.chown(home, NOBODY, NOBODY)

        def call():
            become_ordinary()
            os.environ["PROCSAFE_ROOT"] = str(home / "root")
            os.chdir(home)
            return function(home)

        return in_child(call)


def in_namespaces(*flags):
    """A command prefix under which mounts are private. Skips the test if there is none."""
    prefix = ["unshare", *([] if os.geteuid() == 0 else ["--map-root-user"]), "--mount", *flags]
    with suppress(FileNotFoundError):
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    pytest.skip("this user cannot make namespaces")


def python(source, *arguments):
    return [sys.executable, "-c", source, *map(str, arguments)]


def printed_places(result):
    return [Path(path) for path in re.findall(r"[Ee]vidence is (?:kept )?in (/.*)", result.output)]


def kept(suite, home=".procsafe/artifacts"):
    """The run's directory, and the content of each test's files in it."""
    [run] = (suite.path / home).glob("2*")
    files = (path for path in run.glob("*/**/*") if path.is_file())
    return run, {str(path.relative_to(run)).split(".py-")[1]: path.read_text() for path in files}
