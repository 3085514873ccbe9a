"""Sabotages that edit files. The real ones are never written to."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from pytest_procsafe._controls.sabotages import in_child, live_code
from pytest_procsafe._controls.sabotages.files import FileVersion, read_bytes
from pytest_procsafe._controls.sabotages.kinds import Sabotage
from pytest_procsafe._controls.sabotages.targets import CannotSabotage
from pytest_procsafe._controls.source.naming import spell
from pytest_procsafe._controls.source.project import Project, resolved
from pytest_procsafe._core.unpatched import os

if TYPE_CHECKING:
    from pytest_procsafe._controls.sabotages.children import Children

_NO_MODULE = b"raise ModuleNotFoundError(f'No module named {__name__!r}', name=__name__)"
_NEEDS_THE_SANDBOX = (
    "{} can be edited only in the sandbox, and only in the project, the home directory or "
    "site-packages\n`procsafe doctor` says whether this host allows the sandbox."
)


@dataclass(frozen=True)
class FileEdit:
    """What a file holds, and what it is to hold. None stands for no file."""

    path: Path
    before: bytes | None
    after: bytes | None
    # The same two, blanked where they agree, which makes a large module much quicker to change.
    excerpts: tuple[bytes, bytes] | None = None
    mode: int = 0  # the permissions that it is to have, if they change

    @property
    def _sources(self) -> tuple[bytes, bytes]:
        return self.excerpts or (self.before or b"", self.after or b"")

    def applied_in(self, module: ModuleType, _: object = None) -> AbstractContextManager[None]:
        return live_code.changed(module, *self._sources)

    @contextmanager
    def spread(self, children: Children) -> Iterator[None]:
        # A copy that is installed is edited too, unless it is of another version.
        copies = children.project.copies_of(self.path)
        paths = [self.path, *(copy for copy in copies if read_bytes(copy) == self.before)]
        with ExitStack() as undo:
            for path in paths:
                if children.is_private(path):
                    undo.enter_context(self._written(path, children))
                elif path.suffix == ".py":
                    file, source = str(path), _NO_MODULE if self.after is None else self.after
                    undo.callback(in_child.import_instead(file, source, lambda: None))
                    order = children.ordering(file, self._last_name, self.applied_in, source)
                    undo.enter_context(order)
                else:
                    raise CannotSabotage(_NEEDS_THE_SANDBOX.format(children.project.shown(path)))
            for module in live_code.loaded_from(paths) if self.path.suffix == ".py" else ():
                undo.enter_context(self.applied_in(module))
            yield

    @property
    def _last_name(self) -> str:
        """A main program that has defined this one is ready to be changed."""
        body = ast.parse(self._sources[0]).body
        return next((each.name for each in body[::-1] if hasattr(each, "name")), "__name__")

    @contextmanager
    def _written(self, path: Path, children: Children) -> Iterator[None]:
        before, after, modified = None, None, 0.0
        if self.after is not None:
            after = FileVersion(self.after, self.mode)
        try:
            if self.before is not None:
                status = os.stat(path)
                before, modified = FileVersion(self.before, status.st_mode), status.st_mtime
            # Cached bytecode goes by the size, and the time in seconds.
            children.put_file(path, after, modified + 2)
        except OSError as error:
            raise CannotSabotage(f"{path} cannot be edited: {error.strerror}") from None
        try:
            yield
        finally:
            with suppress(FileNotFoundError):  # the test has removed it
                children.put_file(path, before, modified)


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
