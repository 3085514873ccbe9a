import os
import re
import resource
import stat
import subprocess

import pytest
from litter import (
    NOBODY,
    as_ordinary_user,
    become_ordinary,
    identity,
    in_child,
    in_namespaces,
    needs_root,
    python,
    reachable_directory,
)

from pytest_procsafe._files import removal
from pytest_procsafe._files.names import RESERVED_NAME


def test_locked_directories_go_and_link_targets_are_untouched():
    def check(home):
        outside = home / "outside"
        outside.mkdir()
        (outside / "file").write_text("precious")
        (outside / "file").chmod(0o400)
        doomed = home / "doomed"
        for mode in (0o000, 0o400, 0o500, 0o300):
            inner = doomed / f"{mode:o}" / "inner"
            inner.mkdir(parents=True)
            (inner / "to-directory").symlink_to(outside)
            (inner / "to-file").symlink_to(outside / "file")
            (inner / "hard").hardlink_to(outside / "file")
            os.mkfifo(inner / os.fsdecode(b"pipe \xff\n"))
            inner.chmod(mode)
            inner.parent.chmod(mode)
        outside.chmod(0o500)
        doomed.chmod(0)

        assert removal.remove(identity(doomed))

        assert os.listdir(home) == ["outside"]
        assert (outside / "file").read_text() == "precious"
        assert stat.S_IMODE((outside / "file").stat().st_mode) == 0o400
        assert stat.S_IMODE(outside.stat().st_mode) == 0o500

    as_ordinary_user(check)


def test_a_tree_deeper_than_any_path_stack_or_descriptor_limit(tmp_path):
    def check():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        os.chdir(tmp_path)
        for _ in range(3000):
            os.mkdir("deep")
            os.chdir("deep")
        os.chdir(tmp_path)
        return removal.remove(identity(tmp_path / "deep"))

    try:
        assert in_child(check)
        assert os.listdir(tmp_path) == []
    finally:
        # Left behind, such a tree would crash the clean-up of every later pytest run.
        subprocess.run(["rm", "-rf", "--", *tmp_path.iterdir()], check=True)


@pytest.mark.parametrize("impostor", ["directory", "symlink"])
def test_what_took_the_name_is_not_removed(tmp_path, impostor):
    path = tmp_path / "entry"
    (path / "content").mkdir(parents=True)
    verified = identity(path)
    path.rename(tmp_path / "moved")
    path.mkdir() if impostor == "directory" else path.symlink_to("moved")

    assert not removal.remove(verified)
    assert sorted(os.listdir(tmp_path)) == ["entry", "moved"]
    assert (tmp_path / "moved/content").exists()


def test_a_subtree_moved_out_meanwhile_does_not_lead_the_removal_out(tmp_path, monkeypatch):
    for name in ("a", "b"):
        (tmp_path / "doomed" / name).mkdir(parents=True)
        (tmp_path / "doomed" / name / "file").touch()
        (tmp_path / "outside" / name).mkdir(parents=True)
        (tmp_path / "outside" / name / "file").touch()

    def unlink_then_move(name, dir_fd):
        os.unlink(name, dir_fd=dir_fd)
        os.rename(os.readlink(f"/proc/self/fd/{dir_fd}"), tmp_path / "outside/moved")

    monkeypatch.setattr(removal.os, "unlink", unlink_then_move)
    with pytest.raises(OSError, match="moved while it was being removed"):
        removal.remove(identity(tmp_path / "doomed"))
    assert len(list(tmp_path.glob("outside/[ab]/file"))) == 2


@pytest.mark.parametrize("kind", ["directory", "file"])
def test_no_bind_mount_is_crossed(suite, kind):
    suite.write("outside/file", "precious")
    suite.write("doomed/in/point/file", "")
    suite.write("doomed/other", "")
    tail = "/file" if kind == "file" else ""
    source = f"""
import os, subprocess
from pytest_procsafe._files import removal
subprocess.run(["mount", "--bind", "outside{tail}", "doomed/in/point{tail}"], check=True)
removal.remove(removal.Directory.of(os.path.abspath("doomed"), os.lstat("doomed")))
"""
    result = suite.run([*in_namespaces(), *python(source)])
    assert "a mount point" in result.output
    assert f"/in/point{tail}'" in result.output
    assert (suite.path / "outside/file").read_text() == "precious"
    assert list(suite.path.glob("*/other")) == []


@needs_root
@pytest.mark.parametrize("mode", [0o755, 0o744, 0o700])
def test_what_will_not_go_is_named_and_the_rest_goes(mode):
    with reachable_directory() as home:
        for name in ("a", "roots", "z"):
            (home / "doomed" / name).mkdir(parents=True)
            (home / "doomed" / name / "file").touch()
        (home / "doomed/roots").chmod(mode)
        for name in ("", "doomed", "doomed/a", "doomed/z"):
            os.chown(home / name, NOBODY, NOBODY)

        def attempt():
            become_ordinary()
            with pytest.raises(PermissionError, match="/roots"):
                removal.remove(identity(home / "doomed"))

        in_child(attempt)
        [left] = home.iterdir()
        assert re.fullmatch(RESERVED_NAME, left.name)
        assert os.listdir(left) == ["roots"]
