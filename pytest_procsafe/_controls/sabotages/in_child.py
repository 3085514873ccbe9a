"""Sabotages and logs in a Python program that a trial starts. It imports little until it must."""

import marshal
import os
import sys
from importlib.machinery import SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

# Files of the trial: what to break, whose lines to log, the log, and that an order had effect.
ORDERS, WATCHED, LINES, OBEYED = "orders", "watched", "lines", "obeyed"
_MOST_REPEATS = 1000  # of one line, after which its function goes on at its own speed


class LineLog:
    """Notes in a file that all of a trial's processes share which lines run, once for each."""

    def __init__(self, directory: str) -> None:
        self._program = 0  # which stands for the trial's own process
        self._path = os.path.join(directory, LINES)
        self._seen: dict[tuple[str, int], int] = {}
        # A test may mock these, and a daemon closes any descriptor that we kept.
        self._open, self._write, self._close = os.open, os.write, os.close
        self._getpid = os.getpid

    def begin_program(self) -> None:
        """In a process that no later sabotage reaches. Its forks count as a part of it."""
        if not self._program:
            self._program = self._getpid()
            self._append(0)

    def note(self, file: str, frame: "FrameType") -> None:
        place = file, frame.f_lineno
        count = self._seen[place] = self._seen.get(place, 0) + 1
        if count == 1:
            self._append(frame.f_lineno, file)
        elif count > _MOST_REPEATS:
            frame.f_trace_lines = False

    def mark(self, time: int) -> None:
        """What is noted from now on runs after this time."""
        self._seen.clear()
        self._append(time)

    def _append(self, number: int, file: str = "") -> None:
        try:
            descriptor = self._open(self._path, os.O_WRONLY | os.O_APPEND)
        except OSError:  # this program cannot reach it, or has no descriptor left
            return
        self._write(descriptor, b"%d %d %s\0" % (self._program, number, os.fsencode(file)))
        self._close(descriptor)


def _read(directory: str, name: str) -> "Any":
    try:
        with open(os.path.join(directory, name), "rb") as file:
            return marshal.load(file)
    except FileNotFoundError:
        return ()


def _log_lines(directory: str, watched: "tuple[str, ...]") -> None:
    import threading

    log = LineLog(directory)
    log.begin_program()
    files: dict[str, str] = {}

    def on_line(frame: "FrameType", event: str, argument: object) -> "Any":
        if event == "line":
            log.note(files[frame.f_code.co_filename], frame)
        return on_line

    def on_call(frame: "FrameType", event: str, argument: object) -> "Any":
        name = frame.f_code.co_filename
        if name not in files:
            path = "" if name.startswith("<") else os.path.abspath(name)
            library = path.rpartition("-packages/")[2].partition("/")[0]
            is_watched = library in watched if library else path.startswith(watched[0])
            files[name] = path if is_watched else ""
        return on_line if files[name] else None

    threading.settrace(on_call)
    sys.settrace(on_call)


def _when_defined(file: str, name: str, then: "Callable[[Any], None]") -> None:
    """Calls `then` with the module when it is imported, or when a main program has `name`."""

    def on_event(frame: "FrameType", event: str, argument: object) -> "Any":
        module = frame.f_globals.get("__name__")
        if event == "return" or (module == "__main__" and name in frame.f_globals):
            frame.f_trace = None
            sys.settrace(None)
            if module in sys.modules and name in frame.f_globals:
                then(sys.modules[module])
            return None
        return on_event

    def on_audit(event: str, arguments: "tuple[Any, ...]") -> None:
        code: Any = arguments[0] if event == "exec" else None
        if hasattr(code, "co_filename") and os.path.realpath(code.co_filename) == file:
            sys.settrace(lambda frame, *_: on_event if frame.f_code is code else None)

    for module in list(sys.modules.values()):
        if file in (module.__name__, os.path.realpath(getattr(module, "__file__", None) or "")):
            return then(module)
    sys.addaudithook(on_audit)


def import_instead(
    file: str, source: bytes, on_import: "Callable[[], None]"
) -> "Callable[[], None]":
    """Has `source` stand in for the file when that is imported. Gives what undoes this."""
    loader: Any = SourceFileLoader
    original = loader.get_code

    def get_code(self: SourceFileLoader, name: str) -> "Any":
        if not (self.path.endswith(base) and os.path.realpath(self.path) == file):
            return original(self, name)
        on_import()
        return compile(source, self.path, "exec", dont_inherit=True)

    base, loader.get_code = os.path.basename(file), get_code
    return lambda: setattr(loader, "get_code", original)


def _obey(
    directory: str, package: str, file: str, name: str, pickled: bytes, source: "bytes | None"
) -> None:
    imported: list[None] = []

    def sabotage(module: "Any") -> None:
        if imported:
            return
        import pickle
        from importlib import util

        try:
            if "pytest_procsafe" not in sys.modules:  # this Python need not have it installed
                spec: Any = util.spec_from_file_location("pytest_procsafe", package)
                sys.modules[spec.name] = util.module_from_spec(spec)
                spec.loader.exec_module(sys.modules[spec.name])
            _applied.append(pickle.loads(pickled)(module, note_use))
            _applied[-1].__enter__()
        except Exception:  # then it has no effect, which the trial reports
            pass

    def note_use() -> None:
        # Not for writing, since another user's program may have made it.
        os.close(os.open(os.path.join(directory, OBEYED), os.O_RDONLY | os.O_CREAT))

    if source is not None:
        import_instead(file, source, lambda: imported.append(None))
    _when_defined(file, name, sabotage)


_applied: "list[Any]" = []  # kept, or they would undo themselves


def start(directory: str) -> None:
    for order in _read(directory, ORDERS):
        _obey(directory, *order)
    if watched := _read(directory, WATCHED):
        _log_lines(directory, watched)
