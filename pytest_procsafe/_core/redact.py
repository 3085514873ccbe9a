"""Makes other programs' text safe to write: no secrets, no control characters."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from pytest_procsafe._core import secret_options, secret_shapes

HIDDEN = "***"

_OPTION = r"--?[\w.-]+"
_ASSIGNMENT = r"(?s)([\w.-]+)=(.*)"
# Hiding a value such as "1" wherever it occurs would hide no secret and spoil the text.
_SHORTEST_GUESSED_SECRET = 5
_NOT_SECRET_VARIABLES = {"SSH_AUTH_SOCK", "TOKENIZERS_PARALLELISM"}

# Both are added to by `_keeper.secrets`.
kept_secrets: set[str] = set()
filters: list[Callable[[str], str]] = []


@lru_cache(maxsize=4096)
def _looks_secret(name: str) -> bool:
    return re.search(secret_shapes.SECRET_NAME, name, re.IGNORECASE) is not None


def secrets_of(argv: Sequence[str] = (), environ: Mapping[str, str] | None = None) -> set[str]:
    """The values that look secret in a process's arguments and environment, and in ours."""
    # Another thread may remove a variable meanwhile, and a test may have put in a dict of numbers.
    variables = [
        (name, str(each.get(name, ""))) for each in (os.environ, environ or {}) for name in each
    ]
    values = {
        value
        for name, value in variables
        if _looks_secret(name) and name not in _NOT_SECRET_VARIABLES
    }
    for text in (*argv, *(value for _, value in variables)):
        values.update(_passwords_in_urls(text) if "@" in text else ())
    values.update(_secret_arguments(argv).values())
    for script in (argument for argument in argv if " " in argument):  # as after `sh -c`
        values.update(
            script[start:end].strip("\"'") for start, end in secret_options.in_text(script)
        )
    return {value for value in values if len(value) >= _SHORTEST_GUESSED_SECRET}


def _passwords_in_urls(text: str) -> Iterator[str]:
    """To hide a placeholder such as `postgres` or `password` everywhere would spoil any text."""
    from urllib.parse import unquote

    spans = secret_shapes.in_urls(text)
    rest = _hide(text, spans)
    for password in {text[start:end] for start, end in spans}:
        if password not in rest and not re.fullmatch(secret_shapes.SECRET_NAME, password.lower()):
            yield from (password, unquote(password))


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
    for index, offset in secret_options.in_arguments(argv):
        found.setdefault(index, argv[index][offset:])
    return found


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """`text` without kept secrets, the given ones, and whatever looks like one."""
    text = _filtered(text)
    # All are found before any is hidden: the value "password" also gives another one away.
    guessed = [*secret_options.in_text(text), *secret_shapes.in_text(text)]
    return _hide(text, [*_known(text, secrets), *guessed])


def without_known_secrets(text: str) -> str:
    """For our own sentences, in which a guess would take the word after `--auth` for a secret."""
    text = _filtered(text)
    return _hide(text, _known(text, secrets_of()))


def _filtered(text: str) -> str:
    for apply_filter in filters:
        text = apply_filter(text)
    return text


def _known(text: str, secrets: Iterable[str]) -> list[tuple[int, int]]:
    values = filter(None, {*kept_secrets, *secrets})
    spellings = {spelling for value in values for spelling in _spellings(value)}
    return [span for spelling in spellings for span in _occurrences(spelling, text)]


@lru_cache(maxsize=4096)
def _spellings(value: str) -> set[str]:
    """Also as it stands in a pattern that waits for it, and in a message that quotes either."""
    return {spelt for each in (value, re.escape(value)) for spelt in (each, repr(each)[1:-1])}


def _occurrences(value: str, text: str) -> Iterator[tuple[int, int]]:
    end = 0
    while (start := text.find(value, end)) >= 0:
        end = start + len(value)
        yield start, end


def _hide(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Spans may overlap."""
    shown: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not shown:
            shown += [text[position:start], HIDDEN]
        position = max(position, end)
    return "".join([*shown, text[position:]])


def without_kept_secrets(content: bytes) -> bytes:
    """For a user's own file, in which nothing is guessed. A binary one keeps its offsets."""
    is_binary = b"\0" in content
    for secret in map(os.fsencode, sorted(kept_secrets, key=len, reverse=True)):
        content = content.replace(secret, b"*" * len(secret) if is_binary else HIDDEN.encode())
    return content


def command_line(
    argv: Sequence[str], environ: Mapping[str, str] | None = None, secrets: Iterable[str] = ()
) -> str:
    """A command as one line that is safe to show."""
    shown = list(argv)
    for index, secret in _secret_arguments(argv).items():
        shown[index] = shown[index].removesuffix(secret) + HIDDEN
    return escape(redact(" ".join(shown), [*secrets, *secrets_of(argv, environ)]))


def printable(text: str) -> str:
    """Without secrets or control characters. Also safe for xdist, which a surrogate crashes."""
    return escape(redact(text, secrets_of()), keep="\n")


def escape(text: str, keep: str = "") -> str:
    """Spell out control characters and undecodable bytes, other than those in `keep`."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in keep else _spell(char) for char in text)


def _spell(char: str) -> str:
    if "\udc80" <= char <= "\udcff":  # how Python carries a byte that is not UTF-8
        return f"\\x{ord(char) - 0xDC00:02x}"
    return ascii(char)[1:-1]
