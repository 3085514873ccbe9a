"""Makes a module that is already imported behave as another version of its source would."""

from __future__ import annotations

import ast
import gc
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from pytest_procsafe._controls.sabotages.files import read_bytes
from pytest_procsafe._controls.sabotages.targets import (
    CannotSabotage,
    nested_code,
    set_code,
    trampoline,
    with_code,
)
from pytest_procsafe._controls.source.project import resolved
from pytest_procsafe._controls.source.syntax import first_line, form

_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef
_MISSING = object()


@contextmanager
def changed(module: ModuleType, before: bytes, after: bytes) -> Iterator[None]:
    """Functions get their new code, and the other statements that differ are run.

    What the module has computed with the old code stays. Both versions may leave out what they
    have in common, as long as the lines keep their numbers.
    """
    with ExitStack() as undo:
        try:
            with warnings.catch_warnings(action="ignore"):
                _LiveModule(module, before, after, undo).change()
        except Exception as error:
            raise CannotSabotage(f"{module.__name__} does not run as edited: {error!r}") from None
        yield


# What the collector no longer sees: functions by the id of their globals, and modules.
_frozen_functions: dict[int, list[FunctionType]] = defaultdict(list)
_frozen_modules: dict[str, list[ModuleType]] = defaultdict(list)


def freeze_the_heap() -> None:
    """Before forking trials, whose collectors would otherwise copy all of it, page by page."""
    gc.unfreeze()
    for each in gc.get_objects():
        if type(each) is FunctionType:
            _frozen_functions[id(each.__globals__)].append(each)
        elif file := _file_of(each):
            _frozen_modules[file.rpartition("/")[2]].append(each)
    gc.freeze()


def _file_of(thing: object) -> str:
    # By type alone, for a lazy module may run anything when it is touched.
    if not issubclass(type(thing), ModuleType):
        return ""
    file = object.__getattribute__(thing, "__dict__").get("__file__")
    return file if isinstance(file, str) else ""


def loaded_from(paths: list[Path]) -> list[ModuleType]:
    """Not by `sys.modules`, where a module may have put a wrapper in its own place."""
    name = paths[0].name
    return [
        each
        for each in (*_frozen_modules[name], *gc.get_objects())
        if (file := _file_of(each)).endswith(name) and resolved(file) in paths
    ]


