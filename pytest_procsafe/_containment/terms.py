"""What a container is asked to be."""

from typing import NamedTuple

from pytest_procsafe._containment.layout import Layout
from pytest_procsafe._core import transport
from pytest_procsafe._core.unpatched import os

VARIABLE = "PROCSAFE_CONTAINED"


class ContainerTerms(NamedTuple):
    """The processes inside find these in their environment."""

    has_own_network: bool
    layout: Layout
    notes: str = ""  # the keeper's file, in which it is told who made what

    @classmethod
    def inherited(cls) -> "ContainerTerms | None":
        return transport.unpack(os.environ[VARIABLE]) if VARIABLE in os.environ else None
