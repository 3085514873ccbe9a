"""The text that tells of a leak."""

import json
import re
import signal
import textwrap
from collections import Counter
from contextlib import suppress

from pytest_procsafe._core.redact import escape
from pytest_procsafe._core.scope import Scope
from pytest_procsafe._core.test_ids import parse_id
from pytest_procsafe._report.leak import SHOWN, Cause, Description, Leak, LeakStatus

DEFAULT_WIDTH = 100
_PROSE_WIDTH = 80
_COMMAND_LINES = 3
_BRIEF_COMMAND = 60


def _fix(leak: Leak) -> str:
    if leak.cause in (Cause.SHARED, Cause.BLOCKED_EXIT):
        return (
            "A module, a class, a wider fixture or an unclosed Procs still held {them}, but never "
            "stopped {them}. Do that in a teardown or with atexit."
        )
    if leak.cause is Cause.ESCAPED:
        return "A pool or server that several tests use started {them}. Stop {them} in the test."
    if leak.scope is Scope.COMMAND:
        return "Have the command stop {them} before it exits."
    if leak.scope is Scope.RUN:
        return (
            "Stop {them} before the run ends; if {they_are} meant to go on, "
            "list {them} in procsafe_may_outlive."
        )
    where, how = ("fixture's teardown", "a Procs") if leak.fixture else ("test", "procs.spawn()")
    return (
        f"Stop {{them}} in the {where}, or start {{them}} with {how}; "
        "if a wider fixture owns {them}, call hand_over()."
    )


def count(processes: list[Description]) -> str:
    return "1 process" if len(processes) == 1 else f"{len(processes):,} processes"


def ending(returncode: int | None) -> str:
    if returncode is None:
        return "ended, but SIGCHLD is ignored or something else took its exit status"
    if returncode >= 0:
        return f"exited with status {returncode}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-returncode).name}"
    return f"was killed by signal {-returncode}"


def owner(leak: Leak) -> str:
    if leak.fixture and leak.test:
        return escape(f"fixture {leak.fixture} of {leak.test}")
    if leak.fixture:
        return escape(f"the {leak.scope}-scoped fixture {leak.fixture}")
    if leak.test and leak.scope is not Scope.FUNCTION:
        return escape(f"the {leak.scope} of {leak.test}")
    return escape(leak.test or f"the {leak.scope}")


def title(leak: Leak) -> str:
    word = "LEFT RUNNING" if leak.status is LeakStatus.CUT_SHORT else "LEAK"
    if leak.scope is Scope.FUNCTION and leak.test:
        return escape(f"{word} in {''.join(parse_id(leak.test)[1:]) or leak.test}")
    return escape(f"{word} in {'fixture ' + leak.fixture if leak.fixture else owner(leak)}")


def headline(leak: Leak) -> str:
    if leak.status is LeakStatus.CUT_SHORT:
        return f"{count(leak.processes)} still ran when {owner(leak)} was cut short"
    if leak.cause is Cause.SHARED:
        return f"{count(leak.processes)} that {owner(leak)} started outlived the whole run"
    if leak.cause is Cause.BLOCKED_EXIT:
        return f"{count(leak.processes)} that {owner(leak)} started kept Python from exiting"
    if leak.cause is Cause.ESCAPED:
        return f"{count(leak.processes)} born during {owner(leak)} outlived the whole run"
    return f"{count(leak.processes)} outlived {owner(leak)} by more than {leak.grace:g} s"


def in_brief(leak: Leak) -> str:
    return f"{owner(leak)}: {count(leak.processes)}, {shorten(leak.processes[0].command)}"


def shorten(command: str) -> str:
    """The directories go first: they would leave no room for what tells two programs apart."""
    if len(command) > _BRIEF_COMMAND:
        command = re.sub(r"(?<!\S)/\S*/(?=\S)", "", command)
    return command if len(command) <= _BRIEF_COMMAND else f"{command[: _BRIEF_COMMAND - 4]} ..."


def setting_to_paste(leaks: list[Leak], listed: frozenset[str], file: str | None) -> str:
    """For the configuration in `file`, which has `listed` so far. Empty if none is to be added."""
    names = {
        leak.fixture or parse_id(leak.test or "").without_group
        for leak in leaks
        if leak.status is LeakStatus.WARN
    } - {""}
    if not names:
        return ""
    entries = sorted(names | listed)
    if file and file.endswith(".toml"):
        quoted = "".join(f"    {json.dumps(each, ensure_ascii=False)},\n" for each in entries)
        setting = f"procsafe_known_leaks = [\n{quoted}]"
    else:
        setting = "\n    ".join(["procsafe_known_leaks =", *entries])
    where = file or "pytest.ini, under [pytest]"
    return escape(f"To fail only on new leaks, put this in {where}:\n\n{setting}", keep="\n")


