"""Finds what a dotted name means, and sends every call of it somewhere else."""

from __future__ import annotations

import functools
import inspect
import pkgutil
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from types import CodeType, FunctionType, ModuleType
from typing import Any

AnyCallable = Callable[..., Any]


class CannotSabotage(Exception):
    """The message says why."""


@dataclass
class Target:
    """The callable that a dotted name leads to, and the module, class or object that holds it."""

    name: str
    owner: object
    attribute: str
    callable: AnyCallable

    @classmethod
    def find(cls, name: str, within: ModuleType | None = None) -> Target:
        parent, _, attribute = name.replace(":", ".").rpartition(".")
        try:
            if within:
                owner = functools.reduce(getattr, name.split(".")[:-1], within)
            else:
                owner = pkgutil.resolve_name(parent)
        except (ImportError, AttributeError, ValueError) as error:
            raise CannotSabotage(f"the target {name} is missing: {error}") from None
        try:
            found = inspect.getattr_static(owner, attribute) if isinstance(owner, type) else None
            found = function_behind(found or getattr(owner, attribute))
        except AttributeError:
            close = " or ".join(get_close_matches(attribute, dir(owner)))
            hint = f" (did you mean {close}?)" if close else ""
            raise CannotSabotage(f"the target {name} is missing{hint}") from None
        if not callable(found):
            raise CannotSabotage(
                f"the target {name} is of type {type(found).__name__}, which cannot be called: "
                "write a sabotage function that sets it with monkeypatch"
            )
        return cls(name, owner, attribute, found)

    @property
    def home(self) -> tuple[ModuleType, str]:
        """The module that defines it, which may not be the one named, and its name there."""
        thing = self.owner if isinstance(self.owner, type) else self.callable
        module = sys.modules.get(getattr(thing, "__module__", None) or "")
        name = getattr(thing, "__qualname__", "")
        if module and getattr(module, name, None) is thing:
            return module, f"{name}.{self.attribute}" if thing is self.owner else name
        parts = self.name.replace(":", ".").split(".")
        size = max(size for size in range(1, len(parts)) if ".".join(parts[:size]) in sys.modules)
        return sys.modules[".".join(parts[:size])], ".".join(parts[size:])

    @contextmanager
    def diverted(self, divert: Callable[[AnyCallable], AnyCallable]) -> Iterator[None]:
        """While this lasts, calls go to `divert(original)`."""
        with ExitStack() as undo:
            if isinstance(self.callable, FunctionType):
                original = with_code(self.callable, self.callable.__code__)
                self._swap_code(self.callable, self._for_owner(divert(original), original), undo)
            else:
                self._rebind(divert(self.callable), undo)
            yield

    def _for_owner(self, replacement: AnyCallable, original: AnyCallable) -> AnyCallable:
        """An inherited method is broken only for the class that was named."""
        owner = self.owner
        if not isinstance(owner, type) or self.attribute in vars(owner):
            return replacement
        if isinstance(inspect.getattr_static(owner, self.attribute), staticmethod):
            return replacement

        def choose(first: object, /, *args: object, **kwargs: object) -> object:
            is_ours = issubclass(first if isinstance(first, type) else type(first), owner)
            return (replacement if is_ours else original)(first, *args, **kwargs)

        return choose

    @staticmethod
    def _swap_code(function: FunctionType, replacement: AnyCallable, undo: ExitStack) -> None:
        """The function stays the same object, so imports, bound methods and tables all follow."""
        if "__signature__" not in vars(function):
            vars(function)["__signature__"] = inspect.signature(function)
            undo.callback(vars(function).pop, "__signature__")
        undo.callback(set_code, function, function.__code__)
        set_code(function, trampoline(function.__code__, replacement))

    def _rebind(self, replacement: AnyCallable, undo: ExitStack) -> None:
        """What is not a Python function has no code to swap: every name for it is bound anew."""
        stand_in: object = functools.wraps(self.callable)(lambda *a, **k: replacement(*a, **k))
        for extra in ("cache_clear", "cache_info"):
            if hasattr(self.callable, extra):
                setattr(stand_in, extra, getattr(self.callable, extra))
        for module in list(sys.modules.values()):
            names = vars(module) if type(module) is ModuleType else {}
            for name in [name for name, value in names.items() if value is self.callable]:
                undo.callback(names.__setitem__, name, self.callable)
                names[name] = stand_in
        if isinstance(self.owner, ModuleType):
            return
        before = inspect.getattr_static(self.owner, self.attribute, self.callable)
        if not isinstance(self.owner, type):
            before = self.callable
        elif isinstance(before, staticmethod | classmethod | property):
            stand_in = type(before)(stand_in)  # type: ignore[arg-type]
        elif not hasattr(before, "__get__"):
            stand_in = staticmethod(stand_in)  # type: ignore[arg-type]
        try:
            setattr(self.owner, self.attribute, stand_in)
        except (TypeError, AttributeError) as error:
            raise CannotSabotage(
                f"the target {self.name} cannot be replaced ({error}): name one of its callers"
            ) from None
        undo.callback(setattr, self.owner, self.attribute, before)


def function_behind(found: object) -> Any:
    if isinstance(found, staticmethod | classmethod):
        return found.__func__
    if isinstance(found, property):
        return found.fget
    return found.func if isinstance(found, functools.cached_property) else found


def with_code(function: FunctionType, code: CodeType) -> FunctionType:
    """A copy of the function that runs `code`."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in code.co_freevars)
    copy = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    vars(copy).update(vars(function))
    return copy


def nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_code(constant)


def set_code(function: FunctionType, code: CodeType) -> None:
    # Python 3.13 warns when an asynchronous generator is given a plain function's code.
    with warnings.catch_warnings(action="ignore"):
        function.__code__ = code


def trampoline(like: CodeType, replacement: AnyCallable) -> CodeType:
    """Code of the same kind, and with as many free variables, that only calls `replacement`."""
    free = "".join(f"free{index}, " for index in range(len(like.co_freevars)))
    call = "'replacement'.call(*args, **kwargs)"
    prefix = "async " if like.co_flags & inspect.CO_COROUTINE else ""
    if prefix:
        call = f"await {call}"
    elif like.co_flags & inspect.CO_GENERATOR:
        call = f"(yield from {call} or ())"
    source = (
        f"def outer({free}):\n"
        f"    {prefix}def sabotaged(*args, **kwargs):\n"
        f"        return {call}\n"
        f"        ({free})\n"
    )
    code = compile(source, __file__, "exec")
    while code.co_name != "sabotaged":
        code = next(inner for inner in code.co_consts if isinstance(inner, CodeType))
    holder = type("Holder", (), {"call": staticmethod(replacement)})
    constants = tuple(holder if value == "replacement" else value for value in code.co_consts)
    return code.replace(co_consts=constants)
