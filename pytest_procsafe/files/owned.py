"""A directory that this process owns: made with its `OWNER`, and locked while we live."""

from __future__ import annotations

import errno
from contextlib import suppress

from pytest_procsafe.files import owner as owner_file
from pytest_procsafe.files import removal
from pytest_procsafe.files.directory import OPEN_FLAGS, Directory, hold_shared_lock
from pytest_procsafe.files.names import HALF_MADE, random_name
from pytest_procsafe.unpatched import os

# Each further attempt needs a reaper to strike within the same few microseconds again.
_ATTEMPTS = 20


class Owned:
    def __init__(self, path: str) -> None:
        """Lock a directory that exists."""
        self._pid = os.getpid()
        self._descriptor: int | None = os.open(path, OPEN_FLAGS)
        self.directory = Directory.of(path, os.fstat(self._descriptor))
        try:
            hold_shared_lock(self._descriptor)
        except BaseException:
            self.release()
            raise

    @classmethod
    def create(cls, path: str, test: str | None) -> Owned:
        """The directory appears whole or not at all. FileExistsError if the name is taken."""
        owner = owner_file.this_process(test)
        for _ in range(_ATTEMPTS):
            draft = os.path.join(os.path.dirname(path), HALF_MADE + random_name())
            os.mkdir(draft, 0o700)
            # Until it is locked, a reaper may take the draft for a dead maker's.
            with suppress(FileNotFoundError):
                owned = cls(draft)
                owned._publish(path, owner)
                return owned
        raise OSError(errno.ENOENT, "removed again each time it was made", path)

    def _publish(self, path: str, owner: owner_file.Owner) -> None:
        try:
            owner_file.write(self.directory.path, owner)
            os.rename(self.directory.path, path)
        except BaseException as error:
            with suppress(OSError):
                self.remove()
            if isinstance(error, OSError) and error.errno == errno.ENOTEMPTY:
                raise FileExistsError(errno.EEXIST, "already there", path) from None
            raise
        self.directory = self.directory._replace(path=path)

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
        descriptor, self._descriptor = self._descriptor, None
        with suppress(OSError):
            # The test may have closed it, and the number may now be another file's.
            if descriptor is not None and self.directory.matches(os.fstat(descriptor)):
                os.close(descriptor)