def render(leak: Leak, terminal_width: int | None = None) -> str:
    width = terminal_width or DEFAULT_WIDTH
    processes = leak.processes
    one = len(processes) == 1
    they, them, they_are = ("It", "it", "it is") if one else ("They", "them", "they are")
    if leak.stopped:
        advice = f"{they} {'has' if one else 'have'} been stopped."
    else:
        advice = f"{they} will be stopped when the run ends."
    if leak.status is not LeakStatus.CUT_SHORT:
        advice += " " + _fix(leak).format(them=them, they_are=they_are)
    first = headline(leak)  # whole in files, where it is read as the summary
    if terminal_width:
        first = textwrap.fill(first, width, break_long_words=False, break_on_hyphens=False)
    paragraphs = [first, listing(processes, width)]
    if guessed := [str(process.pid) for process in processes[:SHOWN] if process.guessed]:
        paragraphs.append(
            _prose(
                f"Nothing proves whose orphan {', '.join(guessed)} is, so it is put down to the "
                "widest owner that had a live process when it was born.",
                width,
            )
        )
    return "\n\n".join([*paragraphs, _prose(advice, width)])


def suspects(groups: list[tuple[str, list[Description]]]) -> str:
    """`groups` has who forgot them, and the processes. Empty if there are none."""
    lines = [
        f"  {each.pid}  {shorten(each.command)}  ({_whereabouts(each)}left by {who})"
        for who, processes in groups
        for each in processes
    ]
    more = [f"  and {len(lines) - SHOWN:,} more"] if len(lines) > SHOWN else []
    return (
        "\n".join(["Still running when this test failed:", *lines[:SHOWN], *more]) if lines else ""
    )


def _whereabouts(process: Description) -> str:
    if process.ports:
        return f"{_listening(process)}, "
    return f"working in {process.directory}, " if process.directory else ""


def _listening(process: Description) -> str:
    return "listening on " + " ".join(f":{port}" for port in process.ports[:8])


def unstoppable(processes: list[Description], width: int = DEFAULT_WIDTH) -> str:
    cause = "not ours to signal, or stuck in the kernel"
    return f"{count(processes)} could not be stopped: {cause}\n\n{listing(processes, width)}"


def listing(processes: list[Description], width: int = DEFAULT_WIDTH) -> str:
    """The trees, and the lines that started them."""
    shown, rest = processes[:SHOWN], processes[SHOWN:]
    heads = [f"  {_branch(shown, index)}{each.pid}  " for index, each in enumerate(shown)]
    column = max(len(head + each.command) for head, each in zip(heads, shown, strict=True)) + 4
    side_by_side = column + max(len(_details(each)) for each in shown) <= width
    lines = []
    for head, process in zip(heads, shown, strict=True):
        if side_by_side:
            lines.append((head + process.command).ljust(column) + _details(process))
        else:
            indent = " " * len(head)
            lines += _wrap(process.command, width, head, indent)
            lines += _wrap(f"({_details(process)})", width, indent, indent)
    if rest:
        lines.append(f"  and {len(rest):,} more:")
        commonest = Counter(process.command for process in rest).most_common()
        for command, times in commonest[:3]:
            lines += _wrap(command, width, f"    {times:,} of  ", " " * 8)
        if others := sum(times for _, times in commonest[3:]):
            lines.append(f"    {others:,} others")
    sites = {
        f"  {'through' if index else 'started at':>10} {place}": source
        for each in shown
        for index, (place, source) in enumerate(each.lines)
    }
    if sites:
        lines.append("")
    for head, source in sites.items():
        line = head + (f":  {source}" if source else "")
        if len(line) > width and source:
            lines += [f"{head}:", *_wrap(source, width, " " * 4, " " * 6)]
        else:
            lines.append(line)
    return "\n".join(lines)


def _branch(processes: list[Description], index: int) -> str:
    def continues(depth: int) -> bool:
        later = (each.depth for each in processes[index + 1 :] if each.depth <= depth)
        return next(later, -1) == depth

    depth = processes[index].depth
    trunks = "".join("│  " if continues(level) else "   " for level in range(1, depth))
    return trunks + ("├─ " if continues(depth) else "└─ ") if depth else ""


def _details(process: Description) -> str:
    details = ["orphan"] if process.orphan else []
    details += ["a fork of the test process"] if process.fork else []
    details.append(process.state)
    if process.age is not None:
        details.append(f"{process.age:.1f} s old")
    if process.ports:
        details.append(_listening(process))
    return ", ".join(details)


def _wrap(text: str, width: int, first: str, others: str) -> list[str]:
    return textwrap.wrap(
        text,
        max(width, len(first) + 20),
        initial_indent=first,
        subsequent_indent=others,
        break_on_hyphens=False,
        max_lines=_COMMAND_LINES,
        placeholder=" ...",
    ) or [first]


def _prose(text: str, width: int) -> str:
    return textwrap.fill(text, min(width, _PROSE_WIDTH), break_on_hyphens=False)
