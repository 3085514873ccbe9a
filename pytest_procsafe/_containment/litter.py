"""What is left in a container's private directories, and who made it.

The keeper looks, for until the interpreter has gone, an exit handler may still clear up.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from pytest_procsafe._containment.layout import Layout
from pytest_procsafe._core.redact import HIDDEN, escape, printable
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._files import tree
from pytest_procsafe._keeper.briefing import Briefing

# With its inode, since a later test may use the name again.
Made = tuple[str, int]


class MadeBy(NamedTuple):
    """pytest's note to the keeper. Only pytest can ask the suite's hook what to hide in a path."""

    made: Made
    shown: str
    test: str | None
    remarks: tuple[str, ...]  # about its copy in the evidence


class LitterFails(NamedTuple):
    """pytest's note that `procsafe_litter` says so."""


class Litter(NamedTuple):
    """A file, or a directory with all that is in it. Its texts are safe to print."""

    path: str
    bytes: int
    test: str | None
    remarks: tuple[str, ...]


Note = MadeBy | LitterFails | Litter


def entries_of(directory: str, expected: set[str]) -> Iterator[Made]:
    with suppress(OSError), os.scandir(directory) as entries:
        yield from ((each.path, each.inode()) for each in entries if each.path not in expected)


def find(layout: Layout, notes: list[Note], briefing: Briefing) -> list[Litter]:
    """Ours, and what the keepers of xdist's workers have told of."""
    makers = {each.made: each for each in notes if isinstance(each, MadeBy)}
    found, expected = [each for each in notes if isinstance(each, Litter)], layout.expected
    last_test = printable(briefing.channel.running() or "") or None  # if pytest died in it
    for directory in layout.watched:
        for made in entries_of(directory, expected):
            unnoted = f"{directory}/{HIDDEN}" if briefing.has_redact_hook else made[0]
            _, shown, test, remarks = makers.get(made, MadeBy(made, unnoted, last_test, ()))
            size = tree.size(made[0], ()) or 0
            found.append(Litter(escape(printable(shown)), size, test, remarks))
    return sorted(found, key=lambda each: (each.test or "", each.path))
