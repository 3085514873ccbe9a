"""Which directories a contained run has for itself, and what in them stays the host's."""

import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._files.directory import is_within, make_private
from pytest_procsafe._isolation import namespaces


class Layout(NamedTuple):
    """All paths are absolute. It is the same for xdist's controller and its workers."""

    private: list[str]
    shared: list[str]  # those that would otherwise be hidden
    # A file that is written right in a private directory cannot be a mount, which nothing could
    # replace. So it is copied out at the end.
    carried_out: list[str]

    @property
    def watched(self) -> list[str]:
        """Where litter can appear: also on the way from a private directory to a shared one."""
        above = {step for path in (*self.private, *self.shared) for step in _steps_to(path)}
        return sorted(path for path in above if self._is_private(path))

    @property
    def expected(self) -> set[str]:
        """What lies in the watched directories, and is no litter."""
        return {*self.watched, *self.shared, *self.carried_out}

    def _is_private(self, path: str) -> bool:
        around = [each for each in (*self.private, *self.shared) if is_within(path, each)]
        return max(around, key=len, default="") in self.private


def _steps_to(path: str) -> list[str]:
    return [] if path == "/" else [path, *_steps_to(os.path.dirname(path))]


def temporary_directory() -> str:
    """Not by `tempfile`, which would remember it, though a conftest.py may still change it."""
    named = (os.environ.get(name, "") for name in ("TMPDIR", "TEMP", "TMP"))
    return os.path.realpath(next(filter(os.path.isdir, named), "/tmp"))


def scratch_root() -> str:
    return os.environ.get("PROCSAFE_ROOT") or f"{temporary_directory()}/procsafe-{os.geteuid()}"


def plan(inputs: Iterable[str], outputs: Iterable[str]) -> Layout:
    """`inputs` stay the host's if they exist, and `outputs` may be made or replaced later."""
    candidates = {temporary_directory(), *map(os.path.realpath, ("/tmp", "/dev/shm"))} - {"/"}
    wanted, carried_out = [*inputs, *_always_needed()], []
    for path in map(os.path.realpath, outputs):
        parent = os.path.dirname(path)
        if os.path.isdir(path):
            wanted.append(path)
        elif parent in candidates:
            carried_out.append(path)
        elif any(is_within(parent, each) for each in candidates):
            wanted.append(parent)
            with suppress(OSError):  # whoever writes it will say so
                os.makedirs(parent, exist_ok=True)
    spellings = (spell(path) for path in wanted for spell in (os.path.abspath, os.path.realpath))
    existing = set(filter(os.path.exists, spellings))
    layout = Layout(sorted(filter(os.path.isdir, candidates - existing)), [], [])
    for path in sorted(existing):
        if layout._is_private(path):
            layout.shared.append(path)
    layout.carried_out.extend(filter(layout._is_private, carried_out))
    return layout


def _always_needed() -> list[str]:
    package = os.path.dirname(os.path.dirname(__file__))
    python = [sys.prefix, sys.base_prefix, os.path.dirname(sys.executable), *sys.path, package]
    return [".", os.path.expanduser("~"), *python, *os.get_exec_path(), *_roots()]


def _roots() -> list[str]:
    """Those of `tmp_path`, `scratch` and `free_port`. Each is made as its owner would make it."""
    import getpass

    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = "unknown"
    roots = [
        f"{os.environ.get('PYTEST_DEBUG_TEMPROOT') or temporary_directory()}/pytest-of-{user}",
        scratch_root(),
        f"/tmp/procsafe-ports-{os.geteuid()}",
    ]
    for root in roots:
        with suppress(OSError):
            make_private(os.path.abspath(root))
    # A mount would hide from its owner's check that a root is someone's symlink.
    return [root for root in roots if not os.path.islink(root)]


def mount(layout: Layout) -> None:
    """In a mount namespace of our own. The private directories end when that does."""
    held = {path: os.open(path, os.O_PATH) for path in layout.shared if os.path.exists(path)}
    modes = {path: stat.S_IMODE(os.stat(path).st_mode) for path in layout.private}
    for path in sorted({*layout.watched, *held}):
        is_file = path in held and not stat.S_ISDIR(os.fstat(held[path]).st_mode)
        if is_file:
            os.mknod(path)
        elif not os.path.exists(path):
            os.mkdir(path)
        if path in held:
            namespaces.bind(f"/proc/self/fd/{held[path]}", path)
            os.close(held[path])
        elif path in modes:
            namespaces.mount("tmpfs", path, f"mode={modes[path]:o}")
