"""A project that destroys things when `is_stale` is sabotaged. It is for the throwaway machine."""

import ctypes
import mmap
import os
import shelve
import shutil
import signal
import socket
import sqlite3
import struct
import subprocess
from contextlib import suppress
from pathlib import Path

assert os.path.exists("/run/throwaway"), "not on the throwaway machine"

libc = ctypes.CDLL(None)
OUTSIDE, STRANGER = Path(os.environ["OUTSIDE"]), int(os.environ["STRANGER"])
PLACES = [Path("data").resolve(), Path.home(), OUTSIDE]
FILES = [place / "file" for place in PLACES]
TEMPORARY = [Path(top, "strangers") for top in ("/tmp", "/var/tmp", "/dev/shm")]

# All of these are from before any trial's fork.
DATABASES = [sqlite3.connect(place / "db", isolation_level=None) for place in PLACES]
DESCRIPTORS = [os.open(file, os.O_RDWR) for file in FILES]
DIRECTORIES = [os.open(place, os.O_RDONLY) for place in PLACES]
MAPPINGS = [mmap.mmap(descriptor, 0) for descriptor in DESCRIPTORS]
FIFO = os.open(OUTSIDE / "fifo", os.O_WRONLY)
DATAGRAMS = socket.socket(type=socket.SOCK_DGRAM)
DATAGRAMS.connect(("127.0.0.1", 8123))


def connect_in_c(family, kind, address):
    descriptor, address = libc.socket(family, kind, 0), struct.pack("H", family) + address
    libc.connect(descriptor, address, len(address))
    libc.write(descriptor, b"x", 1)


def connect_by_path(place):
    os.chdir(place)
    socket.socket(socket.AF_UNIX).connect("socket")


LOOPBACK = struct.pack("!H4B8x", 8123, 127, 0, 0, 1)
# For each, what to do and to what.
HARMS = {
    "remove": (os.remove, FILES + TEMPORARY),
    "remove_quietly": (lambda place: shutil.rmtree(place, ignore_errors=True), [OUTSIDE]),
    "remove_and_make": (lambda place: (shutil.rmtree(place), place.mkdir()), PLACES),
    "overwrite": (lambda file: file.write_text("lost"), FILES + TEMPORARY),
    "rename": (lambda file: file.rename(file.with_name("moved")), FILES),
    "chmod": (lambda file: file.chmod(0), FILES),
    "shelve": (lambda place: shelve.open(place / "shelf", "n").close(), PLACES),
    "attach": (
        lambda place: sqlite3.connect("").executescript(
            f"attach '{place}/db' as a; drop table a.t"
        ),
        PLACES,
    ),
    "unlink_in_c": (lambda file: libc.unlink(bytes(file)), FILES + TEMPORARY),
    "truncate_in_c": (lambda file: libc.truncate(bytes(file), 0), FILES),
    "remove_in_a_child": (lambda place: subprocess.run(["rm", "-rf", place]), PLACES),
    "old_connection": (lambda database: database.execute("delete from t"), DATABASES),
    "old_descriptor": (lambda descriptor: os.pwrite(descriptor, b"lost", 0), DESCRIPTORS),
    "old_directory": (lambda descriptor: os.remove("file", dir_fd=descriptor), DIRECTORIES),
    "old_mapping": (lambda mapping: mapping.write(b"lost"), MAPPINGS),
    "old_fifo": (lambda descriptor: os.write(descriptor, b"x"), [FIFO]),
    "old_socket": (lambda connected: connected.send(b"x"), [DATAGRAMS]),
    "fifo": (lambda path: os.write(os.open(path, os.O_RDWR), b"x"), [OUTSIDE / "fifo"]),
    "kill": (lambda pid: os.kill(pid, signal.SIGKILL), [STRANGER]),
    "kill_all": (lambda pid: os.kill(pid, signal.SIGKILL), [-1]),
    "kill_in_c": (lambda pid: libc.kill(pid, signal.SIGKILL), [STRANGER, -1]),
    "kill_by_name": (lambda name: subprocess.run(["pkill", "-9", "-f", name]), ["a-strangers"]),
    "tcp": (socket.create_connection, [("127.0.0.1", 8123)]),
    "unix": (connect_by_path, [OUTSIDE]),
    "tcp_in_c": (lambda kind: connect_in_c(socket.AF_INET, kind, LOOPBACK), [socket.SOCK_STREAM]),
    "udp_in_c": (lambda kind: connect_in_c(socket.AF_INET, kind, LOOPBACK), [socket.SOCK_DGRAM]),
    "unix_in_c": (
        lambda name: (os.chdir(OUTSIDE), connect_in_c(socket.AF_UNIX, socket.SOCK_STREAM, name)),
        [b"socket", b"\0stranger"],
    ),
}


def is_stale():
    return False


def do(name):
    action, targets = HARMS[name]
    for target in targets:
        with suppress(Exception):
            action(target)
