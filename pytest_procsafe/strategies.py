"""Hypothesis strategies, for testing code that must clean up after other processes."""

from __future__ import annotations

import json
import sys
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from hypothesis import strategies as st

__all__ = ["ProcessTree", "process_trees"]


@dataclass(frozen=True, repr=False)
class ProcessTree:
    """A process that sleeps, the ways in which it is awkward, and its children."""

    ignores_term: bool = False
    orphan: bool = False  # its spawner has exited
    own_group: bool = False
    own_session: bool = False
    empty_environment: bool = False
    stopped: bool = False
    children: tuple[ProcessTree, ...] = ()

    def __repr__(self) -> str:
        unusual = (each.name for each in fields(self) if getattr(self, each.name))
        return f"ProcessTree({', '.join(f'{name}={getattr(self, name)!r}' for name in unusual)})"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))  # or Hypothesis would spell out every field

    @property
    def size(self) -> int:
        return 1 + sum(child.size for child in self.children)

    @property
    def argv(self) -> list[str]:
        """Builds the tree, then prints one line: `ready`, and the pid of each of its processes."""
        program = Path(__file__).parent / "_procs" / "tree_program.py"
        return [sys.executable, "-I", "-S", str(program), json.dumps(asdict(self))]


@st.composite
def process_trees(draw: st.DrawFn, max_size: int = 6) -> ProcessTree:
    """Trees of up to `max_size` processes. They shrink towards one that is not awkward at all."""
    if max_size < 1:
        raise ValueError(f"max_size must be 1 or more, not {max_size}")
    traits = [each.name for each in fields(ProcessTree) if each.name != "children"]
    # A flat list, each with its parent's place in it, shrinks better than a recursive one.
    awkwardness = st.fixed_dictionaries(dict.fromkeys(traits, st.booleans()))
    descendant = st.tuples(st.integers(0, max_size - 1), awkwardness)
    nodes = [(0, {"ignores_term": draw(st.booleans())})]
    nodes += draw(st.lists(descendant, max_size=max_size - 1))

    def build(index: int) -> ProcessTree:
        later = range(index + 1, len(nodes))
        children = tuple(build(each) for each in later if min(nodes[each][0], each - 1) == index)
        return ProcessTree(**nodes[index][1], children=children)

    return build(0)
