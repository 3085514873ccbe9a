"""Python's stacks, as `faulthandler` writes them. It can do that while C code holds the GIL."""

import linecache
import re
from typing import NamedTuple

from pytest_procsafe._core import frames
from pytest_procsafe._core.redact import printable

_THREAD = r"(?:Current thread|Thread) 0x([0-9a-f]+)"
_FRAME = r'  File "(.*)", line (\d+) in (.*)'
_MOST_FRAMES = 8


class Frame(NamedTuple):
    file: str
    line: int
    function: str


def parse(dump: str) -> dict[int, list[Frame]]:
    """Each thread's frames, innermost first, by its `ident`."""
    stacks: dict[int, list[Frame]] = {}
    stack: list[Frame] = []
    for line in dump.splitlines():
        if thread := re.match(_THREAD, line):
            stack = stacks[int(thread[1], 16)] = []
        elif frame := re.fullmatch(_FRAME, line):
            file, number, function = (
                each.encode().decode("unicode_escape") for each in frame.groups()
            )
            stack.append(Frame(file, int(number), function))
        elif line == "...":  # it stops at 100 threads, and the main one would have come last
            stack = stacks[0] = []
    return stacks


def render(stack: list[Frame], root: str, with_source: bool) -> str:
    """The project's own frames and the innermost one, outermost first."""
    ours = [each for each in stack if frames.is_the_projects(each.file, _module(each))]
    lines = []
    for file, number, function in reversed([*dict.fromkeys([*stack[:1], *ours])][:_MOST_FRAMES]):
        place = file.removeprefix(f"{root}/").removeprefix(frames.STANDARD_LIBRARY)
        source = linecache.getline(file, number).strip() if with_source else ""
        parts = filter(None, [f"  {place}:{number} in {function}", source])
        lines.append(":  ".join(map(printable, parts)))
    return "\n".join(lines)


def _module(frame: Frame) -> str:
    """Enough to tell pytest's own code where it is not installed, as its script is not."""
    return "pytest" if frame.function == "<module>" and frame.file.endswith("/pytest") else ""
