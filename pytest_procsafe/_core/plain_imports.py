"""Keeps our modules out of pytest's assertion rewriting. PYTEST_DONT_REWRITE

Even a module that opts out is loaded through pytest's own cache. Where that cannot be written,
as in most containers, pytest would compile every module of ours on every run.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("pytest_procsafe.") else None


def install() -> None:
    sys.meta_path.insert(0, _Finder())
