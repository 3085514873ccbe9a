"""Checks a call's arguments before anything is started. No error quotes what may be secret."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import NoReturn
from urllib.parse import urlsplit

from pytest_procsafe._core.unpatched import os, signal

__tracebackhide__ = True

Path = str | PathLike[str]
Argv = Sequence[str | bytes | PathLike[str] | PathLike[bytes]]
Regex = str | re.Pattern[str]

NO_AWAITING = "must be a plain function: nothing would run a coroutine, and it would count as true"


def port_of(url: str) -> int:
    parts = urlsplit(url)
    return parts.port or (443 if parts.scheme == "https" else 80)


class Arguments:
    """Of one call. Each method gives the value as we use it, or raises an error naming the call."""

    def __init__(self, call: str) -> None:
        self.call = call

    def refuse(self, name: str, cause: str, kind: type[Exception] = ValueError) -> NoReturn:
        raise kind(f"{self.call}(): {name} {cause}") from None

    def wrong_type(self, name: str, value: object, wanted: str) -> NoReturn:
        self.refuse(name, f"must be {wanted}, not {type(value).__name__}", TypeError)

    def text(self, name: str, value: object, wanted: str = "a string or a path") -> str:
        """For the kernel, which ends a string at its first NUL."""
        if not isinstance(value, str | bytes | PathLike):
            self.wrong_type(name, value, wanted)
        if "\0" in (text := os.fsdecode(value)):
            self.refuse(name, "holds a NUL character")
        return text

    def argv(self, value: object) -> list[str]:
        if isinstance(value, str | bytes | PathLike):
            advice = 'no shell reads it. For a shell, write ["sh", "-c", "..."]'
            self.refuse("argv", f"must be a list, not one string: {advice}", TypeError)
        if not isinstance(value, Iterable):
            self.wrong_type("argv", value, "a list")
        argv = [self.text(f"argv[{index}]", each) for index, each in enumerate(value)]
        if not argv:
            self.refuse("argv", "is empty")
        return argv

    def environment(self, value: object) -> dict[str, str]:
        if not isinstance(value, Mapping):
            self.wrong_type("env", value, "a mapping")
        variables = {}
        for key, each in value.items():
            name = self.text("each name in env", key, "a string")
            if not name or "=" in name:
                self.refuse("env", "has a name that is empty, or holds '='")
            variables[name] = self.text(f"env[{name!r}]", each)
        return variables

    def account(self, name: str, value: object) -> str | int | None:
        if value is None or isinstance(value, str):
            return value
        return self.integer(name, value, range(2**32 - 1), "a name or a number")

    def integer(self, name: str, value: object, allowed: range, wanted: str) -> int:
        if not isinstance(value, int) or isinstance(value, bool):
            self.wrong_type(name, value, wanted)
        if int(value) not in allowed:
            self.refuse(name, f"must be {wanted}, not {value}")
        return int(value)

    def signal(self, name: str, value: object) -> int:
        return self.integer(name, value, range(1, signal.NSIG), "a signal, such as signal.SIGTERM")

    def seconds(self, name: str, value: object) -> float:
        """None is no limit."""
        if value is None:
            return float("inf")
        if not isinstance(value, int | float) or isinstance(value, bool):
            self.wrong_type(name, value, "a number of seconds")
        if not value >= 0:
            self.refuse(name, f"must be 0 seconds or more, not {value}")
        return value

    def flag(self, name: str, value: object) -> bool:
        if not isinstance(value, bool):
            self.wrong_type(name, value, "True or False")
        return value

    def name(self, value: object) -> str | None:
        if value is not None and not isinstance(value, str):
            self.wrong_type("name", value, "a string")
        if value is not None and not value.strip():
            self.refuse("name", "is empty")
        return value

    def data(self, name: str, value: object) -> bytes:
        if not isinstance(value, str | bytes | bytearray):
            self.wrong_type(name, value, "a string or bytes")
        return value.encode(errors="surrogateescape") if isinstance(value, str) else bytes(value)

    def regex(self, name: str, value: object) -> re.Pattern[str]:
        if isinstance(value, re.Pattern) and isinstance(value.pattern, str):
            return value
        if not isinstance(value, str):
            self.wrong_type(name, getattr(value, "pattern", value), "a regular expression of text")
        try:
            return re.compile(value, re.MULTILINE)
        except re.error as error:
            self.refuse(name, f"is no regular expression ({error}); re.escape() makes text one")

    def url(self, name: str, value: object) -> str:
        if not isinstance(value, str):
            self.wrong_type(name, value, "a string")
        try:
            parts = urlsplit(value.replace("{port}", "1"))
            is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_whole = False
        if not is_whole or re.search(r"[^!-~]", value):
            self.refuse(name, "must be a URL such as http://127.0.0.1:{port}/health")
        if parts.username is not None:
            self.refuse(name, "cannot hold a user or a password: log in from a `ready` function")
        return value

    def function(self, name: str, value: object) -> Callable[[], object]:
        if not callable(value):
            self.wrong_type(name, value, "a function")
        if inspect.iscoroutinefunction(value):
            self.refuse(name, NO_AWAITING, TypeError)
        try:
            inspect.signature(value).bind()
        except TypeError:  # which would otherwise be taken for "not yet", until the timeout
            self.refuse(name, "must be a function that needs no arguments", TypeError)
        except ValueError:  # a builtin without a signature
            pass
        return value
