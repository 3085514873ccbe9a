"""Every `test_leak_*` leaves something running, and no `test_clean_*` does."""

import multiprocessing
import os
import signal
import subprocess
import threading
import time

import plant
import pytest


def test_clean_nothing():
    pass


def test_leak_child():
    plant.child()


def test_leak_shell_background():
    subprocess.run("sleep 300 &", shell=True)


def test_clean_after_a_leak():
    subprocess.run(["true"])


def test_leak_daemon():
    plant.daemon()


def test_leak_os_system():
    os.system("sleep 300 &")


def test_leak_posix_spawn():
    os.posix_spawnp("sleep", plant.NAP, {})


@pytest.mark.parametrize("daemonic", [True, False])
def test_leak_worker(daemonic):
    context = multiprocessing.get_context("fork")
    context.Process(target=time.sleep, args=[300], daemon=daemonic).start()


def test_leak_ignores_term():
    plant.python("signal.signal(signal.SIGTERM, signal.SIG_IGN)")


def test_leak_stopped():
    plant.child().send_signal(signal.SIGSTOP)


def test_leak_renamed():
    plant.python("open('/proc/self/comm', 'w').write('a) Z 1\\n(')")


def test_leak_from_a_thread():
    thread = threading.Thread(target=plant.child)
    thread.start()
    thread.join()


def test_leak_whose_main_thread_has_exited():
    plant.python(
        "import ctypes, threading\n"
        "threading.Thread(target=time.sleep, args=[300]).start()\n"
        "print(flush=True)\n"
        "ctypes.CDLL(None).pthread_exit(0)"
    )


def test_clean_waited_for():
    plant.end(plant.child())
