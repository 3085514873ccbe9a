"""What the benchmarks share: projects to run pytest on, a crowded host, timing, and rows."""

import os
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

from pytest_procsafe import owned_scratch

PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
PROCSAFE = [sys.executable, "-m", "pytest_procsafe"]

# With cached bytecode, as users run, and with no plugin but those that a benchmark names.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("PYTEST_", "PYTHONDONTWRITEBYTECODE"))
} | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

# The shell is their parent, so they are no children of a benchmark. `kill 0` is its own group.
_CROWD = (
    'for i in $(seq "$1"); do sleep 3600 & done; echo ready; read _; trap "" TERM; kill 0; wait'
)

_KEEPS_ROWS = """
def pytest_runtest_logreport(report):
    if report.when == "call":
        with open("rows", "a") as rows:
            rows.write(report.capstdout)
"""


@contextmanager
def project(files):
    """A temporary directory with these files, by name, and a pytest.ini."""
    with owned_scratch() as path:
        for name, text in {"pytest.ini": "[pytest]\n", **files}.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_text(textwrap.dedent(text))
        yield path


def run_pytest(path: Path, *args, env=None, expect=0):
    """Runs pytest there, and returns its output."""
    result = subprocess.run(
        [*PYTEST, *args], cwd=path, env=ENVIRONMENT | (env or {}), capture_output=True, text=True
    )
    if expect is not None and result.returncode != expect:
        raise SystemExit(f"pytest exited {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout


def in_pytest(file):
    """Runs the file's `time_` functions as tests under the guard, and shows what they print."""
    with project({"keeps_rows.py": _KEEPS_ROWS}) as path:
        options = ["-c", "pytest.ini", "-o", "python_functions=time_", "--assert=plain"]
        run_pytest(path, "-p", "procsafe", "-p", "keeps_rows", *options, os.path.abspath(file))
        print((path / "rows").read_text(), end="", flush=True)


def plant_files(top, count):
    """Empty ones, a hundred in each directory."""
    for number in range(count):
        if number % 100 == 0:
            os.makedirs(directory := f"{top}/{number // 10_000}/{number // 100}")
        os.close(os.open(f"{directory}/{number}.txt", os.O_CREAT))


@contextmanager
def crowd(size):
    """So many other, idle processes on the host."""
    with subprocess.Popen(
        ["sh", "-c", _CROWD, "crowd", str(size)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as shell:
        shell.stdout.readline()
        yield


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def in_turns(contenders, rounds, measure=seconds):
    """The times of each round. They take turns, so that a busy spell hits them all alike."""
    return [{name: measure(work) for name, work in contenders.items()} for _ in range(rounds)]


def best(contenders, rounds=5, measure=seconds):
    """Each one's least time."""
    took = in_turns(contenders, rounds, measure)
    return {name: min(each[name] for each in took) for name in contenders}


def heading(text):
    print(f"\n{text}", flush=True)


def row(label, figure):
    print(f"  {label:66}  {figure}", flush=True)


def table(unit, sizes, figures):
    """A column for each size. `figures(size)` gives a text for each row's label."""
    columns = [figures(size) for size in sizes]
    row(f"[{unit}]", "".join(f"{size:>12,}" for size in sizes))
    for label in columns[0]:
        row(label, "".join(f"{column[label]:>12}" for column in columns))


def timings(times):
    return {label: ms(time) for label, time in times.items()}


def ms(time_in_seconds):
    milliseconds = time_in_seconds * 1000
    return f"{milliseconds:,.0f} ms" if abs(milliseconds) >= 100 else f"{milliseconds:.3g} ms"
