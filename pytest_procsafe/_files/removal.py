"""The only module that deletes. It takes a directory's identity, never a bare name."""

import errno
import re
import stat
from contextlib import suppress
from typing import NamedTuple

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._files.directory import OPEN_FLAGS, Directory
from pytest_procsafe._files.names import HALF_REMOVED, RESERVED_NAME, random_name
from pytest_procsafe._files.owner_file import FILE_NAME as OWNER


def remove(directory: Directory) -> bool:
    """Remove it whole. False if it was no longer there; OSError names what would not go.

    It first takes a reserved name, so that a later reaper finishes an interrupted removal.
    Where it cannot, `OWNER` serves the same end by going last.
    """
    parent, name = os.path.split(directory.path)
    try:
        status = os.lstat(directory.path)
        if not directory.matches(status) or not stat.S_ISDIR(status.st_mode):
            return False
        if _removed_as_empty(directory.path):
            return True
        # A half-made one is renamed too: either we do, or its maker does, but never both.
        if not (name.startswith(HALF_REMOVED) and re.fullmatch(RESERVED_NAME, name)):
            directory = _renamed(directory, os.path.join(parent, HALF_REMOVED + random_name()))
        _TreeEmptier(directory, keep_files=False).run()
    except FileNotFoundError:
        return False
    with suppress(FileNotFoundError):
        os.rmdir(directory.path)
    return True


def _renamed(directory: Directory, path: str) -> Directory:
    try:
        os.rename(directory.path, path)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return directory  # an overlay renames no directory of its lower layers
    return directory._replace(path=path)


def drop_what_holds_nothing(directory: Directory) -> None:
    """Remove its sockets, pipes and devices, then its empty directories, itself included."""
    with suppress(OSError):
        if directory.matches(os.lstat(directory.path)) and not _removed_as_empty(directory.path):
            _TreeEmptier(directory, keep_files=True).run()
            os.rmdir(directory.path)


def complaint(error: OSError) -> str:
    return f"could not remove {error.filename}: {error.strerror}"


def _removed_as_empty(path: str, parent: int | None = None) -> bool:
    """False means that it has content, and is safe to enter.

    rmdir says EBUSY of any mount point, bind mounts too, before it says ENOTEMPTY.
    So to enter only what was "not empty" is to cross no mount.
    """
    try:
        os.rmdir(path, dir_fd=parent)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return False
        raise
    return True


class _EnteredDirectory(NamedTuple):
    directory: Directory  # its path is only its own name
    subdirectories: list[str]


class _TreeEmptier:
    """Empties a tree with one open descriptor and no recursion, so that no depth is too great."""

    def __init__(self, top: Directory, keep_files: bool) -> None:
        self._top = top
        self._force = not keep_files  # what stays must keep its permissions too
        self._levels: list[_EnteredDirectory] = []
        self._first_error: OSError | None = None

    def run(self) -> None:
        if not self._top.matches(os.lstat(self._top.path)):
            return
        self._here = self._open(self._top.path, None)
        try:
            self._expect(self._top)
            self._clear(self._top.path)
            while len(self._levels) > 1 or self._levels[0].subdirectories:
                if self._levels[-1].subdirectories:
                    self._visit(self._levels[-1].subdirectories.pop())
                else:
                    self._leave()
            if self._force and not self._first_error:
                with suppress(FileNotFoundError):
                    os.unlink(OWNER, dir_fd=self._here)
        finally:
            os.close(self._here)
        if self._first_error:
            raise self._first_error

    def _open(self, name: str, parent: int | None) -> int:
        try:
            return os.open(name, OPEN_FLAGS, dir_fd=parent)
        except PermissionError:  # so it is a directory: a symlink gives another error
            if not self._force:
                raise
        os.chmod(name, 0o700, dir_fd=parent)
        return os.open(name, OPEN_FLAGS, dir_fd=parent)

    def _move_to(self, descriptor: int) -> None:
        left, self._here = self._here, descriptor
        os.close(left)

    def _expect(self, directory: Directory) -> None:
        if not directory.matches(os.fstat(self._here)):
            raise OSError(errno.ESTALE, "moved while it was being removed", self._top.path)

    def _clear(self, name: str) -> None:
        """Unlink the files of the directory just entered, and note its subdirectories."""
        status = os.fstat(self._here)
        level = _EnteredDirectory(Directory.of(name, status), [])
        self._levels.append(level)
        if self._force and status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
            with suppress(PermissionError):
                os.fchmod(self._here, 0o700)
        # Listed first: some file systems skip entries of a directory that shrinks as it is read.
        for entry in list(os.scandir(self._here)):
            try:
                if entry.is_dir(follow_symlinks=False):
                    level.subdirectories.append(entry.name)
                elif entry.name == OWNER and len(self._levels) == 1:
                    continue
                elif self._force or not (entry.is_symlink() or entry.is_file()):
                    os.unlink(entry.name, dir_fd=self._here)
            except OSError as error:
                self._note(error, entry.name)

    def _visit(self, name: str) -> None:
        try:
            if _removed_as_empty(name, self._here):
                return
            below = self._open(name, self._here)
            # Without the right to search it, there would be no way back up through "..".
            if not self._may_search(below):
                os.close(below)
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        except OSError as error:
            self._note(error, name)
            return
        self._move_to(below)
        self._clear(name)

    def _may_search(self, descriptor: int) -> bool:
        status = os.fstat(descriptor)
        if self._force and status.st_uid == os.geteuid():
            return True
        return os.access(".", os.X_OK, dir_fd=descriptor)

    def _leave(self) -> None:
        name = self._levels.pop().directory.path
        self._move_to(os.open("..", OPEN_FLAGS, dir_fd=self._here))
        self._expect(self._levels[-1].directory)
        try:
            os.rmdir(name, dir_fd=self._here)
        except OSError as error:
            self._note(error, name)

    def _note(self, error: OSError, name: str) -> None:
        """Carry on with the rest, so that one stubborn file keeps no more than itself."""
        if self._first_error is None and error.errno != errno.ENOENT:
            path = "/".join([*(level.directory.path for level in self._levels), name])
            why = "a mount point" if error.errno == errno.EBUSY else error.strerror
            self._first_error = OSError(error.errno, why, path)
