"""Tells the project's own code from its tests and from libraries."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FrameType

from pytest_procsafe._controls.source.assertions import AssertionKey

_INSTALLED = {"site-packages", "dist-packages"}


@cache
def resolved(file: str) -> Path:
    return Path(file).resolve()


def file_of(frame: FrameType) -> Path:
    """Bytecode cached before a checkout was moved has the old path; its module has the new."""
    return _either(frame.f_code.co_filename, str(frame.f_globals.get("__file__")))


@cache
def _either(compiled: str, loaded: str) -> Path:
    return resolved(loaded if os.path.basename(loaded) == os.path.basename(compiled) else compiled)


class Project:
    """The tree under pytest's rootdir: which files belong to it, and how to print their paths."""

    def __init__(self, root: Path, is_test_module: Callable[[Path], bool]) -> None:
        self.root = root
        self.is_test_module = cache(is_test_module)
        self.owns = cache(self._owns)
        self.is_under_test = cache(self._is_under_test)

    def _owns(self, path: Path) -> bool:
        """Whether a file is the project's: in its tree, or installed from it, as under tox."""
        if path.suffix != ".py":
            return False
        for index, part in enumerate(path.parts[:-1]):
            if part in _INSTALLED:
                inside = Path(*path.parts[index + 1 :])
                return any((self.root / top / inside).is_file() for top in (".", "src", "lib"))
        standard = resolved(os.__file__).parent
        return path.is_relative_to(self.root) and not path.is_relative_to(standard)

    def _is_under_test(self, path: Path) -> bool:
        """Whether a file is the project's, and neither a test nor there to support tests."""
        is_support = path.name == "conftest.py" or (
            path.is_relative_to(self.root)
            and not {"test", "tests"}.isdisjoint(path.relative_to(self.root).parts)
        )
        return self.owns(path) and not is_support and not self.is_test_module(path)

    def shown(self, path: Path | str) -> str:
        path = Path(path)
        return (path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix()

    def relative(self, key: AssertionKey) -> AssertionKey:
        """For printing, and the same on every xdist worker."""
        return key._replace(file=self.shown(key.file))
