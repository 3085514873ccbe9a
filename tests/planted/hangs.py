"""Tests that hang, each in another way. Each says when it is about to."""

import fcntl
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import plant
import pytest


def ready():
    Path("ready").touch()


def test_passes_first():
    pass


def test_orphan():
    shell = subprocess.Popen("sleep 300 &", shell=True, stdout=subprocess.PIPE)
    shell.wait()
    ready()
    shell.stdout.read()


def test_orphan_behind_poll():
    ready()
    subprocess.run("sleep 300 &", shell=True, capture_output=True)


def test_in_a_thread():
    reader = threading.Thread(target=test_orphan)
    reader.start()
    reader.join()


def test_full_pipe():
    child = subprocess.Popen(["yes"], stdout=subprocess.PIPE)
    ready()
    child.wait()


def test_stdin():
    child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    ready()
    child.wait()


def test_terminal():
    child = subprocess.Popen(["cat"], stdin=os.openpty()[1])
    ready()
    child.wait()


def test_stopped():
    child = subprocess.Popen(plant.NAP)
    child.send_signal(signal.SIGSTOP)
    ready()
    child.wait()


def test_file_lock():
    with open("lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        plant.child(stdout=file)  # it keeps the lock that we took
    ready()
    subprocess.run(["flock", "lock", "true"])


def test_in_c():
    ready()
    while not Path("timed").exists():  # the thread that starts the clock needs the GIL
        time.sleep(0.01)
    sum(range(10**15))


@pytest.fixture
def server():
    child = subprocess.Popen(["sh", "-c", "sleep 300; :", "--token=CANARY"])
    yield
    ready()
    child.wait()


def test_teardown(server):
    pass


def test_crowd():
    child = subprocess.Popen(
        "exec 3<&0; for _ in $(seq 300); do cat <&3 & done; echo; wait", **CROWD
    )
    child.stdout.readline()
    ready()
    child.wait()


CROWD = {"shell": True, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
