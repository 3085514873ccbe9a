"""Who a process belongs to, and how we know."""

from collections.abc import Callable
from typing import NamedTuple

from pytest_procsafe._core.scope import Scope
from pytest_procsafe._system.process import Process

DEFAULT_GRACE = 0.5  # the seconds by which a process may outlast its owner

Site = tuple[str, int]  # a file, and a line in it


class Spawn(NamedTuple):
    """What we noted as a process was started."""

    sites: tuple[Site, ...]  # the test's line, and the project's innermost if that is another
    handle: Callable[[], object] | None  # a weak reference to its `Popen`, or the like
    secrets: frozenset[str] = frozenset()  # in our environment


class Owner:
    """A test, a fixture, a child of a `Procs` or the run: whatever must outlast its processes."""

    __slots__ = ("ended", "file", "fixture", "mark", "marks", "node", "scope", "starter")

    def __init__(
        self, scope: Scope, node: str = "", fixture: str | None = None, file: str = ""
    ) -> None:
        self.scope = scope
        self.node = node  # the id of the test, class or module with which it ends
        self.fixture = fixture
        self.file = file
        self.starter: Owner | None = None  # the test or fixture that started a child of a `Procs`
        self.ended = False
        self.mark = 0  # what its next process will bear; 0 until it needs one
        self.marks: list[int] = []

    @property
    def width(self) -> Scope:
        """How long it lasts."""
        return self.starter.width if self.starter else self.scope

    @property
    def test(self) -> str | None:
        """A wider fixture is no one test's."""
        return None if self.fixture and self.scope is not Scope.FUNCTION else self.node or None


class Claim(NamedTuple):
    """An owner's title to the root of a tree."""

    owner: Owner
    start: int
    born: int  # the tracker's latest mark at its birth: marks only rise, so they tell the order
    seen_mark: int  # while the pid shows this mark, it need not be read again
    spawn: Spawn | None = None
    guessed: bool = False
    pinned: bool = False  # recorded for this very process, which may lie inside another's tree
    orphan: bool = False


class Member(NamedTuple):
    process: Process
    claim: Claim  # that of its tree's root
    is_root: bool
