"""Every option and setting: declared, read and checked once."""

import argparse
import os
import re
from typing import Any, NamedTuple, NoReturn

import pytest

from pytest_procsafe._core import contain_option

_LEAKS = ("fail", "warn", "strict")
# A line that is quoted, is a list or part of one, or has a comment.
_NOT_ONE_ENTRY = r"""^["']|^\[(\s*["'].*|[^\]]*\]?)$|^\]$|,$|\s#\s|^[^\[]*(,\s|\*,)"""


class Settings(NamedTuple):
    could_not_grade_exit: int
    artifacts: str
    # The guard
    backend: str
    warn: bool
    strict: bool
    grace: float
    stop_at_once: bool
    known_leaks: frozenset[str]
    may_outlive: tuple[str, ...]
    timeout: float | None
    exit_timeout: float
    # Containment
    contain: str | None  # "host" or "network"
    contain_share: list[str]
    litter_fails: bool
    # Controls
    controls: bool
    gate: str | None
    partial: bool
    gate_requires_each: bool  # assertion, rather than one in each test
    assertions: list[str]
    suggest: bool
    prove: bool
    control_timeout: float
    gate_paths: list[str]
    suggest_targets: list[str]
    sandbox: bool

    @property
    def runs_controls(self) -> bool:
        return self.controls or self.gate is not None

    @property
    def are_for_the_guard(self) -> bool:
        """Whether any is set that does nothing while the guard is off."""
        listed = self.known_leaks or self.may_outlive
        return bool(
            self.backend != "auto" or self.warn or self.strict or self.stop_at_once or listed
        )


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("procsafe", "procsafe (`-p procsafe` finds the processes that leak)")
    option, setting = group.addoption, parser.addini
    option(
        "--procsafe-report", metavar="FILE", help="Write the verdicts and leaks to FILE, as JSON."
    )
    option(
        "--procsafe-leaks",
        choices=_LEAKS,
        help="Switch the guard on, and override procsafe_leaks.",
    )
    option(
        "--procsafe-timeout",
        type=float,
        metavar="SECONDS",
        help="Switch the guard on, end the whole run after so long, and explain why it hung.",
    )
    option(
        *contain_option.spellings("--procsafe-contain"),
        action=contain_option.StoreKind,
        nargs=0,
        help="Switch the guard on, and give each pytest process its own processes and temporary "
        "directories. With `network`, also its own loopback, and no other network.",
    )
    option(
        "--procsafe-partial",
        action="store_true",
        help="With --procsafe-gate: this is one job of several, which `procsafe merge` will judge.",
    )
    option("--procsafe-controls", action="store_true", help="Run every positive control.")
    option(
        "--procsafe-gate",
        metavar="REF",
        help="Require each assertion that is new since the merge base with REF to be shown "
        "failing by a control. `all` in place of REF: every assertion.",
    )
    option(
        "--procsafe-prove",
        action="store_true",
        help="With --procsafe-gate: find a proof for each new assertion, so it needs no marker.",
    )
    option(
        "--procsafe-suggest",
        action="store_true",
        help="With --procsafe-gate: search for a control for each assertion that has none.",
    )
    setting(
        "procsafe_could_not_grade_exit",
        "The exit code when something could not be graded and nothing failed (default: 2).",
        type="int",
        default=2,
    )
    setting(
        "procsafe_artifacts",
        "Where evidence is kept, relative to the rootdir (default: .procsafe/artifacts).",
        default=".procsafe/artifacts",
    )
    setting(
        "procsafe_leaks",
        "fail (default) or warn on a leak; strict also fails on a process that is still held.",
        default="fail",
    )
    setting(
        "procsafe_grace",
        "Seconds that a process may outlast its owner (default: 0.5).",
        type="float",
        default=0.5,
    )
    setting(
        "procsafe_stop",
        "When a leak is stopped: at the end of the run (default) or of the test.",
        default="run",
    )
    setting(
        "procsafe_backend",
        "How orphans are found: auto (default), keeper or portable.",
        default="auto",
    )
    setting(
        "procsafe_exit_timeout",
        "Seconds that Python may take to exit once pytest has finished (default: 30).",
        type="float",
        default=30.0,
    )
    setting(
        "procsafe_known_leaks",
        "Test ids and fixture names whose leaks are listed, but fail nothing.",
        type="linelist",
    )
    setting(
        "procsafe_may_outlive",
        "Globs for the command lines of processes that are meant to outlive the run.",
        type="linelist",
    )
    setting("procsafe_contain", "off (default), host or network: as the option.", default="off")
    setting(
        "procsafe_contain_share",
        "Paths in the temporary directories that stay the host's in a contained run.",
        type="linelist",
    )
    setting(
        "procsafe_litter",
        "warn (default) or fail on what a contained run leaves in its temporary directories.",
        default="warn",
    )
    setting(
        "procsafe_gate_requires",
        "What the gate wants shown failing: each new assertion (default), or one in each test.",
        default="assertion",
    )
    setting("procsafe_assertions", "More functions whose calls count as assertions.", "args")
    setting(
        "procsafe_control_timeout",
        "Seconds after which one run of a control's test counts as hung (default: 60).",
        type="float",
        default=60.0,
    )
    setting(
        "procsafe_sandbox",
        "on (default), or off if the machine is disposable: trials then run unconfined.",
        default="on",
    )
    setting("procsafe_gate_paths", "The directories that the gate covers (default: all).", "args")
    setting(
        "procsafe_suggest_targets",
        "The functions that --procsafe-suggest may break in tests which spawn, signal, connect "
        "or write, as dotted names or globs.",
        type="args",
    )


