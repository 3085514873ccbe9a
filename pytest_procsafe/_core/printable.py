"""For imports that have yet to move."""

from pytest_procsafe._core.redact import printable

__all__ = ["printable"]
