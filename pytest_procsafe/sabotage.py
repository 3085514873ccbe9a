"""Ready-made sabotages for `@pytest.mark.positive_control`.

A target is a dotted name, such as `"app.Server.stop"`. With `call=n` only its n-th call is
broken, counted from 1 and from the moment when the sabotage starts.
"""

from __future__ import annotations

import os

from pytest_procsafe._controls.sabotages import edits, kinds
from pytest_procsafe._controls.sabotages.kinds import Sabotage

__all__ = [
    "Sabotage",
    "argument",
    "does_nothing",
    "edit",
    "env",
    "program",
    "raises",
    "returns",
    "rewrite",
]


def returns(target: str, value: object, *, call: int | None = None) -> Sabotage:
    """The target does not run, and gives `value`. A generator yields the items of `value`."""
    return kinds.Returns(target, call, value)


def raises(
    target: str, error: BaseException | type[BaseException], *, call: int | None = None
) -> Sabotage:
    """The target does not run, and raises `error`."""
    if not issubclass(error if isinstance(error, type) else type(error), BaseException):
        raise TypeError(f"raises() takes an exception or its class, not {error!r}")
    return kinds.Raises(target, call, error)


def does_nothing(target: str, *, call: int | None = None) -> Sabotage:
    """The target does not run, and gives None."""
    return kinds.DoesNothing(target, call)


def argument(target: str, /, *, call: int | None = None, **values: object) -> Sabotage:
    """The target runs with these values in place of the ones that it was given."""
    if not values:
        raise TypeError("argument() needs a parameter to change, as in argument(target, retries=0)")
    return kinds.Argument(target, call, **values)


def rewrite(target: str, old: str, new: str) -> Sabotage:
    """The target runs with the one `old` in its source replaced by `new`. No file is changed."""
    return kinds.Rewrite(target, None, old, new)


def env(**values: object) -> Sabotage:
    """Set environment variables, which children inherit. None removes one."""
    return kinds.Env(values)


def edit(path: str | os.PathLike[str], old: str, new: str) -> Sabotage:
    """Every process sees the one `old` in this file replaced by `new`. The real file is untouched.

    A relative path starts at pytest's rootdir.
    """
    if not (isinstance(old, str) and isinstance(new, str)):
        raise TypeError(f"edit() replaces text by text, not {old!r} by {new!r}")
    return edits.Edit(os.fspath(path), old, new)


def program(name: str, returncode: int = 0, stdout: str = "", stderr: str = "") -> Sabotage:
    """The program of this name does not run when the test starts it, and gives this instead."""
    if not isinstance(name, str) or not name.strip(".") or "/" in name:
        raise ValueError(f'program() takes a name without a directory, such as "git", not {name!r}')
    if type(returncode) is not int or not 0 <= returncode <= 255:
        raise ValueError(f"returncode= must be from 0 to 255, not {returncode!r}")
    if not all(isinstance(text, str) and "\0" not in text for text in (stdout, stderr)):
        raise TypeError("stdout= and stderr= take text, without NUL")
    return kinds.Program(name, returncode, stdout, stderr)
