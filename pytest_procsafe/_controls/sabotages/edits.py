"""Sabotages that edit files. The real ones are never written to."""

from __future__ import annotations

import ast
import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from pytest_procsafe._controls.sabotages import live_code
from pytest_procsafe._controls.sabotages.files import read_bytes, write_bytes
from pytest_procsafe._controls.sabotages.kinds import Sabotage
from pytest_procsafe._controls.sabotages.targets import CannotSabotage
from pytest_procsafe._controls.source.naming import spell
from pytest_procsafe._controls.source.project import Project, resolved
from pytest_procsafe._core.unpatched import os

if TYPE_CHECKING:
    from pytest_procsafe._controls.sabotages.children import Children

_NEEDS_THE_SANDBOX = (
    "{} can be edited only in the sandbox, and only in the project, the home directory or "
    "site-packages\n`procsafe doctor` says whether this host allows the sandbox."
)


@dataclass(frozen=True)
class FileEdit:
    """Two versions of a file. One that does not exist counts as empty."""

    path: Path
    before: bytes
    after: bytes
    # The same two, blanked where they agree, which makes a large module much quicker to change.
    excerpts: tuple[bytes, bytes] | None = None

    def applied_in(self, module: ModuleType, _: object = None) -> AbstractContextManager[None]:
        return live_code.changed(module, *self.excerpts or (self.before, self.after))

    @contextmanager
    def spread(self, children: Children) -> Iterator[None]:
        # A copy that is installed is edited too, unless it is of another version.
        copies = children.project.copies_of(self.path)
        paths = [self.path, *(copy for copy in copies if read_bytes(copy) == self.before)]
        with ExitStack() as undo:
            for path in paths:
                if children.is_private(path):
                    undo.enter_context(self._written(path))
                elif path.suffix == ".py":
                    order = children.ordering(str(path), self._last_name, self.applied_in)
                    undo.enter_context(order)
                else:
                    raise CannotSabotage(_NEEDS_THE_SANDBOX.format(children.project.shown(path)))
            for module in _loaded_from(paths) if self.path.suffix == ".py" else ():
                undo.enter_context(self.applied_in(module))
            yield

    @property
    def _last_name(self) -> str:
        """A main program that has defined this one is ready to be changed."""
        body = ast.parse((self.excerpts or [self.before])[0]).body
        return next((each.name for each in body[::-1] if hasattr(each, "name")), "__name__")

    @contextmanager
    def _written(self, path: Path) -> Iterator[None]:
        def write(content: bytes, later: int) -> None:
            write_bytes(path, content)
            os.utime(path, (modified, modified + later))

        modified = 0.0
        with suppress(FileNotFoundError):
            modified = os.stat(path).st_mtime
        try:
            os.makedirs(path.parent, exist_ok=True)
            write(self.after, 2)  # cached bytecode goes by the size, and the time in seconds
        except OSError as error:
            raise CannotSabotage(f"{path} cannot be edited: {error.strerror}") from None
        try:
            yield
        finally:
            with suppress(FileNotFoundError):  # the test has removed its directory
                write(self.before, 0)


def _loaded_from(paths: list[Path]) -> list[ModuleType]:
    def is_one(module: object) -> bool:
        # By type alone, for a lazy module may run anything when it is touched.
        is_module = issubclass(type(module), ModuleType)
        file = object.__getattribute__(module, "__dict__").get("__file__") if is_module else None
        return isinstance(file, str) and file.endswith(paths[0].name) and resolved(file) in paths

    found = [*filter(is_one, [*sys.modules.values()])]
    if any(type(module) is not ModuleType for module in found):
        # It may have put a wrapper in its own place, which leaves the real one with no name.
        with live_code.everything_in_sight():
            found = [*filter(is_one, gc.get_objects())]
    return [*dict.fromkeys(found)]


@dataclass(repr=False)
class Edits(Sabotage):
    """What the search tries: a mutant, or a change undone."""

    edits: Sequence[FileEdit]

    @contextmanager
    def spread(self, children: Children) -> Iterator[None]:
        with ExitStack() as undo:
            for edit in self.edits:
                undo.enter_context(edit.spread(children))
            children.note_use()
            yield


@dataclass(repr=False)
class Edit(Sabotage):
    kind = "edit"
    path: str
    old: str
    new: str

    def __post_init__(self) -> None:
        self.target = os.path.basename(self.path)  # which is in the control's id, on any machine

    def spread(self, children: Children) -> AbstractContextManager[None]:
        path = Path(os.path.realpath(children.project.root / self.path))
        try:
            before = read_bytes(path)
        except OSError as error:
            raise CannotSabotage(f"{self.path} cannot be read: {error.strerror}") from None
        old, new = (text.encode() for text in (self.old, self.new))
        if old not in before:
            old, new = (text.replace(b"\n", b"\r\n") for text in (old, new))
        if (count := before.count(old)) != 1:
            raise CannotSabotage(f"{self.old!r} must occur once in {self.path}, not {count} times")
        return Edits([FileEdit(path, before, before.replace(old, new))]).spread(children)

    def is_outside(self, project: Project) -> bool:
        path = resolved(str(project.root / self.path))
        return not path.is_relative_to(project.root) or project.is_test_code(path)

    def __repr__(self) -> str:
        return f"sabotage.edit({', '.join(map(spell, (self.path, self.old, self.new)))})"
