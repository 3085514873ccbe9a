import errno
import fcntl
import json
import mmap
import os
import pty
import re
import select
import signal
import socket
import stat
import sys
import time
from contextlib import ExitStack

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from litter import (
    DAY,
    NOBODY,
    OwningProcess,
    as_ordinary_user,
    edit_owner,
    fork,
    in_namespaces,
    needs_root,
    python,
    reachable_directory,
    reap,
    running,
)
from suites import PROCSAFE, wait_for

from pytest_procsafe import owned_scratch
from pytest_procsafe._cli import listing
from pytest_procsafe._cli.main import main
from pytest_procsafe._core import unpatched
from pytest_procsafe._files import owner_file, reaper, usage
from pytest_procsafe._files.liveness import OwnerIsGone

BEFORE_THIS_BOOT = psutil.boot_time() - 60


@pytest.fixture
def shared_file_system(monkeypatch):
    monkeypatch.setattr(usage, "mounts", lambda: [usage.Mount("/", "nfs4", "rw")])


def only(findings):
    [finding] = findings.values()
    return finding


def test_a_live_owner_is_spared_at_any_age(root, owner):
    live = owner()
    long_ago = time.time() - 30 * DAY
    edit_owner(live.entry, created=long_ago)
    for path in (live.entry, *live.entry.rglob("*")):
        os.utime(path, (long_ago, long_ago))
    assert only(reap(root)) == ("spare", f"owner pid {live.pid} is alive", False)
    assert (live.path / "data").read_text() == "live"


def test_an_owner_just_killed_is_reaped_even_as_a_zombie(root, owner):
    dead = owner()
    os.kill(dead.pid, signal.SIGKILL)
    os.waitid(os.P_PID, dead.pid, os.WEXITED | os.WNOWAIT)
    assert only(reap(root))[:2] == ("reap", f"owner pid {dead.pid} is gone")
    assert os.listdir(root) == []


def test_a_reused_pid_saves_nothing_and_gets_no_signal(root, owner):
    dead = owner().end()
    with running("sleep", "600") as stranger:
        edit_owner(dead.entry, pid=stranger.pid, start=1)
        assert "is now another process" in only(reap(root)).reason
        assert os.listdir(root) == []
        assert os.waitid(os.P_PID, stranger.pid, os.WEXITED | os.WSTOPPED | os.WNOHANG) is None


@pytest.mark.parametrize("how", ["works in it", "has a file open", "has a deleted file open"])
def test_a_dead_owners_directory_is_spared_while_used(root, owner, how):
    dead = owner().end()
    with ExitStack() as stack:
        with open(dead.path / "data") as file:
            options = {"cwd": dead.path} if how == "works in it" else {"stdin": file}
            user = stack.enter_context(running("sleep", "600", **options))
        if "deleted" in how:
            (dead.path / "data").unlink()
        assert only(reap(root)) == ("spare", f"in use by pid {user.pid}", False)
    assert only(reap(root)).decision == "reap"


def test_a_process_whose_main_thread_has_exited_still_uses_its_directory(root, owner):
    dead = owner().end()
    source = (
        "import ctypes, threading, time; threading.Thread(target=time.sleep, args=[600]).start()\n"
        "ctypes.CDLL(None).pthread_exit(None)"
    )
    with running(*python(source), cwd=dead.path) as user:
        wait_for(lambda: psutil.Process(user.pid).status() == psutil.STATUS_ZOMBIE)
        assert only(reap(root)) == ("spare", f"in use by pid {user.pid}", False)


def test_a_file_that_is_only_mapped_is_in_use(root, owner):
    dead = owner().end()
    with open(dead.path / "data", "r+b") as file, mmap.mmap(file.fileno(), 0):
        file.close()
        for number in os.listdir("/proc/self/fd"):  # mmap keeps a descriptor of its own
            if os.path.realpath(f"/proc/self/fd/{number}") == str(dead.path / "data"):
                os.dup2(2, int(number))
        assert only(reap(root)).reason == f"in use by pid {os.getpid()}"


