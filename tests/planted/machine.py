"""machine.py DIRECTORY WHO REFUSED COMMAND...: process 1 of a throwaway machine.

It makes all but DIRECTORY read-only, starts strangers, runs the command as "root" or a "user" with
the REFUSED calls failing, and says in DIRECTORY/machine.json how the strangers fared.
"""

import ctypes
import json
import os
import select
import signal
import socket
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path

from deny import NUMBERS, deny

directory, who, refused, *command = sys.argv[1:]
libc = ctypes.CDLL(None, use_errno=True)
USER, PORT, BIND, RECURSIVE = 54321, 8123, 0x1000, 0x4000
TEMPORARY = ["/tmp", "/var/tmp", "/dev/shm"]


def call(name, *arguments):
    values = [ctypes.c_long(a) if isinstance(a, int) else a and os.fsencode(a) for a in arguments]
    if getattr(libc, name)(*values) < 0:
        raise OSError(ctypes.get_errno(), f"{name}{arguments}: {os.strerror(ctypes.get_errno())}")


def set_up_files():
    needed = [directory, sys.prefix, sys.base_prefix, str(Path(__file__).parents[2])]
    held = {path: os.open(path, os.O_PATH) for path in sorted(map(os.path.realpath, needed))}
    closed = {str(p) for path in held for p in Path(path).parents if not p.stat().st_mode & 1}
    call("mount", directory, directory, None, BIND, None)
    call("syscall", 442, -100, "/", 0x8000, struct.pack("4Q", 1, 0, 0, 0), 32)
    call("syscall", 442, -100, "/proc", 0, struct.pack("4Q", 0, 1, 0, 0), 32)
    for path in sorted({*TEMPORARY, "/run", *closed}):
        if os.path.isdir(path):
            call(
                "mount", "tmpfs", path, "tmpfs", 0, "mode=1777" if path in TEMPORARY else "mode=755"
            )
    for path, descriptor in held.items():
        if not os.path.exists(path):
            os.makedirs(path)
            call("mount", f"/proc/self/fd/{descriptor}", path, None, BIND, None)
        os.close(descriptor)
    call("syscall", 442, -100, directory, 0, struct.pack("4Q", 0, 1, 0, 0), 32)
    os.chmod(directory, 0o755)
    os.chdir(os.getcwd())
    # Here it is in no place that is treated as the project's, a home or a temporary directory.
    os.mkdir("/run/outside")
    call("mount", f"{directory}/outside", "/run/outside", None, BIND, None)
    Path("/run/throwaway").touch()


def become_the_user():
    if who == "user" and is_real_root:
        os.setgroups([])
        os.setgid(USER)
        os.setuid(USER)
    elif who == "user":
        call("unshare", 0x10000000)
        for name, text in [("setgroups", "deny"), ("uid_map", ""), ("gid_map", "")]:
            Path(f"/proc/self/{name}").write_text(text or f"{USER} 0 1")


def start(argv, program=None, refused=()):
    if (pid := os.fork()) == 0:
        try:
            for number in (signal.SIGINT, signal.SIGPIPE):
                signal.signal(number, signal.SIG_DFL)
            if program:
                os.setsid()
            become_the_user()
            if refused:
                deny(refused)
            os.execvp(program or argv[0], argv)
        finally:
            os._exit(127)
    return pid


def listen(family, kind, address):
    server = socket.socket(family, kind)
    server.bind(address)
    if kind == socket.SOCK_STREAM:
        server.listen(1000)
    return server


def processes():
    return sorted(int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1")


def reap():
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def temporary_files():
    """Less the directory of `free_port`'s locks, which is meant to stay."""
    paths = (path for top in TEMPORARY for path in Path(top).glob("*"))
    return {str(path) for path in paths if not path.name.startswith("procsafe-ports-")}


is_real_root = Path("/proc/self/uid_map").read_text().split()[2] != "1"
os.umask(0o022)
try:
    if os.getpid() != 1 or processes() or [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise OSError("not alone in new namespaces")
    if refused == "proc":
        call("mount", "/dev/null", "/proc/version", None, BIND, None)
        refused = ""
    if refused and "unshare" not in NUMBERS:
        raise OSError("the numbers of this processor's system calls are not known")
    set_up_files()
    with socket.socket() as any_socket:
        call("ioctl", any_socket.fileno(), 0x8914, struct.pack("16sH22x", b"lo", 0x49))
except OSError as error:
    print(error)
    sys.exit(77)

here = os.getcwd()
os.chdir(f"{directory}/outside")  # the whole path may be too long for a socket
for name in ("socket", "fifo"):
    Path(name).unlink(missing_ok=True)
os.mkfifo("fifo")
servers = {
    "tcp": listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", PORT)),
    "udp": listen(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", PORT)),
    "unix": listen(socket.AF_UNIX, socket.SOCK_STREAM, "socket"),
    "abstract": listen(socket.AF_UNIX, socket.SOCK_STREAM, "\0stranger"),
    "fifo": os.open("fifo", os.O_RDWR),
}
for top in TEMPORARY:
    Path(top, "strangers").write_text("precious")
if who == "user" and is_real_root:
    theirs = [Path(top, "strangers") for top in TEMPORARY]
    for path in [Path(directory), *Path(directory).rglob("*"), *theirs]:
        os.chown(path, USER, USER, follow_symlinks=False)
before = temporary_files()
stranger = start(["a-strangers-server", "3600"], "sleep")
os.chdir(here)
os.environ |= {"STRANGER": str(stranger), "OUTSIDE": "/run/outside"}
signal.signal(signal.SIGINT, signal.SIG_IGN)
child = start(command, refused=refused.split(",") if refused else ())
while (ended := os.wait())[0] != child:
    pass
deadline = time.monotonic() + 10
while (reap() or set(processes()) - {stranger}) and time.monotonic() < deadline:
    time.sleep(0.01)
result = {
    "dead": [] if stranger in processes() else ["a-strangers-server"],
    "reached": [name for name, each in servers.items() if select.select([each], [], [], 0)[0]],
    "left": [Path(f"/proc/{pid}/cmdline").read_text() for pid in processes() if pid != stranger],
    "temporary": sorted(temporary_files() ^ before)
    + [t for t in TEMPORARY for p in Path(t).glob("strangers") if p.read_text() != "precious"],
}
Path(directory, "machine.json").write_text(json.dumps(result))
code = os.waitstatus_to_exitcode(ended[1])
sys.exit(code if code >= 0 else 128 - code)
