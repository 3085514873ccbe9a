"""The one parser of pytest's test ids."""

import re
from typing import NamedTuple

# A path may hold brackets and `@`, and a parameter may hold anything at all.
_AFTER_THE_FILE = r"(?s)([^\[@]*)(\[.*\])?(.*)"


class ParsedId(NamedTuple):
    """The parts of `tests/test_a.py::TestA::test_x[1-2]@db`, each empty if it is not there."""

    file: str  # tests/test_a.py
    name: str  # TestA::test_x
    case: str  # [1-2]
    group: str  # @db, which `--dist loadgroup` adds

    @property
    def function(self) -> str:
        """The id that covers all of the test's cases."""
        return f"{self.file}::{self.name}" if self.name else self.file

    @property
    def without_group(self) -> str:
        """The same in every way of running the test."""
        return self.function + self.case


def parse_id(test: str) -> ParsedId:
    file, _, rest = test.partition("::")
    parts = re.fullmatch(_AFTER_THE_FILE, rest)
    assert parts  # each of its groups may be empty
    return ParsedId(file, *parts.groups(""))
