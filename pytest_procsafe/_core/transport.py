"""Packs our typed data for another process.

As text, since xdist and the plugins that fork or log reports can send only plain values.
"""

from _pickle import dumps, loads  # `pickle` itself takes four times as long to import
from collections.abc import Iterable
from contextlib import suppress
from typing import Any


def pack(data: object) -> str:
    return dumps(data).hex()


def unpack(text: str) -> Any:
    return loads(bytes.fromhex(text))


def pack_lines(messages: Iterable[object]) -> bytes:
    """For a file that many append to. A newline comes first too: a writer may die in mid-line."""
    return "".join(f"\n{pack(each)}\n" for each in messages).encode()


def unpack_lines(lines: bytes) -> list[Any]:
    messages = []
    for line in filter(None, lines.splitlines()):
        with suppress(Exception):  # it is cut off, is other text, or is from another version
            messages.append(unpack(line.decode()))
    return messages
