"""Lists what is in a directory, following no symlink and entering no mount."""

import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from pytest_procsafe._core.unpatched import os


def walk(
    top: str,
    mount_points: Collection[str],
    unreadable: Callable[[str, OSError], object] = lambda path, error: None,
) -> Iterator[tuple[str, os.stat_result]]:
    """Every path below `top`, each directory before its contents. Any may vanish meanwhile."""
    pending = [top]
    with suppress(OSError):
        if top in mount_points or stat.S_ISLNK(os.lstat(top).st_mode):
            return
    while pending:
        directory = pending.pop()
        try:
            with os.scandir(directory) as entries:
                for entry in entries:
                    if entry.path in mount_points:
                        continue
                    with suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        if stat.S_ISDIR(status.st_mode):
                            pending.append(entry.path)
                        yield entry.path, status
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            unreadable(directory, error)


def size(path: str, mount_points: Collection[str], enough: float = float("inf")) -> int | None:
    """The bytes in its readable files, counted no further than `enough`. None if unknown."""
    try:
        top = os.lstat(path)
    except OSError:
        return None
    if path in mount_points:
        return None
    if not stat.S_ISDIR(top.st_mode):
        return top.st_size
    total = 0
    for _, status in walk(path, mount_points):
        if stat.S_ISREG(status.st_mode):
            total += status.st_size
            if total > enough:
                break
    return total


def in_units(size: int) -> str:
    amount = float(size)
    for unit in ("B", "kB", "MB", "GB"):
        if amount < 999.95:
            return f"{size} B" if unit == "B" else f"{amount:.1f} {unit}"
        amount /= 1000
    return f"{amount:.1f} TB"
