"""`Procs` and the `procsafe` command, beside subprocess, mirakuru and pytest-xprocess."""

import json
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import mirakuru
from py.path import local as LocalPath
from xprocess import ProcessStarter, XProcess

from benchmarks.measure import ENVIRONMENT, best, crowd, heading, ms, row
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
        for resource in manager.resources:
            resource.release()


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
        took = best(commands, rounds=300)
    servers = [by_hand, procs_by_port, procs_by_output, with_mirakuru, with_xprocess]
    return took | best({each.__name__: each for each in servers}, rounds=10)


def compare(setting, prefix):
    command = [*prefix, sys.executable, "-m", "benchmarks.procs", "--times"]
    output = subprocess.check_output(command, cwd=Path(__file__).parent.parent, env=ENVIRONMENT)
    took = json.loads(output.splitlines()[-1])
    heading(f"Procs, {setting}")
    ratio = took["procs"] / took["subprocess"]
    row('procs.run(["true"])', f"{ms(took['procs'])}, {ratio:.2f} times subprocess.run")
    for name in ("procs_by_port", "procs_by_output", "with_mirakuru", "with_xprocess"):
        label = f"start and stop a server, beyond its own {ms(took['by_hand'])}: {name}"
        row(label.replace("_", " "), ms(took[name] - took["by_hand"]))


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
    for label, time in took.items():
        row(label, ms(time))


def main():
    for size in (0, 1000):
        with crowd(size):
            others = f"{size:,} other processes"
            compare(f"under a keeper, {others}", [*PROCSAFE, "run"])
            compare(f"without a keeper, {others}", [])
    output_sizes()
    commands()


if __name__ == "__main__":
    print(json.dumps(times())) if "--times" in sys.argv else main()
