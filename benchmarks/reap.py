"""How long `procsafe reap` takes over dead owners' directories, on a crowded host."""

import os
import subprocess
import sys
from functools import partial

from benchmarks.measure import ENVIRONMENT, best, crowd, heading, ms, project, row, seconds
from pytest_procsafe._files import owner_file as owner

PROCESSES = 1000


def plant(root, count):
    dead = owner.this_process("test_a.py::test_x")._replace(start=0)
    for number in range(count):
        entry = f"{root}/{number:08x}"
        os.makedirs(f"{entry}/tmp")
        owner.write(entry, dead)


def reap(root, expected, *options):
    output = subprocess.check_output(
        [sys.executable, "-m", "pytest_procsafe", "reap", *options],
        env=ENVIRONMENT | {"PROCSAFE_ROOT": str(root)},
        text=True,
    )
    assert expected in output


def main():
    heading(f"procsafe reap, with {PROCESSES:,} other processes on the host")
    with crowd(PROCESSES):
        for count in (10_000, 100_000):
            with project({}) as path:
                root = path / "root"
                root.mkdir(0o700)
                plant(root, count)
                times = best({"dry run": partial(reap, root, f"{count} to reap")}, rounds=3)
                times["--apply"] = seconds(partial(reap, root, f"{count} reaped", "--apply"))
            for name, time in times.items():
                row(f"{name}, {count:,} directories", ms(time))


if __name__ == "__main__":
    main()