def test_a_socket_that_is_listened_on_is_in_use(owner, monkeypatch):
    with reachable_directory() as short:
        monkeypatch.setenv("PROCSAFE_ROOT", str(short))
        dead = owner().end()
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(dead.path / "a socket"))
            listener.listen()
            with running("sleep", "600", stdin=listener) as server:
                listener.close()
                assert only(reap(short))[:2] == ("spare", f"in use by pid {server.pid}")
        assert only(reap(short)).decision == "reap"


def test_a_live_socket_does_not_speak_for_a_dead_one_of_the_same_name(owner, monkeypatch):
    with reachable_directory() as short, socket.socket(socket.AF_UNIX) as listener:
        monkeypatch.setenv("PROCSAFE_ROOT", str(short))
        live, dead = owner(), owner().end()
        os.mknod(dead.path / "server.sock", stat.S_IFSOCK)
        listener.bind(str(live.path / "server.sock"))
        assert reap(short)[dead.entry.name].decision == "reap"


def test_what_nobody_holds_is_never_called_in_use(root, owner):
    dead = owner().end()
    look_alike = root / f"{dead.entry.name}-other"
    look_alike.mkdir()
    with running("sleep", "600", cwd=look_alike), running("sleep", "600", cwd=root):
        assert reap(root, apply=False)[dead.entry.name].decision == "reap"
        assert reap(root)[dead.entry.name].decision == "reap"


@pytest.mark.parametrize("elsewhere", [{"boot_id": "earlier"}, {"pid_namespace": "pid:[1]"}])
def test_an_owner_from_elsewhere_is_judged_by_its_lock_on_a_local_disk(root, owner, elsewhere):
    foreign = owner()
    edit_owner(foreign.entry, created=BEFORE_THIS_BOOT, **elsewhere)
    assert only(reap(root)) == ("spare", f"in use by pid {foreign.pid}", False)
    foreign.end()
    edit_owner(foreign.entry, pid=os.getpid(), start=owner_file.this_process(None).start)
    assert only(reap(root)).reason == "owner from another boot or pid namespace holds no lock"
    assert os.listdir(root) == []


def test_an_owner_under_another_running_kernel_is_spared(root, owner):
    """As in gVisor or a virtual machine: neither its pid nor its lock shows here."""
    foreign = owner().end()
    edit_owner(foreign.entry, boot_id="another kernel's", host="sandbox")
    reason = "its owner on sandbox started under another kernel, after this boot"
    assert only(reap(root)) == ("spare", reason, True)
    assert (foreign.path / "data").exists()


SPELLINGS = {
    "as ours": lambda record: {},
    "line end": lambda record: {"boot_id": record.boot_id + "\n"},
    "number": lambda record: {"pid_namespace": int(record.pid_namespace.strip("pid:[]"))},
    "digits": lambda record: {"pid_namespace": record.pid_namespace.strip("pid:[]")},
    "no boot": lambda record: {"boot_id": None},
    "no namespace": lambda record: {"pid_namespace": None},
}


@pytest.mark.parametrize("respell", SPELLINGS.values(), ids=SPELLINGS)
def test_another_programs_record_speaks_for_its_live_process(root, owner, respell):
    live, unlocked = owner(), owner().end()
    ours = owner_file.parse((live.entry / "OWNER").read_bytes())
    text = json.dumps({"format": 1, **ours._asdict(), **respell(ours)}, indent=2)
    (unlocked.entry / "OWNER").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert reap(root)[unlocked.entry.name][:2] == ("spare", f"owner pid {live.pid} is alive")
    live.finish()
    assert only(reap(root)).decision == "reap"


def test_a_held_lock_settles_what_a_newer_owner_file_cannot(root, owner):
    edit_owner(owner().entry, format=2)
    assert only(reap(root)) == ("spare", "its lock is held", False)


def test_a_reaper_that_cannot_see_the_owner_is_stopped_by_its_lock(suite, owner):
    live, dead = owner(), owner().end()
    prefix = in_namespaces("--pid", "--fork", "--mount-proc", "--kill-child")
    result = suite.run([*prefix, *PROCSAFE, "reap", "--apply"])
    assert re.search(rf"spare +{live.entry.name} .* its lock is held", result.output)
    assert (live.path.exists(), dead.entry.exists()) == (True, False)


