"""Text as we may write it anywhere."""

from pytest_procsafe._core.redact import escape, redact, secrets_of


def printable(text: str) -> str:
    """Without secrets or control characters. Also safe for xdist, which a surrogate crashes."""
    return escape(redact(text, secrets_of()), keep="\n")
