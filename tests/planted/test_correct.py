"""Correct tests that look like leaks, or that a careless subreaper would break."""

import atexit
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import plant
import psutil
import pytest


def test_we_have_no_children_of_the_guards():
    assert psutil.Process().children() == []


def test_an_orphan_does_not_answer_waitpid():
    pid = plant.daemon()
    with pytest.raises(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
    plant.end(pid)  # polls kill(pid, 0) until the pid goes away


def test_leaves_a_zombie():
    os.waitid(os.P_PID, plant.child(["sh", "-c", "exit 7"]).pid, os.WEXITED | os.WNOWAIT)


def test_waits_late():
    assert plant.kept[-1].wait() == 7


def test_ends_within_the_grace():
    subprocess.run("sleep 0.1 &", shell=True)


def test_ends_once_the_garbage_is_collected():
    reader, writer = os.pipe()
    cycle = [plant.child(["cat"], stdin=reader), open(writer)]  # noqa: SIM115
    cycle.append(cycle)
    os.close(reader)
    plant.kept.append(threading.Thread(target=cycle[0].wait))
    plant.kept[-1].start()


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_pools(method):
    context = multiprocessing.get_context(method)
    with context.Pool(1) as pool, ProcessPoolExecutor(1, context) as executor:
        assert pool.map(abs, [-1]) == list(executor.map(abs, [-1])) == [1]


@pytest.fixture(scope="session")
def server():
    """A shell that starts things on request, from a thread that ends at once."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    thread = threading.Thread(target=plant.child, args=[["sh"]], kwargs=options)
    thread.start()
    thread.join()
    shell, started = plant.kept[-1], []

    def ask(line):
        shell.stdin.write(f"{line}\n".encode())
        started.append(int(shell.stdout.readline()))

    yield ask
    for pid in started:
        os.kill(pid, 9)
    shell.communicate()


@pytest.mark.parametrize(
    "request_line",
    [
        "sleep 300 & echo $!",
        "(env -i setsid sleep 300 & echo $!)",
        "(while :; do (true &); done) & echo $!",
    ],
    ids=["worker", "helper", "churn"],
)
def test_the_server_starts_things(server, request_line):
    server(request_line)
    time.sleep(0.02)


@pytest.mark.parametrize("round", range(20))
def test_amid_the_churn(server, round):
    subprocess.run(["true"])


@pytest.fixture(scope="module")
def pools():
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        yield pool


@pytest.fixture(scope="module")
def executor():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        yield executor


def test_a_wide_pool_replaces_its_worker(pools):
    assert pools.apply(os.getpid) != pools.apply(os.getpid)
    assert pools.apply(abs, [-1]) == 1


def test_a_wide_executor_starts_its_worker(executor):
    assert executor.submit(abs, -1).result() == 1


def test_the_tracker_of_a_copy_of_multiprocessing():
    code = "'from billiard.semaphore_tracker import main'; import sys; sys.stdin.read()"
    atexit.register(plant.child([sys.executable, "-c", code], stdin=subprocess.PIPE).communicate)


@pytest.fixture(scope="module")
def factory():
    made = []
    yield made
    for process in made:
        plant.end(process)


@pytest.fixture(scope="module")
def product(factory):
    factory.append(plant.child())


def test_a_fixture_stopped_by_another_of_its_scope(product):
    pass
