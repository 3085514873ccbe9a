"""Starting, reading and stopping with `Procs`, beside subprocess, mirakuru and pytest-xprocess."""

import json
import resource
import socket
import statistics
import subprocess
import sys
import time
from contextlib import chdir
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import mirakuru
from py.path import local as LocalPath
from xprocess import ProcessStarter, XProcess

from benchmarks.measure import (
    ENVIRONMENT,
    PROCSAFE,
    best,
    crowd,
    heading,
    ms,
    row,
    table,
    timings,
)
from pytest_procsafe import Procs, owned_scratch

SERVER = """
import socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
open("flag", "w").close()
print("listening", flush=True)
while True:
    with listener.accept()[0] as client:
        if client.recv(4096):
            client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n")
"""


def server():
    Path("flag").unlink(missing_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return [sys.executable, "-ISc", SERVER, str(port)], port


def by_hand():
    with subprocess.Popen(server()[0], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()


SIGNS = {
    "ready_output": {"ready_output": "listening"},
    "ready_output, on a terminal": {"ready_output": "listening", "tty": True},
    "ready_port": {"ready_port": 0},
    "ready_url": {"ready_url": "http://127.0.0.1:{port}/"},
    "ready_path": {"ready_path": "flag"},
    "ready": {"ready": Path("flag").exists},
}


def with_procs(launcher=(), **options):
    with Procs() as procs:
        procs.spawn([*launcher, *server()[0]], **options)


def with_mirakuru():
    argv, port = server()
    with mirakuru.TCPExecutor(argv, "127.0.0.1", port):
        pass


def with_xprocess():
    class Starter(ProcessStarter):
        pattern = "listening"
        args = server()[0]

    with owned_scratch() as directory:
        manager = XProcess(SimpleNamespace(), LocalPath(directory), log=QuietLog())
        manager.ensure("server", Starter)
        manager.getinfo("server").terminate()
        for each in manager.resources:
            each.release()


class QuietLog:
    def debug(self, *_):
        pass


def times():
    """Seconds for each contender, in this process."""
    with Procs() as procs:
        commands = {
            "subprocess": partial(subprocess.run, ["true"], capture_output=True),
            "procs": partial(procs.run, ["true"]),
        }
        took = best(commands, rounds=200)
    ours = {name: partial(with_procs, **options) for name, options in SIGNS.items()}
    launcher = ["sh", "-c", '"$@" &', "sh"]
    ours["ready_port, daemonizes"] = partial(with_procs, launcher, ready_port=0, daemonizes=True)
    peers = {"peer: mirakuru": with_mirakuru, "peer: pytest-xprocess": with_xprocess}
    with owned_scratch() as directory, chdir(directory), Procs() as procs:
        ours["child.restart()"] = procs.spawn(server()[0], ready_output="listening").restart
        return took | best({"by hand": by_hand, **ours}, rounds=15) | best(peers, rounds=4)


def compare(prefix, others):
    command = [*prefix, sys.executable, "-m", "benchmarks.procs", "--times"]
    with crowd(others):
        output = subprocess.check_output(command, cwd=Path(__file__).parent.parent, env=ENVIRONMENT)
    took = json.loads(output.splitlines()[-1])
    ratio, own = took.pop("procs") / took.pop("subprocess"), took.pop("by hand")
    return {
        'procs.run(["true"]), against subprocess.run': f"{ratio:.2f} times",
        "start and stop a server, by hand": ms(own),
        **{f"  beyond that: {name}": ms(seconds - own) for name, seconds in took.items()},
    }


# Each prints the time just before its event. The clock is the same for all processes.
LISTENS = """
import socket, sys, time
listener = socket.socket()
listener.bind(("127.0.0.1", 0))
time.sleep(float(sys.argv[1]))
now = time.monotonic()
listener.listen()
print(now, flush=True)
time.sleep(60)
"""
ANSWERS = """
import os, signal, sys, time
def end(*_):
    time.sleep(0.01)
    os.write(1, b"at %f\\n" % time.monotonic())
    os._exit(0)
signal.signal(signal.SIGTERM, end)
print("up", flush=True)
for line in sys.stdin:
    for _ in range(int(line)):
        os.write(1, (b"x" * 99 + b"\\n") * 10**4)
    time.sleep(0.01)
    os.write(1, b"at %f\\n" % time.monotonic())
"""


def delay_of_port(procs, start_up):
    child = procs.spawn([sys.executable, "-ISc", LISTENS, str(start_up)], ready_port=0)
    noticed = time.monotonic()
    began = float(child.assert_output(r"(.+)\n")[1])
    child.stop()
    return noticed - began


def delay_of_output(child, megabytes=0):
    mark = child.mark()
    child.send(f"{megabytes}\n")
    printed = child.assert_output(r"at (.+)\n", since=mark, within=60)
    return time.monotonic() - float(printed[1])


def delay_of_stop(child):
    mark = child.mark()
    child.assert_stops()
    noticed = time.monotonic()
    return noticed - float(child.assert_output(r"at (.+)\n", since=mark)[1])


def delays():
    heading("Procs: from an event until the call returns; median, and worst")

    def show(label, seconds):
        row(label, f"{ms(statistics.median(seconds))}, {ms(max(seconds))}")

    with Procs() as procs:
        answering = partial(
            procs.spawn, [sys.executable, "-ISc", ANSWERS], stdin=True, ready_output="up"
        )
        show("ready_port, after 20 ms", [delay_of_port(procs, 0.02) for _ in range(30)])
        show("ready_port, after 1 s", [delay_of_port(procs, 1) for _ in range(3)])
        show("assert_stops", [delay_of_stop(answering()) for _ in range(30)])
        child = answering()
        show("assert_output", [delay_of_output(child) for _ in range(50)])
        for megabytes in (100, 1000):
            before, began = peak_memory(), time.monotonic()
            delay_of_output(child, megabytes)
            took, grown = time.monotonic() - began, peak_memory() - before
            label = f"assert_output searches {megabytes:,} MB"
            row(label, f"{ms(took)}, and {grown:.0f} MB more memory")
        show("assert_output, after that", [delay_of_output(child) for _ in range(50)])
        show("assert_stops, after that", [delay_of_stop(child)])


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def many_children():
    heading("Procs: our CPU time to start and stop many children at once")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4096), hard))  # two for each child

    def start_and_stop(count):
        began = time.process_time()
        with Procs() as procs:
            for _ in range(count):
                procs.spawn(["sleep", "600"])
        return time.process_time() - began

    counts = {count: partial(start_and_stop, count) for count in (60, 150, 600)}
    for count, seconds in best(counts, 3, measure=lambda work: work()).items():
        row(f"{count} children", ms(seconds))


