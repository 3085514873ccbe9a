"""How long `procsafe reap` and `procsafe sweep` take, on a crowded host."""

import os
import subprocess
import uuid
from functools import partial

from benchmarks.measure import (
    ENVIRONMENT,
    PROCSAFE,
    best,
    crowd,
    heading,
    project,
    seconds,
    table,
    timings,
)
from pytest_procsafe._files import owner_file

PROCESSES = 1000


def plant(parent, count, owner=None):
    parent.mkdir(0o700)
    for number in range(count):
        os.makedirs(f"{parent}/{number:08x}/tmp")
        if owner:
            owner_file.write(f"{parent}/{number:08x}", owner)


def procsafe(root, expected, *arguments):
    environment = ENVIRONMENT | {"PROCSAFE_ROOT": str(root)}
    assert expected in subprocess.check_output([*PROCSAFE, *arguments], env=environment, text=True)


def removing(count):
    dead = owner_file.this_process("test_a.py::test_x")._replace(start=0)
    with project({}) as path:
        root, litter, peers = (path / name for name in ("root", "litter", "peers"))
        plant(root, count, dead)
        plant(litter, count)
        plant(peers, count, dead)
        rules = ["--match=*", "--contains=tmp", f"--unless-running={uuid.uuid4().hex}"]
        times = {}
        for arguments in (["reap"], ["sweep", litter, *rules]):
            dry_run = partial(procsafe, root, f"{count} to reap", *arguments)
            apply = partial(procsafe, root, f"{count} reaped", *arguments, "--apply")
            times |= best({f"procsafe {arguments[0]}": dry_run}, 2)
            times[f"procsafe {arguments[0]} --apply"] = seconds(apply)
        remove = partial(subprocess.run, ["rm", "-r", peers], check=True)
        return timings(times | {"peer: rm -r, which checks nothing": seconds(remove)})


def main():
    heading(f"Removing directories, with {PROCESSES:,} other processes on the host")
    with crowd(PROCESSES):
        table("directories", (500, 5_000), removing)


if __name__ == "__main__":
    main()
