"""What a keeper needs of the container that it is in."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

from pytest_procsafe._keeper.keeper import Keeper, KeeperLink
from pytest_procsafe._report.run_report import Entry

if TYPE_CHECKING:
    from pytest_procsafe._keeper.briefing import Briefing


class LateResult(NamedTuple):
    """What could be known only once the runner had gone."""

    entries: list[Entry]
    sections: dict[str, object]  # for the JSON report


class Enclosure(Protocol):
    """Gives a keeper a pid namespace of its own. Its module has a `run_worker` like `launch`'s."""

    def fork_keeper(self, keep: Callable[[Keeper], bytes]) -> KeeperLink | None: ...

    def is_front_stopped(self) -> bool:
        """The keeper cannot see it."""

    def inspect(self, briefing: "Briefing", is_cut_short: bool) -> LateResult:
        """Once the keeper is the only process left, and before the result is published."""

    def carry_out(self) -> list[Entry]:
        """Hand the files that were written for the host to it. Returns what went wrong."""
