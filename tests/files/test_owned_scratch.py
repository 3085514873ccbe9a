import fcntl
import json
import os
import socket
import stat
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from litter import (
    DAY,
    NOBODY,
    as_ordinary_user,
    edit_owner,
    fork,
    in_child,
    needs_root,
    reachable_directory,
    reap,
)

from pytest_procsafe import expect_could_not_grade, owned_scratch
from pytest_procsafe._files import owned


def is_locked(entry):
    descriptor = os.open(entry, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False
    finally:
        os.close(descriptor)


def descriptor_of(path):
    return next(int(fd.name) for fd in Path("/proc/self/fd").iterdir() if fd.resolve() == path)


def test_it_is_empty_private_recorded_locked_and_then_gone(root, request):
    descriptors = os.listdir("/proc/self/fd")
    with owned_scratch() as path:
        assert os.listdir(path) == []
        assert path.parent.parent == root
        assert {stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent, root)} == {0o700}
        assert is_locked(path.parent)
        assert json.loads((path.parent / "OWNER").read_bytes()) == {
            "format": 1,
            "pid": os.getpid(),
            "start": int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19]),
            "boot_id": Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
            "pid_namespace": os.readlink("/proc/self/ns/pid"),
            "host": socket.gethostname(),
            "uid": os.geteuid(),
            "test": request.node.nodeid,
            "created": pytest.approx(time.time(), abs=600),
        }
    assert os.listdir(root) == []
    assert os.listdir("/proc/self/fd") == descriptors


def test_the_default_root_is_in_the_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("PROCSAFE_ROOT", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with owned_scratch() as path:
        assert path.parent.parent == tmp_path / f"procsafe-{os.geteuid()}"


@pytest.mark.parametrize(
    "fault",
    [
        "is a symlink",
        "is not a directory",
        "is writable by others (mode 0770)",
        "is writable by others (mode 1707)",
        pytest.param(f"belongs to uid {NOBODY}", marks=needs_root),
    ],
)
def test_an_unsafe_root_is_refused(root, monkeypatch, fault):
    monkeypatch.setenv("PROCSAFE_ROOT", f"{root}/")
    if "symlink" in fault:
        root.symlink_to(root.parent)
    elif "not a directory" in fault:
        root.touch()
    else:
        root.mkdir()
        root.chmod(int(fault[-5:-1], 8)) if "mode" in fault else os.chown(root, NOBODY, -1)
    with expect_could_not_grade() as refusal, owned_scratch():
        pass
    assert f"{root} {fault}" in refusal.reason


def test_a_root_that_cannot_be_made_is_could_not_grade():
    def check(home):
        home.chmod(0o500)
        with expect_could_not_grade() as refusal, owned_scratch():
            pass
        return refusal.reason

    assert "cannot make a scratch directory: [Errno 13]" in as_ordinary_user(check)


def test_a_forked_child_that_leaves_the_block_takes_neither_directory_nor_lock(root):
    pid = None
    try:
        with owned_scratch() as path:
            if pid := fork():
                os.waitpid(pid, 0)
                assert path.is_dir()
                assert is_locked(path.parent)
    finally:
        if pid == 0:
            os._exit(0)
    assert os.listdir(root) == []


def test_a_descriptor_that_replaced_our_lock_is_left_open(root, tmp_path):
    def check():
        with owned_scratch() as path:
            ours = descriptor_of(path.parent)
            os.dup2(os.open(tmp_path, os.O_RDONLY), ours)
            assert reap(root)[path.parent.name].reason == f"owner pid {os.getpid()} is alive"
        return os.listdir(ours)

    assert in_child(check) == ["root"]
    assert os.listdir(root) == []


def test_nobody_is_left_working_in_a_removed_directory(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with owned_scratch() as path:
        os.chdir(path)
    assert Path.cwd() == tmp_path


@pytest.mark.parametrize("step", ["mkdir", "open"])
def test_a_draft_that_a_reaper_takes_is_made_again(root, monkeypatch, step):
    with owned_scratch():  # the first request makes the root, and reaps it
        pass
    original = getattr(os, step)
    taken = {}

    def then_reap(*arguments):
        result = original(*arguments)
        monkeypatch.setattr(owned.os, step, original)
        taken.update(reap(root))
        return result

    monkeypatch.setattr(owned.os, step, then_reap)
    with owned_scratch() as path:
        assert [finding[:2] for finding in taken.values()] == [("reap", "half-made")]
        assert os.listdir(root) == [path.parent.name]
        assert is_locked(path.parent)


def test_what_was_left_in_one_scratch_has_no_way_into_a_later_one(root):
    with owned_scratch() as first:
        # As for a process that works there: ".." outlives the directory's removal.
        left_in = os.open(first, os.O_RDONLY)
    with owned_scratch() as later, pytest.raises(FileNotFoundError):
        os.mkdir(f"../{later.name}/intruder", dir_fd=left_in)
    os.close(left_in)


def test_the_first_request_reaps_only_what_died_a_day_ago(root, owner, capfd):
    old, recent, old_but_live = owner().end(), owner().end(), owner()
    edit_owner(old.entry, created=time.time() - DAY - 600)
    edit_owner(recent.entry, created=time.time() - DAY + 600)
    edit_owner(old_but_live.entry, created=time.time() - 30 * DAY)
    (root / ".procsafe-old-0123abcd").mkdir()
    with owned_scratch():
        pass
    assert set(root.iterdir()) == {recent.entry, old_but_live.entry}
    assert capfd.readouterr() == ("", "")


@needs_root
def test_root_can_give_one_to_another_user(monkeypatch):
    with reachable_directory() as home:
        monkeypatch.setenv("PROCSAFE_ROOT", str(home / "root"))
        with expect_could_not_grade() as refusal, owned_scratch(user=NOBODY):
            pass
        assert f"cannot enter {home}" in refusal.reason
        home.chmod(0o755)
        with owned_scratch(user="nobody") as path, owned_scratch() as private:
            script = f"mkdir {path}/a && touch {path}/a/b && ! ls {private} && ! rm {path}/../OWNER"
            subprocess.run(["sh", "-c", script], user="nobody", cwd="/", check=True, input=b"")
        assert os.listdir(home / "root") == []


def test_an_ordinary_user_cannot_and_an_unknown_user_is_named():
    def check(home):
        for user, reason in ((0, "only root can"), ("no such user", "no user 'no such user'")):
            with expect_could_not_grade() as refusal, owned_scratch(user=user):
                pass
            assert reason in refusal.reason
        with owned_scratch(user=os.geteuid()) as path:
            return path.is_dir()

    assert as_ordinary_user(check)
