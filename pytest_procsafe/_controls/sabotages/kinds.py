"""The ready-made sabotages. Making one breaks nothing: only a control's own process applies it."""

from __future__ import annotations

import functools
import inspect
import shlex
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib.util import decode_source
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from pytest_procsafe._controls.sabotages.files import read_bytes
from pytest_procsafe._controls.sabotages.targets import (
    AnyCallable,
    CannotSabotage,
    Target,
    nested_code,
    with_code,
)
from pytest_procsafe._controls.source.naming import spell
from pytest_procsafe._controls.source.project import Project, resolved
from pytest_procsafe._core.unpatched import os

if TYPE_CHECKING:
    from pytest_procsafe._controls.sabotages.children import Children


class Sabotage:
    """One thing broken on purpose. Its `repr` is the code that makes it."""

    kind = ""
    target = ""
    call: int | None = None

    def spread(self, children: Children) -> AbstractContextManager[None]:
        """Breaks the thing while it lasts, in this process and in those that it starts."""
        raise NotImplementedError

    def is_outside(self, project: Project) -> bool:
        """Whether what it breaks is known to be a library's, or the tests' own."""
        return False


@dataclass(repr=False)
class Program(Sabotage):
    kind = "program"
    name: str
    returncode: int = 0
    stdout: str = ""
    stderr: str = ""

    def __post_init__(self) -> None:
        self.target = self.name

    def spread(self, children: Children) -> AbstractContextManager[None]:
        used, out, err = map(shlex.quote, (str(children.used_flag), self.stdout, self.stderr))
        note_use = f"true 2>/dev/null >{used}"  # it fails if another user has made the file
        script = f"{note_use}; printf %s {out}; printf %s {err} >&2; exit {self.returncode}"
        return children.standing_in(self.name, script)

    def __repr__(self) -> str:
        given = {"returncode": self.returncode, "stdout": self.stdout, "stderr": self.stderr}
        keywords = _keywords({name: value for name, value in given.items() if value})
        return f"sabotage.program({', '.join([spell(self.name), *keywords])})"


@dataclass(repr=False)
class Env(Sabotage):
    kind = "env"
    values: Mapping[str, object]

    @contextmanager
    def spread(self, children: Children) -> Iterator[None]:
        before = {name: os.environ.get(name) for name in self.values}
        _set_variables(self.values)
        children.note_use()
        try:
            yield
        finally:
            _set_variables(before)

    def __repr__(self) -> str:
        return f"sabotage.env({', '.join(_keywords(self.values))})"


