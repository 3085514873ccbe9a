import ctypes
import fcntl
import json
import os
import re
import shlex
import socket
import subprocess
import uuid
from contextlib import contextmanager

import pytest
from litter import (
    NOBODY,
    OwningProcess,
    as_ordinary_user,
    become_ordinary,
    in_child,
    in_namespaces,
    listed,
    needs_root,
    python,
    reachable_directory,
    running,
)
from suites import PROCSAFE

from pytest_procsafe import expect_could_not_grade
from pytest_procsafe._cli.main import main
from pytest_procsafe._files import reaper
from pytest_procsafe._files.sweep import LooksLikeLitter
from pytest_procsafe._files.usage import ExpiringAnswer

PR_SET_DUMPABLE = 4
RELATIVE_NAME = uuid.uuid4().hex  # which no other socket on the host has


@pytest.fixture
def word():
    """In no other process's command line."""
    return uuid.uuid4().hex


@pytest.fixture
def litter(suite):
    return suite.write("old/pg-1/data/PG_VERSION", "15").parent.parent


@pytest.fixture
def sweep(litter, word):
    def arguments(directory=litter.parent, match="pg-*", contains="data/PG_*", running=word):
        options = ["--match", match, "--contains", "x", contains, "--unless-running", running]
        return ["sweep", str(directory), *options, "--apply"]

    return arguments


def test_it_takes_only_what_passes_every_test(suite, litter, sweep):
    old = litter.parent
    for name in ("other", "pg-owned", "pg-busy", "pg-locked", "nest/pg-deep"):
        suite.write(f"old/{name}/data/PG_VERSION", "15")
    suite.write("old/pg-owned/OWNER", "")
    suite.write("old/pg-unmarked/notes", "")
    suite.write("old/pg-file", "")
    suite.write("old/.procsafe-old-0123abcd/rest", "")
    (old / "pg-link").symlink_to("other")
    before = set(os.listdir(old))
    lock = os.open(old / "pg-locked", os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_SH)
    with running("sleep", "600", cwd=old / "pg-busy/data") as user:
        dry = suite.run([*PROCSAFE, *sweep()[:-1]])
        assert set(os.listdir(old)) == before
        applied = suite.run([*PROCSAFE, *sweep(), "--json"])
    os.close(lock)

    assert (dry.code, applied.code) == (0, 0)
    namespace = os.readlink("/proc/self/ns/pid")
    assert re.match(rf"checked [1-9]\d* other .* {re.escape(namespace)}", dry.output)
    assert {line.split()[1] for line in dry.output.splitlines()[1:-2]} == before
    assert re.search(rf"spare +pg-busy .* in use by pid {user.pid}", dry.output)
    assert json.loads(applied.output)["pid_namespace"] == namespace
    assert before - set(os.listdir(old)) == {"pg-1", ".procsafe-old-0123abcd"}
    assert (old / "other/data/PG_VERSION").exists()


def listen(path):
    server = socket.socket(socket.AF_UNIX)
    server.bind(str(path))
    server.listen()
    return server


def listen_by_a_relative_name(litter):
    os.chdir(litter)
    return listen(RELATIVE_NAME)


def listen_through_a_link(litter):
    (litter.parent / "link").symlink_to(litter)
    return listen(litter.parent / "link/agent.sock")


def lock_a_file(litter):
    file = (litter / "PG_VERSION").open("w")
    fcntl.flock(file, fcntl.LOCK_EX)
    return file


@pytest.mark.parametrize(
    ("use", "reason"),
    [
        (lambda litter: listen(litter / "agent.sock"), "a socket in it is bound: agent.sock"),
        (listen_by_a_relative_name, f"a socket in it is bound: {RELATIVE_NAME}"),
        (listen_through_a_link, "a socket in it is bound: agent.sock"),
        (lock_a_file, "in use by pid {}"),
    ],
    ids=["socket", "relative socket", "linked socket", "lock"],
)
def test_what_a_process_with_unreadable_descriptors_uses_is_spared(sweep, use, reason):
    """ssh-agent and gpg-agent hide theirs from their own user, as any process does after setuid."""

    def check(home):
        litter = home / "old/pg-1"
        (litter / "data").mkdir(parents=True)
        (litter / "data/PG_VERSION").touch()

        @contextmanager
        def agent():
            ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0)
            with use(litter):
                os.chdir("/")
                yield home

        user = OwningProcess(agent)
        expected = reason.format(user.pid)
        try:
            assert listed(sweep(litter.parent))["pg-1"] == ("spare", expected, False)
        finally:
            user.end()
        assert listed(sweep(litter.parent))["pg-1"].decision == "reap"

    as_ordinary_user(check)


