"""A directory that this process owns."""

from __future__ import annotations

import errno
from contextlib import suppress

from pytest_procsafe._core.unpatched import fcntl, os
from pytest_procsafe._files import owner_file, removal
from pytest_procsafe._files.directory import OPEN_FLAGS, Directory
from pytest_procsafe._files.names import HALF_MADE, random_name

# Each further attempt needs a reaper to strike within the same few microseconds again.
_ATTEMPTS = 20


class OwnedDirectory:
    """Has an `OWNER` file, and our shared lock, which tells any reaper that we live."""

    def __init__(self, path: str) -> None:
        """Lock a directory that exists."""
        self._pid = os.getpid()
        self._descriptor = os.open(path, OPEN_FLAGS)
        self.directory = Directory.of(path, os.fstat(self._descriptor))
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_SH)
        except BaseException:
            self.release()
            raise

    @classmethod
    def create(cls, path: str, test: str | None) -> OwnedDirectory:
        """The directory appears whole or not at all. FileExistsError if the name is taken."""
        for _ in range(_ATTEMPTS):
            draft = f"{os.path.dirname(path)}/{HALF_MADE}{random_name()}"
            os.mkdir(draft, 0o700)
            # Until it is locked, a reaper may take the draft for a dead maker's.
            with suppress(FileNotFoundError):
                owned = cls(draft)
                owned._publish(path, test)
                return owned
        raise OSError(errno.ENOENT, "removed again each time it was made", path)

    def _publish(self, path: str, test: str | None) -> None:
        """Give a draft its record and its name. If that fails, it is removed."""
        try:
            owner_file.write(self.directory.path, owner_file.this_process(test))
            os.rename(self.directory.path, path)
        except BaseException as error:
            with suppress(OSError):
                self.remove()
            if isinstance(error, OSError) and error.errno == errno.ENOTEMPTY:
                raise FileExistsError(errno.EEXIST, "already there", path) from None
            raise
        self.directory = self.directory._replace(path=path)

    def is_intact(self) -> bool:
        """Whether it is this process's, and is still in its place, private and locked."""
        named, held = os.lstat(self.directory.path), os.fstat(self._descriptor)
        is_the_same = self.directory.matches(named) and self.directory.matches(held)
        return is_the_same and named.st_mode & 0o777 == 0o700 and self._pid == os.getpid()

    def remove(self) -> None:
        try:
            if self._pid == os.getpid():  # a forked child leaves its parent's directory alone
                removal.remove(self.directory)
        finally:
            self.release()

    def release(self) -> None:
        """Give up the lock by closing: to unlock would do so for a forked child too."""
        # A test may have closed our descriptor, and its number may now be another file's.
        with suppress(OSError):
            if self.directory.matches(os.fstat(self._descriptor)):
                os.close(self._descriptor)
        self._descriptor = -1
