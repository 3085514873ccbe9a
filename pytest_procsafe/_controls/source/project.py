"""Tells the project's own code from its tests and from libraries."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FrameType

from pytest_procsafe._controls.source.assertions import AssertionKey

_INSTALLED = {"site-packages", "dist-packages"}
_TOPS = (".", "src", "lib")
_LARGEST_SOURCE = 2**21


def is_installed(path: Path) -> bool:
    return not _INSTALLED.isdisjoint(path.parts[:-1])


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
        self.is_test_code = cache(self._is_test_code)
        self.is_under_test = cache(self._is_under_test)

    def _owns(self, path: Path) -> bool:
        """Whether a file is the project's: in its tree, or installed from it, as under tox."""
        if path.suffix != ".py":
            return False
        if is_installed(path):
            return self.original_of(path) is not None
        standard = resolved(os.__file__).parent
        return path.is_relative_to(self.root) and not path.is_relative_to(standard)

    def original_of(self, path: Path) -> Path | None:
        """The file in the tree from which this one was installed."""
        for index, part in enumerate(path.parts[:-1]):
            if part in _INSTALLED:
                places = (self.root.joinpath(top, *path.parts[index + 1 :]) for top in _TOPS)
                return next((place for place in places if place.is_file()), None)
        return None

    def copies_of(self, path: Path) -> list[Path]:
        """Where a file of the tree is installed."""
        tops = [self.root / top for top in _TOPS if path.is_relative_to(self.root / top)]
        sites = [resolved(entry) for entry in sys.path if os.path.basename(entry) in _INSTALLED]
        places = (site / path.relative_to(top) for site in sites for top in tops)
        return [*dict.fromkeys(place for place in places if os.path.isfile(place))]

    def module_name(self, path: Path) -> str:
        """Of a file in the tree, going by the usual layouts."""
        parts = Path(self.shown(path)).with_suffix("").parts
        return ".".join(parts[parts[0] in _TOPS :]).removesuffix(".__init__")

    def top_level_names(self) -> list[str]:
        """Those under which the project's files may be installed."""
        tops = [self.root / top for top in _TOPS]
        return [name for top in tops if top.is_dir() for name in os.listdir(top)]

    def _is_test_code(self, path: Path) -> bool:
        """Whether a file holds tests, or is there to support them."""
        parts = path.relative_to(self.root).parts if path.is_relative_to(self.root) else ()
        # Deeper down, `testing` is often a part of the product.
        is_apart = "test" in parts or "tests" in parts or parts[:1] == ("testing",)
        return path.name == "conftest.py" or is_apart or self.is_test_module(path)

    def _is_under_test(self, path: Path) -> bool:
        return self.owns(path) and not self.is_test_code(path)

    def is_source(self, path: Path) -> bool:
        """Whether a file of any language may be a part of the product, as prose is not."""
        if not path.is_relative_to(self.root) or is_installed(path) or self.is_test_code(path):
            return False
        is_prose = path.suffix in (".md", ".rst") or path.is_relative_to(self.root / "docs")
        return not is_prose and not (path.is_file() and path.stat().st_size > _LARGEST_SOURCE)

    def shown(self, path: Path | str) -> str:
        path = Path(path)
        return (path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix()

    def relative(self, key: AssertionKey) -> AssertionKey:
        """For printing, and the same on every xdist worker."""
        return key._replace(file=self.shown(key.file))