def ports(count):
    def take():
        with Procs() as procs:
            assert len({procs.free_port() for _ in range(count)}) == count

    def by_binding():
        for _ in range(count):
            socket.create_server(("127.0.0.1", 0)).close()

    return timings(best({"free_port()": take, "peer: bind(0), which reserves nothing": by_binding}))


def passing_data(megabytes):
    data, writes = bytes(megabytes * 2**20), ["head", "-c", f"{megabytes}M", "/dev/zero"]

    def send():
        child = procs.spawn(["wc", "-c"], stdin=True)
        child.send(data)
        child.close_stdin()
        child.wait()

    run = partial(subprocess.run, capture_output=True)
    with Procs() as procs:
        contenders = {
            "procs.run reads them": partial(procs.run, writes),
            "peer: subprocess.run reads them": partial(run, writes),
            "procs.run(input=...)": partial(procs.run, ["wc", "-l"], input=data),
            "child.send()": send,
            "peer: subprocess.run(input=...)": partial(run, ["wc", "-l"], input=data),
        }
        return timings(best(contenders, rounds=3))


def main():
    delays()  # first, while this process's peak memory is low
    for setting, prefix in (("under a keeper", [*PROCSAFE, "run"]), ("without a keeper", [])):
        heading(f"Procs, {setting}")
        table("other processes on the host", (100, 1000), partial(compare, prefix))
    many_children()
    heading("Procs: ports, input and output")
    table("ports", (100, 1000), ports)
    table("MB", (20, 200), passing_data)


if __name__ == "__main__":
    print(json.dumps(times())) if "--times" in sys.argv else main()