def read(config: pytest.Config, options: argparse.Namespace) -> Settings:
    leaks = options.procsafe_leaks or _choice(config, "procsafe_leaks", *_LEAKS)
    contain = _choice(config, "procsafe_contain", "off", "host", "network")
    settings = Settings(
        could_not_grade_exit=_value(config, "procsafe_could_not_grade_exit"),
        artifacts=_directory(config, "procsafe_artifacts"),
        backend=_choice(config, "procsafe_backend", "auto", "keeper", "portable"),
        warn=leaks == "warn",
        strict=leaks == "strict",
        grace=_seconds(config, "procsafe_grace"),
        stop_at_once=_choice(config, "procsafe_stop", "run", "test") == "test",
        known_leaks=frozenset(_lines(config, "procsafe_known_leaks")),
        may_outlive=tuple(_lines(config, "procsafe_may_outlive")),
        timeout=options.procsafe_timeout,
        exit_timeout=_seconds(config, "procsafe_exit_timeout"),
        contain=options.procsafe_contain or (None if contain == "off" else contain),
        contain_share=[
            os.path.join(config.rootpath, os.path.expanduser(path))
            for path in _lines(config, "procsafe_contain_share")
        ],
        litter_fails=_choice(config, "procsafe_litter", "warn", "fail") == "fail",
        controls=options.procsafe_controls,
        gate=options.procsafe_gate,
        partial=options.procsafe_partial,
        gate_requires_each=_choice(config, "procsafe_gate_requires", "assertion", "test") != "test",
        assertions=_strings(config, "procsafe_assertions"),
        suggest=options.procsafe_suggest,
        prove=options.procsafe_prove,
        control_timeout=_seconds(config, "procsafe_control_timeout"),
        gate_paths=_strings(config, "procsafe_gate_paths"),
        sandbox=_choice(config, "procsafe_sandbox", "on", "off") == "on",
        suggest_targets=_strings(config, "procsafe_suggest_targets"),
    )
    if not 2 <= settings.could_not_grade_exit <= 255:
        refuse("procsafe_could_not_grade_exit", "from 2 to 255", settings.could_not_grade_exit)
    for key, limit in {
        "procsafe_control_timeout": settings.control_timeout,
        "procsafe_exit_timeout": settings.exit_timeout,
        "--procsafe-timeout": settings.timeout,
    }.items():
        if limit is not None and not limit > 0:
            refuse(key, "more than 0 seconds", limit)
    if settings.contain and os.name != "posix":
        raise pytest.UsageError("containment needs Linux: give `-o procsafe_contain=off`")
    for kind in {"host", "network"}.intersection(options.file_or_dir):
        if options.procsafe_contain and not os.path.exists(kind):
            raise pytest.UsageError(f"write --procsafe-contain={kind}, without a space")
    if settings.partial and (settings.gate is None or not options.procsafe_report):
        raise pytest.UsageError("--procsafe-partial needs --procsafe-gate and --procsafe-report")
    if (settings.suggest or settings.prove) and settings.gate is None:
        option = "--procsafe-suggest" if settings.suggest else "--procsafe-prove"
        raise pytest.UsageError(f"{option} needs --procsafe-gate=REF, or =all")
    return settings


def refuse(key: str, expected: str, found: object) -> NoReturn:
    raise pytest.UsageError(f"{key} must be {expected}, not {found!r}")


def _value(config: pytest.Config, key: str) -> Any:
    try:
        return config.getini(key)
    except (TypeError, ValueError, pytest.UsageError) as error:
        raise pytest.UsageError(f"{key}: {error}") from None


def _choice(config: pytest.Config, key: str, *choices: str) -> str:
    value: str = _value(config, key)
    if value not in choices:
        refuse(key, " or ".join(choices), value)
    return value


def _seconds(config: pytest.Config, key: str) -> float:
    value: float = _value(config, key)
    if not 0 <= value < float("inf"):
        refuse(key, "a number of seconds, 0 or more", value)
    return value


def _strings(config: pytest.Config, key: str) -> list[str]:
    value: list[str] = _value(config, key)
    if not all(isinstance(entry, str) for entry in value):
        refuse(key, "a list of strings", value)
    return value


def _lines(config: pytest.Config, key: str) -> list[str]:
    entries = _strings(config, key)
    for entry in entries:
        if re.search(_NOT_ONE_ENTRY, entry):
            refuse(key, "one entry a line, without quotes, commas, brackets or comments", entry)
    return entries


def _directory(config: pytest.Config, key: str) -> str:
    value = _value(config, key)
    if not isinstance(value, str) or not value or "\0" in value:
        refuse(key, "the path of a directory", value)
    return os.path.realpath(os.path.join(config.rootpath, os.path.expanduser(value)))