def test_on_a_shared_file_system_only_our_own_dead_are_reaped(root, owner, shared_file_system):
    ours, other_boot, other_namespace = (owner().end() for _ in range(3))
    edit_owner(other_boot.entry, boot_id="another host's", created=BEFORE_THIS_BOOT)
    edit_owner(other_namespace.entry, pid_namespace="pid:[1]")
    findings = reap(root)
    assert findings.pop(ours.entry.name).decision == "reap"
    assert {(each.decision, each.could_not_grade) for each in findings.values()} == {
        ("spare", True)
    }
    assert set(root.iterdir()) == {other_boot.entry, other_namespace.entry}


BAD_OWNERS = {
    "empty": (lambda file: file.write_bytes(b""), "not valid JSON"),
    "truncated": (lambda file: os.truncate(file, 40), "not valid JSON"),
    "binary": (lambda file: file.write_bytes(bytes(range(256))), "not valid JSON"),
    "nested": (lambda file: file.write_bytes(b"[" * 60_000), "not valid JSON"),
    "huge": (lambda file: os.truncate(file, 2**40), "larger than"),
    "symlink": (lambda file: file.symlink_to(file.rename(f"{file}.real")), "a symlink"),
    "dangling": (lambda file: (file.unlink(), file.symlink_to("nowhere")), "a symlink"),
    "pipe": (lambda file: (file.unlink(), os.mkfifo(file)), "not a regular file"),
    "list": (lambda file: file.write_bytes(b"[1]"), "names no format"),
    "newer": (lambda file: edit_owner(file.parent, format=2), "newer format"),
    "no pid": (lambda file: edit_owner(file.parent, pid=0), "no valid 'pid'"),
    "true pid": (lambda file: edit_owner(file.parent, pid=True), "no valid 'pid'"),
    "nan": (lambda file: edit_owner(file.parent, created=float("nan")), "no valid 'created'"),
}


@pytest.mark.parametrize(("spoil", "reason"), BAD_OWNERS.values(), ids=BAD_OWNERS)
def test_a_bad_owner_file_is_spared_with_the_reason(root, owner, capsys, spoil, reason):
    dead = owner().end()
    spoil(dead.entry / "OWNER")
    assert main(["reap", "--apply"]) == 2
    assert re.match(rf"spare .* could-not-grade: OWNER .*{reason}", capsys.readouterr().out)
    assert (dead.path / "data").exists()
    (dead.entry / "OWNER").unlink()


@given(
    st.sampled_from(["format", *owner_file.OwnerRecord._fields]),
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.lists(st.none()),
)
def test_any_value_in_an_owner_file_is_read_or_refused(key, value):
    record = {"format": 1, **owner_file.this_process(None)._asdict(), key: value}
    try:
        parsed = owner_file.parse(json.dumps(record).encode())
    except owner_file.UnreadableOwnerFile:
        return
    rule = OwnerIsGone(usage.DirectoryUsage("/"))
    descriptor = os.open("/proc", os.O_RDONLY)
    try:
        assert rule.about_owner(parsed, descriptor).decision in ("reap", "spare")
    finally:
        os.close(descriptor)


def test_permissions_as_an_ordinary_user():
    def check(home):
        hidden, locked_up = OwningProcess().end(), OwningProcess().end()
        (hidden.entry / "OWNER").chmod(0)
        locked_up.path.chmod(0)
        findings = reap(home / "root")
        assert findings[hidden.entry.name].reason == "OWNER cannot be read: Permission denied"
        assert list((home / "root").iterdir()) == [hidden.entry]

    as_ordinary_user(check)


def test_a_bind_mount_inside_is_refused_by_name(suite, owner):
    dead = owner().end()
    point = dead.path / "mount point"
    point.mkdir()
    suite.write("outside/file", "precious")
    script = 'mount --bind outside "$0" && exec "$@"'
    result = suite.run([*in_namespaces(), "sh", "-c", script, point, *PROCSAFE, "reap", "--apply"])
    assert result.code == 2
    assert f"could-not-grade: a mount inside: {point}" in result.output
    assert (suite.path / "outside/file").exists()
    assert (dead.path / "data").exists()


