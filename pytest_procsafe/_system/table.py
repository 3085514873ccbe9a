"""The system's table of processes, behind one interface."""

import sys

if sys.platform == "linux":
    from pytest_procsafe._system import linux as _system
else:
    from pytest_procsafe._system import portable as _system

age = _system.age
argv = _system.argv
catches = _system.catches
census = _system.census
environ = _system.environ
ignores = _system.ignores
keep_last_pid_at_hand = _system.keep_last_pid_at_hand
last_pid = _system.last_pid
lists_children = _system.lists_children
read = _system.read
tick = _system.tick
unusable = _system.unusable
working_directory = _system.working_directory


def pids() -> list[int]:
    return list(census())
