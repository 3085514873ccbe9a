"""The option that asks for containment, as pytest and `procsafe run` both take it."""

import argparse
from typing import Any


def spellings(option: str) -> list[str]:
    """With an optional value instead, the bare option would take the next argument for that."""
    return [option, f"{option}=host", f"{option}=network"]


class StoreKind(argparse.Action):
    """For an option with those spellings, and `nargs=0`."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        setattr(namespace, self.dest, str(option_string).partition("=")[2] or "host")