class _LiveModule:
    """A module that was imported before its file was edited, and is brought up to that edit."""

    def __init__(self, module: ModuleType, before: bytes, after: bytes, undo: ExitStack) -> None:
        self._module = module
        self._before, self._after = ast.parse(before), ast.parse(after)
        self._undo = undo
        self._futures = [s for s in self._after.body if getattr(s, "module", "") == "__future__"]
        holders = *_frozen_functions[id(vars(module))], *gc.get_referrers(vars(module))
        self._functions = [each for each in holders if type(each) is FunctionType]

    def change(self) -> None:
        if not self._functions and type(self._module) is not ModuleType:
            return  # a wrapper around the real one
        self._change_body(self._module, self._before.body, self._after.body)
        before, after = (self._by_name(tree.body) for tree in (self._before, self._after))
        for function in self._functions:
            code = function.__code__
            old, new = before[code.co_qualname], after[code.co_qualname]
            lines = [each.co_firstlineno for each in old]
            if lines.count(code.co_firstlineno) != 1:
                continue
            if len(old) == len(new):
                self._swap(function, new[lines.index(code.co_firstlineno)])
            elif "<" not in code.co_qualname:  # the last of several overloads is the real one
                self._swap(function, new[-1] if new else None)

    def _compile(self, body: list[ast.stmt]) -> CodeType:
        tree = ast.Module([*self._futures, *(s for s in body if s not in self._futures)], [])
        return compile(tree, str(self._module.__file__), "exec", dont_inherit=True)

    def _by_name(self, body: list[ast.stmt]) -> dict[str, list[CodeType]]:
        found = defaultdict(list)
        for code in nested_code(self._compile(body)):
            found[code.co_qualname].append(code)
        return found

    def _swap(self, function: FunctionType, code: CodeType | None) -> None:
        def gone(*args: object, **kwargs: object) -> None:
            raise NameError(function.__qualname__)

        old = function.__code__
        self._undo.callback(set_code, function, old)
        if code is None or not {*code.co_freevars} <= {*old.co_freevars}:
            code = trampoline(old, gone)
        elif code.co_freevars != old.co_freevars:
            code = trampoline(old, with_code(function, code))
        set_code(function, code)

    def _change_body(self, owner: Any, before: list[ast.stmt], after: list[ast.stmt]) -> None:
        known = {_outline(each) for each in before if not isinstance(each, ast.ClassDef)}
        earlier = {_kind(statement): statement for statement in before}
        for statement in after:
            was = earlier.get(_kind(statement))
            if isinstance(statement, ast.ClassDef) and isinstance(was, ast.ClassDef):
                if isinstance(inner := vars(owner).get(statement.name), type):
                    self._change_body(inner, was.body, statement.body)
            elif _outline(statement) in known:
                continue
            elif isinstance(statement, _FUNCTIONS) and isinstance(was, _FUNCTIONS):
                self._change_defaults(owner, was, statement)
            elif self._module.__name__ != "__main__":  # which has yet to run them itself
                self._run(owner, statement)
        for name in _defined_by(before) - _defined_by(after):
            self._bind(owner, name, _MISSING)

    def _change_defaults(self, owner: Any, was: Any, now: Any) -> None:
        def evaluate(node: ast.expr) -> object:
            code = compile(ast.Expression(node), "<default>", "eval")
            return eval(code, vars(self._module), dict(vars(owner)))

        if form(was.decorator_list) != form(now.decorator_list):
            return self._run(owner, now)
        keywords = [*zip(now.args.kwonlyargs, now.args.kw_defaults, strict=True)]
        for function in self._functions:
            code = function.__code__
            if (code.co_name, code.co_firstlineno) == (was.name, first_line(was)):
                for name in ("__defaults__", "__kwdefaults__"):
                    self._undo.callback(setattr, function, name, getattr(function, name))
                function.__defaults__ = tuple(map(evaluate, now.args.defaults))
                function.__kwdefaults__ = {k.arg: evaluate(node) for k, node in keywords if node}

    def _run(self, owner: Any, statement: ast.stmt) -> None:
        names = dict(vars(owner))
        exec(self._compile([statement]), vars(self._module), names)
        for name, value in names.items():
            if vars(owner).get(name, _MISSING) is not value:
                self._bind(owner, name, value)

    def _bind(self, owner: Any, name: str, value: object) -> None:
        """Also where `from module import name` has put what the module defines."""
        old = vars(owner).get(name, _MISSING)
        holders = [owner]
        if owner is self._module and name in _defined_by(self._before.body) and old is not _MISSING:
            modules = (each for each in [*sys.modules.values()] if type(each) is ModuleType)
            alike = (each for each in modules if vars(each).get(name, _MISSING) is old)
            holders += [each for each in alike if each is not owner and _imports(each, name)]
        for holder in holders:
            self._undo.callback(_set, holder, name, old)
            _set(holder, name, value)


def _imports(module: ModuleType, name: str) -> bool:
    """Rather than having a `LIMIT = 4` of its own, which is the very same object."""
    with suppress(OSError, SyntaxError, ValueError):
        return name not in _defined_by(
            ast.parse(read_bytes(str(vars(module).get("__file__")))).body
        )
    return False


def _set(owner: object, name: str, value: object) -> None:
    if value is not _MISSING:
        setattr(owner, name, value)
    elif name in vars(owner):
        delattr(owner, name)


def _kind(statement: ast.stmt) -> object:
    return type(statement), getattr(statement, "name", None)


def _outline(statement: ast.stmt) -> object:
    """Without the bodies of its functions, whose code is swapped."""
    if isinstance(statement, _FUNCTIONS):
        return statement.name, form([statement.args, *statement.decorator_list])
    functions = (node for node in ast.walk(statement) if isinstance(node, _FUNCTIONS))
    return form(statement, {inner for function in functions for inner in function.body})


def _defined_by(body: list[ast.stmt]) -> set[str]:
    names = set()
    for statement in body:
        if isinstance(statement, (*_FUNCTIONS, ast.ClassDef)):
            names.add(statement.name)
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            names.update(target.id for target in targets if isinstance(target, ast.Name))
    return names
