"""A trial's reach into the programs that its test starts."""

from __future__ import annotations

import functools
import marshal
import mmap
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from pytest_procsafe._controls.sabotages import in_child
from pytest_procsafe._controls.sabotages.files import FileVersion, read_bytes, write_bytes
from pytest_procsafe._controls.source.project import Project, file_of
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._files.names import random_name

# Applies a sabotage to a module in another program, given what to call when it has an effect.
InModule = Callable[[ModuleType, Callable[[], object]], AbstractContextManager[None]]
_Order = tuple[str, str, str, bytes, bytes | None]  # as `in_child` obeys it

_PACKAGE = str(Path(__file__).parents[2] / "__init__.py")
_SITECUSTOMIZE = read_bytes(Path(__file__).with_name("sitecustomize.py"))


class Children:
    """Every trial has one, also with no sabotage, so that its presence can explain no failure."""

    def __init__(self, directory: Path, project: Project, private: Sequence[str]) -> None:
        """Writes below the `private` directories are thrown away when the trial ends."""
        self.project = project
        self.directory = directory / ".procsafe"
        self.used_flag = self.directory / "used"  # for a program's stand-in to create
        self._used = mmap.mmap(-1, 1)  # shared, since a forked child may be the one to call
        self.started: dict[str, None] = {}  # while lines are logged: the project's programs
        self._is_logging = False
        self._private = private
        self._orders: list[_Order] = []
        self._stand_ins: dict[str, Path] = {}
        os.mkdir(self.directory)
        if private:  # then only the trial sees it, whose programs may run as other users
            os.chmod(directory, 0o711)
            os.chmod(self.directory, 0o777)
        write_bytes(self.directory / "sitecustomize.py", _SITECUSTOMIZE)
        os.symlink(in_child.__file__, self.directory / "in_child")
        os.environ["PYTHONPATH"] = self._ahead_of(os.environ.get("PYTHONPATH"))
        self._intercept(subprocess.Popen)

    def _ahead_of(self, path: str | None) -> str:
        ours = str(self.directory)
        return path if path and ours in path.split(":") else ":".join(filter(None, [ours, path]))

    def _intercept(self, popen: Any) -> None:
        original = popen.__init__

        @functools.wraps(original)
        def start(process: object, args: Any, *rest: object, **options: Any) -> None:
            env = os.environ if options.get("env") is None else options["env"]
            path = env.get("PYTHONPATH") if isinstance(env, Mapping) else None
            if isinstance(path, str) and self._ahead_of(path) != path:
                options["env"] = {**env, "PYTHONPATH": self._ahead_of(path)}
            first = args[0] if args and isinstance(args, list | tuple) else args
            with suppress(TypeError):
                if not options.get("shell"):
                    program = os.fsdecode(options.get("executable") or first)
                    name = program.rpartition("/")[2]
                    if self._is_logging and self._is_the_projects(program, options.get("cwd")):
                        self.started[name] = None
                    if name in self._stand_ins:
                        options["executable"] = self._stand_ins[name]
            original(process, args, *rest, **options)

        popen.__init__ = start

    def _is_the_projects(self, program: str, cwd: Any) -> bool:
        """Its own, or started by its code. To replace any other would prove `sh -c true` too."""
        for frame, _ in traceback.walk_stack(sys._getframe(2)):
            if self.project.is_test_code(file_of(frame)):
                break
            if self.project.is_under_test(file_of(frame)):
                return True
        path = Path(os.fsdecode(cwd or "."), program).resolve()
        is_installed = os.path.exists(path.parent.parent / "pyvenv.cfg")
        return "/" in program and self.project.is_source(path) and not is_installed

    def note_use(self) -> None:
        self._used[0] = 1

    @property
    def was_used(self) -> bool:
        """Whether the sabotage has had an effect, in any process."""
        return bool(self._used[0]) or os.access(self.used_flag, os.F_OK) or self.was_obeyed

    @property
    def was_obeyed(self) -> bool:
        """Whether it has had one in a Python program."""
        return os.access(self.directory / in_child.OBEYED, os.F_OK)

    def is_private(self, path: Path) -> bool:
        return any(path.is_relative_to(directory) for directory in self._private)

    def put_file(self, path: Path, version: FileVersion | None, modified: float) -> None:
        """In a private directory. None takes the file away, as git would."""
        assert self.is_private(path)
        if version is None:
            return self._take_away(path)
        os.makedirs(path.parent, exist_ok=True)
        write_bytes(path, version.content, version.mode)
        os.utime(path, (modified, modified))

    def _take_away(self, path: Path) -> None:
        # Not at the top, for this module must import where trials cannot run.
        from pytest_procsafe._files import directory, removal

        holder = path.with_name(random_name())
        os.mkdir(holder)
        os.rename(path, holder / path.name)
        while {*os.listdir(holder.parent)} <= {holder.name, "__pycache__"}:
            if holder.parent == self.project.root or not self.is_private(holder.parent.parent):
                break
            holder = holder.parent
        removal.remove(directory.Directory.of(str(holder), os.lstat(holder)))

    @contextmanager
    def ordering(
        self, file: str, name: str, apply: InModule, source: bytes | None = None
    ) -> Iterator[None]:
        """Python programs that start while this lasts call `apply`, once `file` defines `name`.

        Those that import the file get `source` instead, if there is one.
        """
        before = self._orders
        with suppress(Exception):  # a value that cannot be pickled stays in this process
            self._publish([*before, (_PACKAGE, file, name, pickle.dumps(apply), source)])
        try:
            yield
        finally:
            self._publish(before)

    def _publish(self, orders: list[_Order]) -> None:
        self._orders = orders
        write_bytes(self.directory / "draft", marshal.dumps(orders))
        os.replace(self.directory / "draft", self.directory / in_child.ORDERS)

    @contextmanager
    def standing_in(self, name: str, script: str) -> Iterator[None]:
        """While this lasts, the shell script runs in place of the program."""
        programs = self.directory / "bin"
        with suppress(FileExistsError):
            os.mkdir(programs)
            os.chmod(programs, 0o755)
        self._stand_ins[name] = programs / name
        write_bytes(programs / name, os.fsencode(f"#!/bin/sh\n{script}\n"), 0o755)
        os.environ["PATH"] = f"{programs}:{os.environ.get('PATH', os.defpath)}"
        try:
            yield
        finally:
            os.replace(self._stand_ins.pop(name), self.directory / "draft")
            os.environ["PATH"] = os.environ.get("PATH", "").removeprefix(f"{programs}:")

    def log_lines(self) -> in_child.LineLog:
        """Has the Python programs log the project's lines that they run. Gives the log."""
        self._is_logging = True
        write_bytes(self.directory / in_child.LINES, b"", 0o666)
        watched = (f"{self.project.root}/", *self.project.top_level_names())
        write_bytes(self.directory / in_child.WATCHED, marshal.dumps(watched))
        log = in_child.LineLog(str(self.directory))
        os.register_at_fork(after_in_child=log.begin_program)
        return log

    def logged_lines(self, starts: Mapping[int, int]) -> Iterator[tuple[str, int, int, int]]:
        """Each file and line, and the last marks before it and before its program's start.

        `starts` has the latter by pid, where the trial has seen it.
        """
        time, starts = 0, dict(starts)
        for record in read_bytes(self.directory / in_child.LINES).split(b"\0")[:-1]:
            program, number, file = record.split(b" ", 2)
            if file:
                yield os.fsdecode(file), int(number), time, starts.get(int(program), time)
            elif int(program):
                starts.setdefault(int(program), time)
            else:
                time = int(number)
