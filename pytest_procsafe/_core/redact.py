"""Makes other programs' text safe to write: no secrets, no control characters."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

HIDDEN = "***"

# Patterns are compiled on first use, which a clean run never gets to.
_SECRET_WORD = (
    r"(?:secret|token|passw(?:or)?d|passphrase|credential|(?:api|access|private)[-_]?key"
    r"|authorization|cookie|(?:require|db|store|key)pass|masterauth"
    r"|(?<![a-z])(?:pass|key|auth|pw)(?![a-z])|[a-z][-_]pwd)"
)
# Bounded repeats keep the search linear in the length of hostile text.
_NAME_END = rf"{_SECRET_WORD}[\w.-]{{0,64}}"
_VALUE = r"""(?:"(?P<double>[^"\n]*)"|'(?P<single>[^'\n]*)'|(?P<bare>[^\s"']+))"""
_SECRET_IN_TEXT = [
    r"""://[^\s/:@"']{0,256}:(?P<bare>[^\s/"']{1,4096})@""",
    r"""://[^\s/:@"']{1,256}:(?!\d{1,5}[/?#])(?P<bare>[^\s@"']{1,256})@""",
    r""":(?P<bare>[^\s:"']{1,256})@(?:tcp|unix)\(""",  # Go's data source names
    r"""://(?P<bare>[^\s/:@"']{1,4096})@""",
    r"""\b(?:bearer|authorization: {0,3}\w{1,16}) {1,3}(?P<bare>[^\s"']+)""",
    rf"""{_NAME_END}(?:=(?!=)|["']?: {{1,3}}|["']:| = ){_VALUE}""",
    # `--token VALUE`, on a shell's line or in a Python list
    rf"""(?<![\w-])--?[\w.-]{{0,64}}?{_NAME_END}(?:["'],\s{{0,64}}| {{1,8}})(?!-){_VALUE}""",
    r"""(?<![\w-])(?:-u|--user)[ =]["']?[^\s:"']{1,256}:(?P<bare>[^\s"']+)""",
]
_OPTION = r"--?[\w.-]+"
_ASSIGNMENT = r"(?s)([\w.-]+)=(.*)"
# Hiding a value such as "1" wherever it occurs would hide no secret and spoil the text.
_SHORTEST_GUESSED_SECRET = 5
_NOT_SECRET_VARIABLES = {"SSH_AUTH_SOCK", "TOKENIZERS_PARALLELISM"}

# Both are added to by `processes.secrets`.
kept_secrets: set[str] = set()
filters: list[Callable[[str], str]] = []


@lru_cache(maxsize=4096)
def _looks_secret(name: str) -> bool:
    return re.search(_SECRET_WORD, name, re.IGNORECASE) is not None


def secrets_of(argv: Sequence[str] = (), environ: Mapping[str, str] | None = None) -> set[str]:
    """The values that look secret in a process's arguments and environment, and in ours."""
    variables = [*os.environ.items(), *(environ or {}).items()]
    values = {
        value
        for name, value in variables
        if _looks_secret(name) and name not in _NOT_SECRET_VARIABLES
    }
    values.update(_secret_arguments(argv).values())
    return {value for value in values if len(value) >= _SHORTEST_GUESSED_SECRET}


def _secret_arguments(argv: Sequence[str]) -> dict[int, str]:
    """By position, since a whole argument may hold spaces or quotes that end a value in text."""
    found = {}
    for index, argument in enumerate(argv):
        assignment = re.fullmatch(_ASSIGNMENT, argument)
        before = argv[index - 1] if index else ""
        if re.fullmatch(_OPTION, before) and _looks_secret(before) and argument[:2] != "--":
            found[index] = argument
        elif assignment and _looks_secret(assignment[1]):
            found[index] = assignment[2]
    return found


def _hide_value(match: re.Match[str]) -> str:
    start, end = match.span(match.lastgroup or 0)
    return match.string[match.start() : start] + HIDDEN + match.string[end : match.end()]


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """`text` without kept secrets, the given ones, and whatever looks like one."""
    for apply_filter in filters:
        text = apply_filter(text)
    for secret in sorted({*kept_secrets, *secrets}, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    for pattern in _SECRET_IN_TEXT:
        text = re.sub(pattern, _hide_value, text, flags=re.IGNORECASE)
    return text


def command_line(argv: Sequence[str], environ: Mapping[str, str] | None = None) -> str:
    """A command as one line that is safe to show."""
    shown = list(argv)
    for index, secret in _secret_arguments(argv).items():
        shown[index] = shown[index].removesuffix(secret) + HIDDEN
    return escape(redact(" ".join(shown), secrets_of(argv, environ)))


def escape(text: str, keep: str = "") -> str:
    """Spell out control characters and undecodable bytes, other than those in `keep`."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in keep else _spell(char) for char in text)


def _spell(char: str) -> str:
    if "\udc80" <= char <= "\udcff":  # how Python carries a byte that is not UTF-8
        return f"\\x{ord(char) - 0xDC00:02x}"
    return ascii(char)[1:-1]