def test_what_lies_in_an_overlays_lower_layer_is_removed(suite, root, owner):
    """As litter that was built into a container's image does. It cannot be renamed."""
    dead = owner().end()
    (root / ".procsafe-new-0123abcd/content").mkdir(parents=True)
    script = """
        layers="userxattr,lowerdir=$PROCSAFE_ROOT,upperdir=top/upper,workdir=top/work"
        mkdir top && mount -t tmpfs none top && mkdir -m 700 top/upper top/work &&
            mount -t overlay -o "$layers" none "$PROCSAFE_ROOT" || exit 77
        "$@" && echo "left: [$(ls -A "$PROCSAFE_ROOT")]"
    """
    result = suite.run([*in_namespaces(), "sh", "-c", script, "sh", *PROCSAFE, "reap", "--apply"])
    if result.code == 77:
        pytest.skip("this user cannot mount an overlay")
    assert re.search(rf"reap +{dead.entry.name} .* is gone", result.output)
    assert (result.code, result.output.splitlines()[-1]) == (0, "left: []")


def test_a_removal_that_cannot_rename_can_be_killed_at_any_step(root, owner):
    def reap_in_place():
        def refuse(*paths):
            raise OSError(errno.EXDEV, "Invalid cross-device link")

        unpatched.os.rename = refuse
        reap(root)

    for steps in range(100):
        dead = owner().end()
        killed = killed_after(steps, reap_in_place)
        assert (dead.entry / "OWNER").exists() or not dead.path.exists()
        if not killed:
            break
        reap(root)
    assert (steps >= 4, dead.entry.exists()) == (True, False)


def test_what_has_no_owner_is_skipped_but_our_leftovers_are_reaped(root, owner, tmp_path):
    elsewhere = owner().end().entry.rename(tmp_path / "elsewhere")
    theirs = ["0123abcd", ".procsafe-old-notes"]
    for name in (*theirs, ".procsafe-new-0123abcd", ".procsafe-old-0123abcd"):
        (root / name / "content").mkdir(parents=True)
    (root / "file").touch()
    (root / ".procsafe-old-11111111").symlink_to(elsewhere)
    findings = reap(root)
    skipped = {name for name, finding in findings.items() if finding.decision == "skip"}
    assert skipped == set(os.listdir(root)) == {*theirs, "file", ".procsafe-old-11111111"}
    assert (elsewhere / "tmp/data").exists()


@needs_root
def test_another_users_entry_is_skipped(root, owner):
    os.chown(owner().end().entry, NOBODY, -1)
    assert only(reap(root))[:2] == ("skip", f"belongs to uid {NOBODY}")


@pytest.mark.parametrize(
    ("change", "reason"),
    [("locked", "lock was taken"), ("revived", "is alive"), ("replaced", "by someone else")],
)
def test_a_decision_is_checked_again_under_the_lock(root, owner, change, reason):
    dead = owner().end()
    rule = OwnerIsGone(usage.DirectoryUsage(str(root)))
    [entry] = reaper.survey([str(dead.entry)], rule)
    assert entry.finding.decision == "reap"
    with ExitStack() as stack:
        if change == "locked":
            descriptor = os.open(dead.entry, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        elif change == "revived":
            edit_owner(dead.entry, **owner_file.this_process(None)._asdict())
        else:
            other = owner().end()
            dead.entry.rename(root / "aside")
            other.entry.rename(dead.entry)
        assert reason in reaper.carry_out(entry, rule).finding.reason
    assert (dead.path / "data").exists()


def killed_after(steps, action):
    """Run it in a child that is killed after so many changes to the disk. False if it finished."""
    pid = fork()
    if pid == 0:
        try:
            countdown = iter(range(steps, -1, -1))

            def counted(function):
                def call(*arguments, **options):
                    if next(countdown) == 0:
                        os.kill(os.getpid(), signal.SIGKILL)
                    return function(*arguments, **options)

                return call

            for name in ("mkdir", "write", "rename", "unlink", "rmdir"):
                setattr(unpatched.os, name, counted(getattr(os, name)))
            action()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(pid, 0)[1])


