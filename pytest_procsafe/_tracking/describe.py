"""Turns processes into plain, redacted data that can be shown, stored and sent between runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, TypedDict

from pytest_procsafe._core import redact
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._system import linux, table
from pytest_procsafe._system.process import Process
from pytest_procsafe._tracking.owners import Claim, Member, Site

SHOWN = 12  # a message lists this many processes, and counts the rest
_LONGEST_COMMAND = 2000


class Described(TypedDict):
    pid: int
    start: int
    depth: int
    command: str
    state: str
    age: float | None
    ports: list[int]
    fork: bool  # of this interpreter, so its command line says little
    orphan: bool
    guessed: bool
    started_at: str | None
    source: str | None


class Leak(TypedDict):
    """All that one owner left."""

    scope: str
    test: str | None
    fixture: str | None
    processes: list[Described]
    # "cut short": the owner was interrupted, and never had its chance to clean up.
    status: Literal["fail", "warn", "known", "cut short"]
    grace: float
    stopped: bool


def command_of(process: Process) -> str:
    argv = table.argv(process.pid) or [process.name]
    return redact.command_line(argv, table.environ(process.pid))[:_LONGEST_COMMAND]


def members(found: Sequence[Member], root: str = "") -> list[Described]:
    claims = {member.process.pid: member.claim for member in found if member.is_root}
    return processes([member.process for member in found if member.process.alive], claims, root)


def processes(
    found: Sequence[Process], claims: Mapping[int, Claim], root: str = ""
) -> list[Described]:
    """`found` has parents first. Paths are given from `root`."""
    described: list[Described] = []
    our_argv = table.argv(os.getpid())
    depths: dict[int, int] = {}
    for process in found:
        claim = claims.get(process.pid)
        site = claim.site if claim else None
        shown = len(described) < SHOWN
        depths[process.pid] = depths.get(process.parent, -1) + 1
        described.append(
            Described(
                pid=process.pid,
                start=process.start,
                depth=depths[process.pid],
                command=command_of(process),
                state=process.state,
                age=table.age(process) if process.start else None,
                ports=_ports(process) if shown else [],
                fork=table.argv(process.pid) == our_argv,
                orphan=bool(claim and claim.orphan),
                guessed=bool(claim and claim.guessed),
                started_at=_place(site, root) if site else None,
                source=_source(site, process) if site and shown else None,
            )
        )
    return described


def _ports(process: Process) -> list[int]:
    with suppress(PermissionError):
        return table.listening_ports(process.pid)
    return []


def _place(site: Site, root: str) -> str:
    file, line = site
    return redact.escape(f"{file.removeprefix(root + os.sep) if root else file}:{line}")


def _source(site: Site, process: Process) -> str | None:
    file, line = site
    with suppress(OSError, IndexError):
        text = linux.read_bytes(file).splitlines()[line - 1].decode("utf-8-sig", "replace")
        secrets = redact.secrets_of(table.argv(process.pid), table.environ(process.pid))
        return redact.escape(redact.redact(text.strip(), secrets))
    return None


def report_rows(leak: Leak) -> list[dict[str, Any]]:
    return [
        {
            "pid": process["pid"],
            "command": process["command"],
            "test": leak["test"],
            "fixture": leak["fixture"],
            "orphan": process["orphan"],
            "started_at": process["started_at"],
            "status": leak["status"],
        }
        for process in leak["processes"]
    ]
