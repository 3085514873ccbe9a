"""Which edits of the real source to try for an assertion: the change undone, and mutants."""

from __future__ import annotations

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from pytest_procsafe._controls.proof import Proof
from pytest_procsafe._controls.sabotages.edits import Edit, Edits, FileEdit
from pytest_procsafe._controls.search.context import AssertionContext
from pytest_procsafe._controls.search.guess import Guess
from pytest_procsafe._controls.search.mutations import (
    Mutation,
    Mutator,
    exiting_after,
    handed_on,
    inserted_before,
)
from pytest_procsafe._controls.search.project_files import (
    ProjectFile,
    ProjectFiles,
    ProjectStatement,
    parse,
)
from pytest_procsafe._controls.source.assertions import AssertionKey
from pytest_procsafe._controls.trial.trial import When

# What it costs to alter a statement. A changed one that ran just before the assertion is free.
_UNCHANGED = 2.0
_FOR_ANOTHER_ASSERTION = 2.0
_IN_SETUP = 1.5
_ON_IMPORT = 1.0
_IN_A_SCRIPT = 2.0
_NOT_SEEN_TO_RUN = 4.0
_RAN_FIRST = 1.0  # and less, the later it ran
_A_WORD_OF_ITS_OWN = -1.5  # that the assertion has too; less, the more statements have it
_MOST_FOR_WORDS = -2.5
_ANOTHER_OF_THE_SAME = 0.5
_WORDS_OF_STOPPING = {"signal", "exit"}
_MOST_STATEMENTS = 150
_MOST_INSERTED = 3


def whole_change(files: list[ProjectFile]) -> Guess:
    edits = Edits([file.undo for file in files if file.undo])
    return Guess(edits, Proof.OLD_SOURCE, "the whole change undone", "setup")


class _Place(NamedTuple):
    """A statement that is worth altering, and when to start."""

    cost: float
    file: ProjectFile
    statement: ProjectStatement
    when: When
    after: AssertionKey | None = None
    spares_fixtures: bool = False


