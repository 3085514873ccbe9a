"""Turns processes into plain, redacted data that can be shown, stored and sent between runs."""

import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress

from pytest_procsafe._core import redact
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._report.leak import SHOWN, Description
from pytest_procsafe._system import linux, listeners, table
from pytest_procsafe._system.process import Process
from pytest_procsafe._tracking.owners import Claim, Member, Site

_LONGEST_COMMAND = 2000


def members(found: Sequence[Member], root: str = "") -> list[Description]:
    claims = {member.process.pid: member.claim for member in found if member.is_root}
    return processes([member.process for member in found if member.process.alive], claims, root)


def processes(
    found: Sequence[Process], claims: Mapping[int, Claim], root: str = ""
) -> list[Description]:
    """`found` has parents first. Paths are given from `root`."""
    described: list[Description] = []
    depths: dict[int, int] = {}
    parents = {process.parent for process in found}
    handed_down: dict[int, Set[str]] = {}  # a parent's secrets may be its child's plain arguments
    ours = sys.orig_argv, table.argv(os.getpid())  # they differ after setproctitle, as under xdist
    for process in found:
        claim = claims.get(process.pid)
        secrets = (
            claim.spawn.secrets if claim and claim.spawn else handed_down.get(process.parent, set())
        )
        argv, environ = table.argv(process.pid), table.environ(process.pid)
        sites = claim.spawn.sites if claim and claim.spawn else ()
        shown = len(described) < SHOWN
        if shown or process.pid in parents:
            handed_down[process.pid] = secrets = secrets | redact.secrets_of(argv, environ)
        command = redact.command_line(argv or [process.name], environ, secrets)
        depths[process.pid] = depths.get(process.parent, -1) + 1
        described.append(
            Description(
                pid=process.pid,
                start=process.start,
                depth=depths[process.pid],
                command=command[:_LONGEST_COMMAND],
                state=process.state,
                age=table.age(process) if process.start else None,
                ports=_ports(process) if shown else [],
                directory=_directory(process) if shown else None,
                fork=argv in ours,
                orphan=bool(claim and claim.orphan),
                guessed=bool(claim and claim.guessed),
                started_at=_place(sites[0], root) if sites else None,
                lines=[(_place(each, root), _source(each, secrets)) for each in sites if shown],
            )
        )
    return described


def _ports(process: Process) -> list[int]:
    with suppress(PermissionError):
        return sorted({each.port for each in listeners.of(process.pid)})
    return []


def _directory(process: Process) -> str | None:
    directory = table.working_directory(process.pid)
    return directory and redact.printable(directory)


def _place(site: Site, root: str) -> str:
    file, line = site
    return redact.escape(f"{file.removeprefix(root + os.sep) if root else file}:{line}")


def _source(site: Site, secrets: Iterable[str]) -> str | None:
    file, line = site
    with suppress(OSError, IndexError):
        text = linux.read_bytes(file).splitlines()[line - 1].decode("utf-8-sig", "replace")
        return redact.escape(redact.redact(text.strip(), secrets))
    return None
