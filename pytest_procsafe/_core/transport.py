"""Packs our typed data for another process.

As text, since xdist and the plugins that fork or log reports can send only plain values.
"""

import pickle
from typing import Any


def pack(data: object) -> str:
    return pickle.dumps(data).hex()


def unpack(text: str) -> Any:
    return pickle.loads(bytes.fromhex(text))
