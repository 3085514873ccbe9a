"""The project's own files as the search edits them: what a change did, and what a test ran."""

from __future__ import annotations

import ast
import io
import tokenize
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pytest_procsafe._controls.sabotages.edits import FileEdit
from pytest_procsafe._controls.source.assertions import statements
from pytest_procsafe._controls.source.project import Project
from pytest_procsafe._controls.source.syntax import first_line, heading_of, names_in

_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
_NOT_MUTATED = *_DEFINITIONS, ast.Import, ast.ImportFrom, ast.Assert, ast.Pass


def parse(code: bytes) -> ast.Module | None:
    quietly = warnings.catch_warnings(action="ignore")
    with quietly, suppress(SyntaxError, ValueError, RecursionError):
        return ast.parse(code)
    return None


class ProjectStatement(NamedTuple):
    node: ast.stmt
    lines: range  # without the blocks that it holds
    # The classes and functions around it, outermost first.
    holders: tuple[ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, ...]

    @property
    def runs_on_import(self) -> bool:
        return all(isinstance(holder, ast.ClassDef) for holder in self.holders)

    @property
    def constants(self) -> set[str]:
        """The names that it sets on import."""
        node = self.node
        if not (self.runs_on_import and isinstance(node, ast.Assign | ast.AnnAssign)):
            return set()
        return names_in(*node.targets if isinstance(node, ast.Assign) else [node.target])


class Hunk(NamedTuple):
    """One place that the change touched, and the edit that takes only that back."""

    lines: range
    undo: FileEdit


class ProjectFile:
    """One file in the tree. `undo` takes the change to it back, if there is one."""

    def __init__(self, path: Path, content: bytes, undo: FileEdit | None = None) -> None:
        self.path = path
        self.content = content
        self.undo = undo
        self.is_python = path.suffix == ".py"
        self.is_script = path.suffix in (".sh", ".bash") or content.startswith(b"#!")
        self._encoding = "latin-1"  # which takes any bytes there and back
        with suppress(SyntaxError, UnicodeError):
            encoding = tokenize.detect_encoding(io.BytesIO(content).readline)[0]
            content.decode(encoding)
            self._encoding = encoding
        self.text = content.decode(self._encoding)
        self.lines = self.text.encode().splitlines(keepends=True)

    @cached_property
    def hunks(self) -> list[Hunk]:
        if self.undo is None or not (self.is_python or self.is_script):
            return []
        earlier = self.undo.after or b""
        old, new = (each.splitlines(keepends=True) for each in (earlier, self.content))
        # git may have changed the line ends on checkout.
        matcher = SequenceMatcher(None, earlier.splitlines(), self.content.splitlines())
        return [
            Hunk(
                range(start + 1, max(end, start + 1) + 1),
                FileEdit(
                    self.path, self.content, b"".join(new[:start] + old[was:until] + new[end:])
                ),
            )
            for tag, was, until, start, end in matcher.get_opcodes()
            if tag != "equal"
        ]

    @cached_property
    def changed_lines(self) -> set[int]:
        return {line for hunk in self.hunks for line in hunk.lines}

    @cached_property
    def changed_constants(self) -> set[str]:
        changed = (s for s in self.statements if not self.changed_lines.isdisjoint(s.lines))
        return {name for statement in changed for name in statement.constants}

    @cached_property
    def import_lines(self) -> set[int]:
        imports = (s for s in self._tree.body if isinstance(s, ast.Import | ast.ImportFrom))
        return {line for s in imports for line in range(s.lineno, (s.end_lineno or 0) + 1)}

    @cached_property
    def _tree(self) -> ast.Module:
        return (parse(self.content) if self.is_python else None) or ast.Module([], [])

    @cached_property
    def statements(self) -> list[ProjectStatement]:
        found = []
        holders: dict[ast.stmt | None, tuple[ast.stmt, ...]] = {None: ()}
        for node, _, parent in statements(self._tree.body):
            around = holders[parent]
            holders[node] = (*around, node) if isinstance(node, _DEFINITIONS) else around
            if not isinstance(node, _NOT_MUTATED):
                parts = heading_of(node) if hasattr(node, "body") else [node]
                ends = (getattr(each, "end_lineno", 0) for p in parts for each in ast.walk(p))
                lines = range(node.lineno, max(ends, default=node.lineno) + 1)
                found.append(ProjectStatement(node, lines, around))  # type: ignore[arg-type]
        return found

    def with_line(self, number: int, text: bytes) -> FileEdit | None:
        """None if the result is not Python, where it should be."""
        lines = [*self.lines[: number - 1], text, *self.lines[number:]]
        after = b"".join(lines).decode(errors="replace").encode(self._encoding, "replace")
        if not self.is_python:
            return FileEdit(self.path, self.content, after)
        kept = {*self._lines_around(number, self._tree.body)}
        before, excerpt = (
            b"".join(line if n in kept else b"\n" for n, line in enumerate(version, 1))
            for version in (self.lines, lines)
        )
        edit = FileEdit(self.path, self.content, after, (before, excerpt))
        return edit if parse(excerpt) else None

    def _lines_around(self, number: int, body: Sequence[ast.stmt]) -> Iterator[int]:
        """Of the function or statement that holds a line, and what that needs to compile alike."""
        for node in body:
            lines = range(first_line(node), (node.end_lineno or 0) + 1)
            if number in lines and isinstance(node, ast.ClassDef):
                yield from range(lines.start, first_line(node.body[0]))
                yield from self._lines_around(number, node.body)
            elif number in lines or getattr(node, "module", None) == "__future__":
                yield from lines


class ProjectFiles(dict[Path, ProjectFile]):
    """By their paths in the tree, each read once."""

    def __init__(
        self, project: Project, undoing: Sequence[FileEdit], is_private: Callable[[Path], bool]
    ) -> None:
        """A private file may hold passwords. It counts as empty, so nothing of it is printed."""
        self.project = project
        self._undoing = {edit.path: edit for edit in undoing}
        self._is_private = is_private
        self.changed = [self[path] for path in self._undoing if not is_private(path)]

    def __missing__(self, path: Path) -> ProjectFile:
        content = path.read_bytes() if path.is_file() and not self._is_private(path) else b""
        self[path] = ProjectFile(path, content, self._undoing.get(path))
        return self[path]