@pytest.mark.parametrize("victim", ["owner", "reaper"])
def test_a_kill_at_any_step_leaves_nothing_for_good(root, owner, victim):
    def use_one():
        with owned_scratch() as path:
            (path / "a/b").mkdir(parents=True)

    live = owner()
    for steps in range(100):
        if victim == "reaper":
            owner().end()
        if not killed_after(steps, use_one if victim == "owner" else lambda: reap(root)):
            break
        for entry in root.glob("[!.]*"):
            assert owner_file.parse((entry / "OWNER").read_bytes())
        reap(root)
        assert list(root.iterdir()) == [live.entry]
    assert 5 <= steps < 99


def test_the_command_lists_everything_and_removes_only_when_told(root, owner, suite):
    live, dead = owner(), owner().end()
    edit_owner(dead.entry, created=time.time() - 3 * DAY, test="test_a.py::test_x[token=CANARY]")
    (dead.path / "big").write_bytes(bytes(2_500_000))
    (root / os.fsdecode(b"odd\x1b[2J\n\xff")).touch()

    dry = suite.run([*PROCSAFE, "reap"])
    *lines, totals, advice = dry.output.splitlines()
    assert dry.code == 0
    rows = [re.match(r"(\w+) +(\S+) +([\d.]+ \w+) +(\d+ \w+)  (.*)", line) for line in lines]
    assert len({(row.start(2), row.end(3), row.start(5)) for row in rows}) == 1
    assert {row[2]: row[1] for row in rows} == {
        live.entry.name: "spare",
        dead.entry.name: "reap",
        r"odd\x1b[2J\n\xff": "skip",
    }
    assert re.search(r"2.5 MB +3 d  owner pid \d+ is gone \(test_a.py::test_x", dry.output)
    assert re.fullmatch(r".*root: 1 to reap \(2.5 MB\), 1 to spare \(\d+ B\), 1 to skip", totals)
    assert "--apply" in advice
    assert dead.entry.exists()

    applied = suite.run([*PROCSAFE, "reap", "--apply", "--json"])
    listed = json.loads(applied.output)
    assert (applied.code, listed["verdict"], listed["applied"]) == (0, "pass", True)
    assert [each["path"] for each in listed["entries"] if each["decision"] == "reap"] == [
        str(dead.entry)
    ]
    assert (live.path.exists(), dead.entry.exists()) == (True, False)
    assert "CANARY" not in dry.output + applied.output


def test_a_name_that_the_terminal_cannot_show_is_escaped(root, suite):
    root.mkdir(0o700)
    (root / "日").touch()
    result = suite.run([*PROCSAFE, "reap"], env={"PYTHONIOENCODING": "latin-1"})
    assert (result.code, result.output.split()[:2]) == (0, ["skip", r"\u65e5"])


def test_the_command_makes_no_root_and_refuses_an_unsafe_one(root, suite):
    assert main(["reap", "--apply"]) == 0
    assert not root.exists()
    root.symlink_to(root.parent)
    result = suite.run([*PROCSAFE, "reap", "--apply"])
    assert result.code == 2
    assert "is a symlink" in result.output


def test_progress_shows_on_a_terminal_while_one_entry_takes_long(root, owner, monkeypatch, capsys):
    owner()
    main(["reap"])
    assert capsys.readouterr().err == ""
    screen, terminal = pty.openpty()

    def wait_until_shown(*arguments):
        select.select([screen], [], [], 30)

    with open(screen, "rb", 0) as shown, open(terminal, "w") as stderr, monkeypatch.context() as m:
        m.setattr(sys, "stderr", stderr)
        m.setattr(listing.tree, "size", wait_until_shown)
        main(["reap"])
        print("end", file=stderr, flush=True)
        assert shown.read(100).startswith(b"\r0 of 1 entries")


def test_an_interrupted_command_says_what_it_had_done(root, owner, monkeypatch, capsys):
    first, second = sorted(owner().end().entry for _ in range(2))
    carry_out = reaper.carry_out

    def interrupted(entry, rule):
        if entry.directory.path == str(second):
            raise KeyboardInterrupt
        return carry_out(entry, rule)

    monkeypatch.setattr(reaper, "carry_out", interrupted)
    assert main(["reap", "--apply"]) == 2
    assert capsys.readouterr().out.startswith(f"reap   {first.name}")
