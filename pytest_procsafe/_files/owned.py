"""A directory that this process owns: made with its `OWNER`, and locked while we live."""

from __future__ import annotations

import errno
import stat
from contextlib import suppress

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._files import owner_file, removal
from pytest_procsafe._files.directory import OPEN_FLAGS, Directory, hold_shared_lock
from pytest_procsafe._files.names import HALF_MADE, random_name

# Each further attempt needs a reaper to strike within the same few microseconds again.
_ATTEMPTS = 20


class Owned:
    def __init__(self, path: str) -> None:
        """Lock a directory that exists."""
        self.withdrawals = 0
        self._pid = os.getpid()
        self._descriptor = os.open(path, OPEN_FLAGS)
        self.directory = Directory.of(path, os.fstat(self._descriptor))
        try:
            hold_shared_lock(self._descriptor)
        except BaseException:
            self.release()
            raise

    @classmethod
    def create(cls, path: str, test: str | None) -> Owned:
        """The directory appears whole or not at all. FileExistsError if the name is taken."""
        for _ in range(_ATTEMPTS):
            draft = _draft_beside(path)
            os.mkdir(draft, 0o700)
            # Until it is locked, a reaper may take the draft for a dead maker's.
            with suppress(FileNotFoundError):
                owned = cls(draft)
                owned.publish(path, test)
                return owned
        raise OSError(errno.ENOENT, "removed again each time it was made", path)

    def publish(self, path: str, test: str | None) -> None:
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

    def withdraw(self, content: str) -> bool:
        """Make it a draft again, less its subdirectory `content`. False if it is not as new."""
        self.withdrawals += 1
        try:
            status = os.lstat(self.directory.path)
            if not self.directory.matches(status) or stat.S_IMODE(status.st_mode) != 0o700:
                return False
            draft = _draft_beside(self.directory.path)
            os.rename(self.directory.path, draft)
            self.directory = self.directory._replace(path=draft)
            removal.remove(Directory.of(f"{draft}/{content}", os.lstat(f"{draft}/{content}")))
            return os.listdir(draft) == [owner_file.FILE_NAME]
        except OSError:
            return False

    @property
    def is_locked(self) -> bool:
        """A test may have closed our descriptor, and its number may now be another file's."""
        try:
            return self._descriptor >= 0 and self.directory.matches(os.fstat(self._descriptor))
        except OSError:
            return False

    @property
    def is_ours(self) -> bool:
        """False in a forked child, which must leave its parent's directory alone."""
        return self._pid == os.getpid()

    def remove(self) -> None:
        try:
            if self.is_ours:
                removal.remove(self.directory)
        finally:
            self.release()

    def release(self) -> None:
        """Give up the lock, and leave the directory."""
        if self.is_locked:
            os.close(self._descriptor)
        self._descriptor = -1


def _draft_beside(path: str) -> str:
    return f"{os.path.dirname(path)}/{HALF_MADE}{random_name()}"