def _set_variables(values: Mapping[str, object]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = str(value)


def _keywords(values: Mapping[str, object]) -> list[str]:
    return [f"{name}={spell(value)}" for name, value in values.items()]


class Diversion(Sabotage):
    """Sends the calls of a target, or only the n-th, to a replacement."""

    def __init__(self, target: str, call: int | None, /, *args: Any, **values: Any) -> None:
        if not isinstance(target, str) or "." not in target.replace(":", "."):
            raise TypeError(f'a target is a dotted name, such as "app.Server.stop", not {target!r}')
        if call is not None and (type(call) is not int or call < 1):
            raise ValueError(f"call= counts from 1, so it cannot be {call!r}")
        self.target, self.call, self.args, self.values = target, call, args, values

    def replacement(self, original: AnyCallable) -> AnyCallable:
        raise NotImplementedError

    def refined(self, target: Target) -> Target:
        return target

    @contextmanager
    def spread(self, children: Children) -> Iterator[None]:
        module, name = Target.find(self.target).home
        file = getattr(module, "__file__", None)
        place = os.path.realpath(file) if file else module.__name__
        apply = functools.partial(self._applied_in, name)
        order = children.ordering(place, name.partition(".")[0], apply)
        with order, self.applied(children.note_use):
            yield

    def is_outside(self, project: Project) -> bool:
        file = getattr(Target.find(self.target).home[0], "__file__", None)
        return not (file and project.is_under_test(resolved(file)))

    def _applied_in(
        self, name: str, module: ModuleType, on_use: Callable[[], object]
    ) -> AbstractContextManager[None]:
        return self.applied(on_use, Target.find(name, module))

    def applied(
        self, on_use: Callable[[], object], target: Target | None = None
    ) -> AbstractContextManager[None]:
        """In this process and its forks. `on_use` is called whenever it has an effect."""

        def divert(original: AnyCallable) -> AnyCallable:
            replacement = self.replacement(original)
            calls = 0

            def sabotaged(*args: object, **kwargs: object) -> object:
                nonlocal calls
                calls += 1
                if self.call not in (None, calls):
                    return original(*args, **kwargs)
                on_use()
                return replacement(*args, **kwargs)

            return sabotaged

        return self.refined(target or Target.find(self.target)).diverted(divert)

    def __repr__(self) -> str:
        spelled = (getattr(arg, "__name__", None) or spell(arg) for arg in self.args)
        keywords = self.values | ({"call": self.call} if self.call else {})
        arguments = [spell(self.target), *spelled, *_keywords(keywords)]
        return f"sabotage.{self.kind}({', '.join(arguments)})"


class Returns(Diversion):
    kind = "returns"

    def replacement(self, original: AnyCallable) -> AnyCallable:
        value = self.args[0] if self.args else None
        _refuse_if_unequal_to_itself(value)

        async def answer(*args: object, **kwargs: object) -> object:
            return value

        async def items(*args: object, **kwargs: object) -> Any:
            for item in value or ():
                yield item

        if inspect.isasyncgenfunction(original):
            return items
        if inspect.iscoroutinefunction(original):
            return answer
        return lambda *args, **kwargs: value


def unequal_to_itself(value: object) -> bool:
    try:
        return (value == value) is False
    except Exception:
        return False


def _refuse_if_unequal_to_itself(value: Any) -> None:
    if unequal_to_itself(value):
        raise CannotSabotage(f"{value!r} is unequal to itself, so it fails any comparison")
    if type(value) in (list, tuple, dict):
        for part in value.values() if isinstance(value, dict) else value:
            _refuse_if_unequal_to_itself(part)


class DoesNothing(Returns):
    kind = "does_nothing"


class Raises(Diversion):
    kind = "raises"

    def replacement(self, original: AnyCallable) -> AnyCallable:
        def fail(*args: object, **kwargs: object) -> None:
            raise self.args[0]

        return fail


class Argument(Diversion):
    kind = "argument"

    def replacement(self, original: AnyCallable) -> AnyCallable:
        try:
            signature = inspect.signature(original)
        except ValueError:
            raise CannotSabotage(f"the parameters of {self.target} have no known names") from None
        parameters = signature.parameters
        rest = next((name for name, p in parameters.items() if p.kind is p.VAR_KEYWORD), "")
        for name, value in self.values.items():
            if name not in parameters and not rest:
                known = ", ".join(parameters) or "none"
                raise CannotSabotage(f"{self.target} has no parameter {name} (it has {known})")
            _refuse_if_unequal_to_itself(value)

        def with_other_arguments(*args: object, **kwargs: object) -> object:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            for name, value in self.values.items():
                (bound.arguments if name in parameters else bound.arguments[rest])[name] = value
            return original(*bound.args, **bound.kwargs)

        return with_other_arguments


class Rewrite(Diversion):
    """Compiles the function anew, with one piece of its source replaced."""

    kind = "rewrite"

    def refined(self, target: Target) -> Target:
        target.callable = inspect.unwrap(target.callable)
        if not isinstance(target.callable, FunctionType):
            raise CannotSabotage(f"{self.target} is not a Python function, so it has no source")
        return target

    def replacement(self, original: AnyCallable) -> AnyCallable:
        assert isinstance(original, FunctionType)
        old, new = self.args
        code = original.__code__
        file = original.__globals__.get("__file__") or code.co_filename
        try:
            lines = decode_source(read_bytes(file)).split("\n")
        except OSError as error:
            raise CannotSabotage(f"the source of {self.target} cannot be read: {error}") from None
        start = code.co_firstlineno - 1
        end = start + len(inspect.getblock([f"{line}\n" for line in lines[start:]]))
        text = "\n".join(lines[start:end])
        if text.count(old) != 1:
            raise CannotSabotage(
                f"{old!r} must occur once in {self.target}, not {text.count(old)} times:\n{text}"
            )
        # The whole module is compiled, so that closures and private names stay what they were.
        edited = "\n".join([*lines[:start], text.replace(old, new), *lines[end:]])
        try:
            with warnings.catch_warnings(action="ignore"):
                module = compile(edited, code.co_filename, "exec", dont_inherit=True)
            place = (code.co_qualname, code.co_firstlineno)
            (found,) = (
                c for c in nested_code(module) if (c.co_qualname, c.co_firstlineno) == place
            )
            rewritten = with_code(original, found)
        except (SyntaxError, ValueError, KeyError) as error:
            raise CannotSabotage(f"{self.target} does not compile with {new!r}: {error}") from None
        if _behaviour(found) == _behaviour(code):
            raise CannotSabotage(
                f"{old!r} is not in the code that {self.target} runs; for a default, use argument()"
            )
        return rewritten


def _behaviour(code: CodeType) -> object:
    return code.co_code, code.co_names, repr(code.co_consts)
