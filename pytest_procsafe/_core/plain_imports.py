"""Imports each of our modules plainly, and once. PYTEST_DONT_REWRITE

Even a module that opts out of assertion rewriting is loaded through pytest's own cache. Where
that cannot be written, as in most containers, pytest would compile all of ours on every run.

pytester takes out of `sys.modules` whatever a run inside this process imported. A second copy of
a module would have classes and state of its own, so we put the first one back.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


class _Importer:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if not name.startswith("pytest_procsafe."):
            return None
        if _imported_before(name):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return PathFinder.find_spec(name, path)

    def create_module(self, spec: ModuleSpec) -> None:
        """The usual empty one, which `exec_module` replaces."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = _imported_before(module.__name__) or module


def _imported_before(name: str) -> ModuleType | None:
    package, _, last = name.rpartition(".")
    module = vars(sys.modules[package]).get(last)
    return module if isinstance(module, ModuleType) else None


def install() -> None:
    sys.meta_path.insert(0, _Importer())
