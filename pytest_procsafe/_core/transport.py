"""Packs our typed data for another process.

As text, since xdist and the plugins that fork or log reports can send only plain values.
"""

from _pickle import dumps, loads  # `pickle` itself takes four times as long to import
from typing import Any


def pack(data: object) -> str:
    return dumps(data).hex()


def unpack(text: str) -> Any:
    return loads(bytes.fromhex(text))