class EditGuesser:
    """Makes the guesses for one assertion, from the lines that a test ran before it passed."""

    def __init__(
        self, context: AssertionContext, files: ProjectFiles, changed: list[ProjectFile]
    ) -> None:
        self._context = context
        self._files = files
        self._changed = changed
        recording = context.recording
        self._earlier = context.earlier
        # For each line: its last place in the order of running, and the stretches that ran it.
        self._order: dict[ProjectFile, dict[int, int]] = defaultdict(dict)
        self._times: dict[tuple[ProjectFile, int], set[int]] = defaultdict(set)
        self._loaded: dict[tuple[ProjectFile, int, int], int] = {}  # by line and stretch
        lines = [each for each in recording.lines if each.time < context.end]
        self._count = len(lines)
        # The stretches in which the assertion itself ran, and the test's lines that bear on it.
        began = recording.began
        self._bearing = {0, max(self._earlier, default=began)} | {
            max((t for t, key in self._earlier.items() if key.line < line), default=began)
            for _, line in context.feeding | context.touching
        }
        for index, (path, line, time, loaded) in enumerate(lines):
            self._order[files[path]][line] = index
            self._times[files[path], line].add(time)
            run = files[path], line, time
            self._loaded[run] = min(loaded, self._loaded.get(run, loaded))

    def undoings(self) -> Iterator[Guess]:
        if not self._changed:
            return
        yield (whole := whole_change(self._changed))
        after = self._earlier.get(max(self._earlier, default=0))
        has_run = (self._has_run(file, file.changed_lines, after) for file in self._changed)
        # To set a constant in the middle of a test would overwrite the test's own patch of it.
        reads_one = any(self._context.names & file.changed_constants for file in self._changed)
        if after and any(has_run) and not reads_one:
            times = (self._times.get((f, n), ()) for f in self._changed for n in f.changed_lines)
            in_setup = any(0 in each for each in times)
            yield replace(whole, when="call", after=after, spares_fixtures=in_setup)
        edited = {file: file.undo for file in self._changed if file.undo and file.undo.after}
        for file in edited:
            for hunk in file.hunks if len(file.hunks) > 1 else ():
                # To undo only an import would prove no more than that a crash is noticed.
                near = {hunk.lines.start - 1, *hunk.lines} - file.import_lines
                if self._has_run(file, near) and (
                    not file.is_python or parse(hunk.undo.after or b"")
                ):
                    yield self._undoing(hunk.undo, f":{hunk.lines.start}")
        for file in edited if len(self._changed) > 1 else ():
            if file in self._order or not file.is_python:
                yield self._undoing(edited[file])

    def _has_run(
        self, file: ProjectFile, lines: set[int], after: AssertionKey | None = None
    ) -> bool:
        if not file.is_python:
            return self._context.starts_programs
        since = self._context.recording.passed[after] if after else 0
        return any(time >= since for line in lines for time in self._times.get((file, line), ()))

    def _undoing(self, edit: FileEdit, line: str = "") -> Guess:
        place = self._files.project.shown(edit.path) + line
        return Guess(Edits([edit]), Proof.OLD_SOURCE, f"the change to {place} undone", "setup")

    def mutants(self) -> Iterator[Guess]:
        priced: list[tuple[float, Mutation, ProjectFile, _Place | None]] = []
        places = sorted(self._places(), key=lambda place: place.cost)[:_MOST_STATEMENTS]
        for place, step in self._steps_to_put_in(places):
            mutation = inserted_before(place.statement.node, place.file.lines, step)
            priced.append((place.cost + mutation.cost, mutation, place.file, place))
        # Any earlier, and the assertions on what the program has printed would fail first.
        if self._context.reads_an_exit and (last := self._last_step(places)):
            mutation = exiting_after(last.statement.node, last.file.lines)
            priced.append((mutation.cost, mutation, last.file, last))
        for place in places:
            file = place.file
            mutator = Mutator(file.lines, self._order.get(file, ()), self._context.texts)
            for index, mutation in enumerate(mutator.mutations(place.statement.node)):
                cost = place.cost + mutation.cost + _ANOTHER_OF_THE_SAME * index
                priced.append((cost, mutation, file, place))
        for file in self._changed if self._context.starts_programs else ():
            priced += ((each.cost, each, file, None) for each in self._of_script(file))
        for _, mutation, file, where in sorted(priced, key=lambda each: each[0]):
            if edit := file.with_line(mutation.line, mutation.text):
                yield self._mutant(file, mutation, edit, where)

    def _last_step(self, places: list[_Place]) -> _Place | None:
        ran = {
            index: place
            for place in places
            if isinstance(place.statement.node, ast.Expr | ast.Assign)
            if (index := self._order.get(place.file, {}).get(place.statement.node.lineno))
            is not None
        }
        return ran[max(ran)] if ran else None

    def _steps_to_put_in(self, places: list[_Place]) -> Iterator[tuple[_Place, str]]:
        """For an assertion that is hard to fail by taking anything away."""
        simple = [place for place in places if not hasattr(place.statement.node, "body")]
        for place in simple[:1] if self._context.expects_silence else ():
            yield place, 'print("XX")'
            yield place, 'print("XX", file=__import__("sys").stderr)'
        for attribute in self._context.attributes:
            # The variables by which the project itself reads it.
            texts = (file.text for file in self._order)
            holders = {
                name for text in texts for name in re.findall(rf"(\w+)\.{attribute}\b", text)
            }
            steps = (
                (place, f"{name}.{attribute} = None")
                for place in simple
                for name in handed_on(place.statement.node)
                if name in holders
            )
            yield from islice(steps, _MOST_INSERTED)

    def _of_script(self, file: ProjectFile) -> Iterator[Mutation]:
        """In another language than Python, all that we know to do is to drop a line."""
        lines = dict(enumerate(file.lines, 1)) if file.is_script and not file.is_python else {}
        for number in sorted(file.changed_lines & lines.keys()):
            if (text := lines[number].strip()) and not text.startswith(b"#"):
                shared = _words(text.decode()) & _words(*self._context.texts)
                yield Mutation(_IN_A_SCRIPT + _A_WORD_OF_ITS_OWN * len(shared), number, b"\n")

    def _places(self) -> list[_Place]:
        used = {
            name
            for file, lines in self._order.items()
            for statement in file.statements
            if not statement.runs_on_import and not lines.keys().isdisjoint(statement.lines)
            for name in re.findall(r"\w+", _text_of(file, statement))
        }
        places = [
            place
            for file in dict.fromkeys([*self._changed, *self._order])
            for statement in file.statements
            if (place := self._place(file, statement, used))
        ]
        wanted = _words(*self._context.names, *self._context.texts)
        wanted |= _WORDS_OF_STOPPING if "assert_stops" in self._context.names else set()
        shared = [
            wanted & _words(_text_of(file, statement), *(h.name for h in statement.holders[-1:]))
            for _, file, statement, *_ in places
        ]
        spread = Counter(word for words in shared for word in words)
        bonuses = (sum(_A_WORD_OF_ITS_OWN / spread[w] ** 0.5 for w in sorted(s)) for s in shared)
        return [
            place._replace(cost=place.cost + max(bonus, _MOST_FOR_WORDS))
            for place, bonus in zip(places, bonuses, strict=True)
        ]

    def _place(
        self, file: ProjectFile, statement: ProjectStatement, used: set[str]
    ) -> _Place | None:
        is_changed = not file.changed_lines.isdisjoint(statement.lines)
        cost = 0 if is_changed else _UNCHANGED
        times = {time for line in statement.lines for time in self._times.get((file, line), ())}
        constants = statement.constants
        if constants & used or (constants and is_changed and file in self._order):
            return _Place(cost + _ON_IMPORT, file, statement, "setup")
        if not times:
            # A program that was given an environment of its own has logged nothing.
            may_run = self._context.starts_programs and file not in self._order
            is_tried = is_changed and may_run
            return _Place(_NOT_SEEN_TO_RUN, file, statement, "setup") if is_tried else None
        last = max(times & self._bearing - {0} or times)
        cost += _FOR_ANOTHER_ASSERTION * (last not in self._bearing)
        index = max(self._order[file].get(line, 0) for line in statement.lines)
        cost += _RAN_FIRST * (1 - index / self._count) + _ON_IMPORT * statement.runs_on_import
        if not last or (0 in times and self._context.reads_a_fixture):
            return _Place(cost + _IN_SETUP, file, statement, "setup")
        # A server has to be broken before it starts.
        start = min(self._loaded.get((file, line, last), last) for line in statement.lines)
        if not start:
            return _Place(cost, file, statement, "setup")
        # If it ran for the earlier assertions too, they are spared.
        after = self._earlier.get(start) if any(0 < time < start for time in times) else None
        is_fair = after and self._context.may_start_after(after)
        return _Place(cost, file, statement, "call", after if is_fair else None, 0 in times)

    def _mutant(
        self, file: ProjectFile, mutation: Mutation, edit: FileEdit, place: _Place | None
    ) -> Guess:
        project, number = self._files.project, mutation.line
        old, new = (
            line.decode(errors="replace") for line in (file.lines[number - 1], mutation.text)
        )
        shown = project.shown(file.path)
        account = f"{shown}:{number}\n- {old.strip()}\n+ {new.strip()}".rstrip()
        holders = [holder.name for holder in place.statement.holders] if place else []
        return Guess(
            Edits([edit]),
            Proof.MUTANT,
            account,
            place.when if place else "setup",
            place.after if place else None,
            target=".".join([project.module_name(file.path), *holders]),
            code=repr(_as_marker(shown, file, number, new)),
            spares_fixtures=place.spares_fixtures if place else False,
        )


def _as_marker(shown: str, file: ProjectFile, number: int, new: str) -> Edit:
    """With as many of the lines above as it takes to name the one place."""
    whole, start = b"".join(file.lines), number - 1
    while start and whole.count(b"".join(file.lines[start:number]).strip()) > 1:
        start -= 1
    above = b"".join(file.lines[start : number - 1]).decode()
    old = above + file.lines[number - 1].decode()
    return Edit(shown, *(text.replace("\r\n", "\n").strip() for text in (old, above + new)))


def _text_of(file: ProjectFile, statement: ProjectStatement) -> str:
    return b"".join(file.lines[statement.lines.start - 1 : statement.lines.stop - 1]).decode()


def _words(*texts: str) -> set[str]:
    return {word.lower() for text in texts for word in re.findall(r"[A-Za-z][a-z]{2,}", text)}
