"""A shell passes no signal on by itself, so to stop one means to stop what it runs."""

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._system import table, tree
from pytest_procsafe._system.process import Process

_SHELLS = {"sh", "ash", "bash", "dash", "ksh", "zsh"}
_FROM_THE_KEYBOARD = (2, 3)  # INT and QUIT


def with_what_it_runs(leader: Process) -> list[Process]:
    """It, its children if it is a shell, and so on. Parents first, and nothing if it has ended."""
    found = [leader] if tree.still_alive(leader) else []
    children = tree.children_reader()
    for process in found:  # it grows meanwhile
        if os.path.basename("".join(table.argv(process.pid)[:1])) in _SHELLS:
            below = filter(None, map(tree.look, children(process.pid)))
            found += [each for each in below if each.parent == process.pid]
    return found


def whom_to_ask(processes: list[Process], number: int) -> list[Process]:
    """Of those that `with_what_it_runs` gave. A shell with a trap is left to stop its own."""
    asked = {each.pid: each for each in processes[:1]}
    for each in processes[1:]:
        # A shell catches these two even without a trap, and only waits for its child to get them.
        is_trapped = number not in _FROM_THE_KEYBOARD and table.catches(each.parent, number)
        if each.parent in asked and not is_trapped and not table.ignores(each.pid, number):
            asked[each.pid] = each
    return [*asked.values()]
