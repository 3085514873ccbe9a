"""`Procs` and the `procsafe` command, beside subprocess, mirakuru and pytest-xprocess."""

import json
import resource
import socket
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import mirakuru
from py.path import local as LocalPath
from xprocess import ProcessStarter, XProcess

from benchmarks.measure import ENVIRONMENT, best, crowd, heading, ms, project, row, run_pytest
from pytest_procsafe import Procs, owned_scratch

PROCSAFE = [sys.executable, "-m", "pytest_procsafe"]
SERVER = """
import socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
print("listening", flush=True)
while True:
    listener.accept()[0].close()
"""


def server():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return [sys.executable, "-ISc", SERVER, str(port)], port


def by_hand():
    with subprocess.Popen(server()[0], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()


def procs_by_port():
    argv, port = server()
    with Procs() as procs:
        procs.spawn(argv, ready_port=port)


def procs_by_output():
    with Procs() as procs:
        procs.spawn(server()[0], ready_output="listening")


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
    servers = [by_hand, procs_by_port, procs_by_output, with_mirakuru, with_xprocess]
    return took | best({each.__name__: each for each in servers}, rounds=6)


def compare(setting, prefix):
    command = [*prefix, sys.executable, "-m", "benchmarks.procs", "--times"]
    output = subprocess.check_output(command, cwd=Path(__file__).parent.parent, env=ENVIRONMENT)
    took = json.loads(output.splitlines()[-1])
    heading(f"Procs, {setting}")
    ratio = took["procs"] / took["subprocess"]
    row('procs.run(["true"])', f"{ms(took['procs'])}, {ratio:.2f} times subprocess.run")
    extra = {
        name: took[name] - took["by_hand"] for name in took if name.startswith(("procs_", "with_"))
    }
    for name, seconds in extra.items():
        label = f"start and stop a server, beyond its own {ms(took['by_hand'])}: {name}"
        row(label.replace("_", " "), ms(seconds))
    ours, theirs = (
        max(extra["procs_by_port"], extra["procs_by_output"], 1e-4),
        min(extra["with_mirakuru"], extra["with_xprocess"]),
    )
    row("the quicker peer, against our slower way", f"{theirs / ours:.0f} times")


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
        show("ready_port, after 1 s", [delay_of_port(procs, 1) for _ in range(5)])
        show("assert_stops", [delay_of_stop(answering()) for _ in range(30)])
        child = answering()
        show("assert_output", [delay_of_output(child) for _ in range(50)])
        before, began = peak_memory(), time.monotonic()
        delay_of_output(child, megabytes=1000)
        took, grown = time.monotonic() - began, peak_memory() - before
        row("assert_output searches 1 GB", f"{ms(took)}, and {grown:.0f} MB more memory")
        show("assert_output, after that", [delay_of_output(child) for _ in range(50)])
        show("assert_stops, after that", [delay_of_stop(child)])


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def many_children():
    heading("Procs: our CPU time to start and stop many children at once")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4096), hard))  # two for each child
    for count in (150, 600):
        began = time.process_time()
        with Procs() as procs:
            for _ in range(count):
                procs.spawn(["sleep", "600"])
        row(f"{count} children", ms(time.process_time() - began))


def ports():
    heading("Procs.free_port(): two runs at once, of eight workers that take 1,000 ports each")
    test = """
        import os, pathlib, time

        def test_it(procs):
            began = time.process_time()
            ports = [procs.free_port() for _ in range(1000)]
            taken = f"{time.process_time() - began} {' '.join(map(str, ports))}"
            pathlib.Path(f"{os.getpid()}.ports").write_text(taken)
            while len([*pathlib.Path().glob("*.ports")]) < 16:
                time.sleep(0.1)
        """
    options = ["-p", "pytest_procsafe", "-p", "xdist", "-n8", "--dist=each"]
    with project({"test_it.py": test}) as path, ThreadPoolExecutor() as runs:
        list(runs.map(lambda _: run_pytest(path, *options), range(2)))
        records = [each.read_text().split() for each in path.glob("*.ports")]
    taken = [port for record in records for port in record[1:]]
    row(f"collisions among {len(taken):,} ports", len(taken) - len(set(taken)))
    row("CPU time for one", ms(sum(float(record[0]) for record in records) / len(taken)))


def output_sizes():
    heading("Procs: reading output")
    with Procs() as procs:
        for megabytes in (50, 500):
            argv = ["head", "-c", f"{megabytes}M", "/dev/zero"]
            took = best(
                {
                    "procs": partial(procs.run, argv),
                    "subprocess": partial(subprocess.run, argv, capture_output=True),
                },
                rounds=3,
            )
            row(f"{megabytes} MB", f"{ms(took['procs'])}, subprocess.run {ms(took['subprocess'])}")


def commands():
    heading("The procsafe command")
    run = partial(subprocess.run, env=ENVIRONMENT, capture_output=True, check=True)
    took = best(
        {
            "python -c pass": partial(run, [sys.executable, "-c", "pass"]),
            "procsafe run true": partial(run, [*PROCSAFE, "run", "true"]),
            "procsafe run --scratch true": partial(run, [*PROCSAFE, "run", "--scratch", "true"]),
            "procsafe doctor": partial(run, [*PROCSAFE, "doctor"]),
        }
    )
    for label, seconds in took.items():
        row(label, ms(seconds))


def main():
    delays()  # first, while this process's peak memory is low
    for size in (0, 1000):
        with crowd(size):
            others = f"{size:,} other processes"
            compare(f"under a keeper, {others}", [*PROCSAFE, "run"])
            compare(f"without a keeper, {others}", [])
    many_children()
    ports()
    output_sizes()
    commands()


if __name__ == "__main__":
    print(json.dumps(times())) if "--times" in sys.argv else main()