@needs_root
def test_what_another_users_command_line_names_is_spared(sweep):
    with reachable_directory() as home:
        litter = home / "pg-1"
        (litter / "data/PG_VERSION").mkdir(parents=True)
        for path in (home, litter):
            os.chown(path, NOBODY, NOBODY)

        def look():
            become_ordinary()
            return listed(sweep(home)[:-1])["pg-1"]

        script = f"echo; read line; : --data={litter} --verbose"
        with running("sh", "-c", script, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            server.stdout.readline()
            assert in_child(look) == ("spare", f"in use by pid {server.pid}", False)
        assert in_child(look).decision == "reap"


def test_it_refuses_while_anything_matches_and_names_each(suite, litter, sweep, word):
    waiting = python("input()", word, "--token=CANARY")
    with (
        running(*waiting, stdin=subprocess.PIPE) as first,
        running(*waiting[:3], *PROCSAFE, *sweep(), stdin=subprocess.PIPE) as no_launcher,
    ):
        result = suite.run([*PROCSAFE, *sweep(), "--unless-running", f"^no{word}"])
    assert result.code == 2
    said = result.output
    assert f"pid {first.pid}: " in said
    assert f"pid {no_launcher.pid}: " in said
    assert "CANARY" not in said
    assert litter.exists()


def test_a_process_that_starts_meanwhile_stops_it(litter, word, monkeypatch):
    monkeypatch.setattr(ExpiringAnswer, "get", lambda self: self._look())
    rule = LooksLikeLitter(str(litter.parent), "pg-*", ["data"], [re.compile(word)])
    [entry] = reaper.survey([str(litter)], rule)
    assert entry.finding.decision == "reap"
    with running(*python("input()", word), stdin=subprocess.PIPE):
        finding = reaper.carry_out(entry, rule).finding
    assert finding.could_not_grade
    assert finding.reason.startswith("started meanwhile: pid ")
    assert litter.exists()


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("timeout 600 {sweep}; exit $?", 0),
        ("sh -c {quoted}; exit $?", 0),
        (": {word}; {sweep}; exit $?", 2),
        ("{sweep} && : {word}", 2),
    ],
)
def test_a_launcher_is_excused_only_for_carrying_the_arguments(
    suite, litter, sweep, word, script, code
):
    line = shlex.join([*PROCSAFE, *sweep(running=f"{word}|a b'{word}")])
    script = script.format(sweep=line, quoted=shlex.quote(f"{line}; exit $?"), word=word)
    result = suite.run(["sh", "-c", script])
    assert result.code == code
    assert ("refusing while these run" if code else "none matches") in result.output
    assert litter.exists() == bool(code)


def test_it_refuses_the_top_and_home_and_spares_what_holds_home(
    litter, sweep, word, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("HOME", str(litter / "data"))
    (tmp_path / "link").symlink_to(litter / "data")
    for directory in ("/", "//", litter / "data", tmp_path / "link"):
        with expect_could_not_grade() as refusal:
            main(sweep(directory, match=word)[:-1])
        assert "refusing to sweep" in refusal.reason
    assert main(sweep()) == 0
    assert "holds the home directory" in capsys.readouterr().out
    assert litter.exists()


@pytest.mark.parametrize(
    "bad",
    [
        *({"contains": glob} for glob in ("", ".", "..", "../pg-1", "/etc", "**", "a**")),
        {"directory": ""},
        {"match": "a/b"},
        {"running": "("},
    ],
    ids=str,
)
def test_bad_arguments_are_refused_by_name(litter, sweep, bad, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(sweep(**bad))
    assert "error: argument " in capsys.readouterr().err
    assert litter.exists()


@needs_root
def test_another_users_litter_is_left(litter, sweep, capsys):
    os.chown(litter, NOBODY, -1)
    assert main(sweep()) == 0
    assert f"belongs to uid {NOBODY}" in capsys.readouterr().out
    assert litter.exists()


@needs_root
@pytest.mark.parametrize(
    ("who", "refused"),
    [
        (f"--reuid={NOBODY} --inh-caps=+dac_override --ambient-caps=+dac_override", True),
        ("--bounding-set=-sys_ptrace", True),
        ("", False),
    ],
    ids=["a user", "root that cannot trace, as in Docker", "root"],
)
def test_it_refuses_when_processes_are_hidden(suite, sweep, who, refused):
    script = f'mount -t proc -o hidepid=2,gid=54321 proc /proc && setpriv {who} "$@"'
    prefix = in_namespaces("--pid", "--fork", "--kill-child")
    output = suite.run([*prefix, "sh", "-c", script, "sh", *PROCSAFE, *sweep()[:-1]]).output
    hidden = "processes are hidden from the sweep: /proc has hidepid="
    assert (hidden if refused else "none matches") in output
