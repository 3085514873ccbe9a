"""Tells whether a process was adopted. The kernel keeps no record of that, so we need evidence."""

import sys
from subprocess import Popen

from pytest_procsafe._core.unpatched import os, subprocess
from pytest_procsafe._core.verdict import could_not_grade
from pytest_procsafe._system import subreaper, tree
from pytest_procsafe._system.process import Process
from pytest_procsafe._tracking.resolve import ProcessLike, read, resolve
from pytest_procsafe._tracking.tracker import existing_tracker

PYTHON = [sys.executable, "-I", "-S", "-c"]

_TELL_ADOPTER = """
import os, time
spawner = os.getpid()
if not os.fork():
    while os.getppid() == spawner:
        time.sleep(0.001)
    print(os.getppid())
"""


def is_orphan(process: ProcessLike) -> bool:
    """Whether it is alive, and init or a subreaper has adopted it because its spawner is gone."""
    __tracebackhide__ = True
    found = resolve(process)
    if found is None or not found.alive or found.parent == 0:
        return False
    above = tree.ancestors()
    if found.parent == os.getpid() and not subreaper.adopts_orphans():
        return False
    if isinstance(process, Popen) or _leads_own_tree(found):
        return False  # we are its spawner
    if _left_its_spawners_session(found):
        return True
    if found.parent == os.getpid():
        could_not_grade(f"this process adopts orphans, and cannot tell if it spawned {found.pid}")
    if found.parent not in above or found.pid in (os.getpid(), *above):
        return False
    # Its parent is above us. If it descends from us, that is proof.
    tracker = existing_tracker()
    if tracker and (tracker.issued.is_borne_by(found.pid) or found.parent == tracker.keeper):
        return True
    if found.parent not in (1, _our_adopter()):
        return False
    me = read(os.getpid())
    if me is None or found.start < me.start:
        could_not_grade(
            f"process {found.pid} is older than this one, and nothing tells whether "
            f"process {found.parent} spawned it or adopted it"
        )
    return True


def _leads_own_tree(process: Process) -> bool:
    tracker = existing_tracker()
    return process.parent == os.getpid() and tracker is not None and tracker.is_pinned(process)


def _left_its_spawners_session(process: Process) -> bool:
    """A child is in its spawner's session, in the one that the spawner has left, or in its own."""
    parent = tree.look(process.parent)
    grandparent = tree.look(parent.parent) if parent and parent.parent else None
    if parent is None or parent.state == "hidden":
        return False
    possible = {process.pid, parent.session}
    if parent.session == parent.pid and parent.pid != 1:
        possible.add(grandparent.session if grandparent else process.session)
    return process.session not in possible


def _our_adopter() -> int:
    return int(subprocess.run([*PYTHON, _TELL_ADOPTER], capture_output=True, check=True).stdout)
