"""What is left in a container's private directories, and who made it.

The keeper looks, for until the interpreter has gone, an exit handler may still clear up.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from pytest_procsafe._containment.layout import Layout
from pytest_procsafe._core import transport
from pytest_procsafe._core.redact import printable
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._files import tree
from pytest_procsafe._system import linux

# With its inode, since a later test may use the name again.
Made = tuple[str, int]


class MadeBy(NamedTuple):
    """pytest's note to the keeper. `evidence` is where a copy is kept."""

    made: Made
    test: str
    evidence: str | None


class Litter(NamedTuple):
    """A file, or a directory with all that is in it. Its texts are safe to print."""

    path: str
    bytes: int
    test: str | None
    evidence: str | None


def entries_of(directory: str, expected: set[str]) -> Iterator[Made]:
    with suppress(OSError), os.scandir(directory) as entries:
        yield from ((each.path, each.inode()) for each in entries if each.path not in expected)


def tell(notes: int, news: Iterable[MadeBy | Litter]) -> None:
    os.write(notes, "".join(f"\n{transport.pack(each)}\n" for each in news).encode())


def find(layout: Layout, notes: str) -> list[Litter]:
    """Ours, and what the keepers of xdist's workers have told of."""
    told = []
    for line in linux.read_bytes(notes).split():
        with suppress(Exception):  # its writer was killed
            told.append(transport.unpack(line.decode()))
    makers = {each.made: each for each in told if isinstance(each, MadeBy)}
    found, expected = [each for each in told if isinstance(each, Litter)], layout.expected
    for directory in layout.watched:
        for made in entries_of(directory, expected):
            _, test, evidence = makers.get(made, (None, None, None))
            size = tree.size(made[0], ()) or 0
            found.append(Litter(printable(made[0]), size, test, evidence))
    return sorted(found, key=lambda each: (each.test or "", each.path))
