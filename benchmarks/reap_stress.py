"""Kills owners and reapers at random moments: no live file may be lost, and no litter stay."""

import os
import random
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path
from unittest import mock

from benchmarks.measure import heading, row
from pytest_procsafe import owned_scratch
from pytest_procsafe._files import reaper
from pytest_procsafe._files.liveness import OwnerIsGone
from pytest_procsafe._files.usage import DirectoryUsage

OWNERS, REAPERS, KILLS = 8, 4, 1000


def own(root, tally):
    while True:
        with owned_scratch() as path:
            files = [path / str(number) / "file" for number in range(5)]
            for file in files:
                file.parent.mkdir()
                file.write_text("live")
            time.sleep(random.random() * 0.01)
            if any(file.read_text() != "live" for file in files):
                raise RuntimeError(f"{path} was changed")
        os.write(tally, b"o")


def reap_once(root, tally):
    rule = OwnerIsGone(DirectoryUsage(root))
    for entry in reaper.survey(reaper.children(root), rule):
        if reaper.carry_out(entry, rule).finding.decision == "reap":
            os.write(tally, b"r")


def reap(root, tally):
    while True:
        reap_once(root, tally)


def start(work, root, tally):
    if pid := os.fork():
        return pid, work
    try:
        signal.alarm(600)  # should the benchmark itself be killed
        work(root, tally)
    except BaseException:
        traceback.print_exc()
        os.write(tally, b"!")
    finally:
        os._exit(1)


def stop(pid):
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def main():
    chance = random.Random(0)
    with (
        tempfile.TemporaryDirectory() as top,
        mock.patch.dict(os.environ, PROCSAFE_ROOT=f"{top}/root"),
    ):
        root = os.path.realpath(f"{top}/root")
        tally = os.open(f"{top}/tally", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        children = [start(work, root, tally) for work in [own] * OWNERS + [reap] * REAPERS]
        try:
            for _ in range(KILLS):
                time.sleep(chance.random() * 0.02)
                pid, work = children.pop(chance.randrange(len(children)))
                stop(pid)
                children.append(start(work, root, tally))
        finally:
            for pid, _ in children:
                stop(pid)
        reap_once(root, tally)
        os.close(tally)
        counts, litter = Path(top, "tally").read_text(), os.listdir(root)
    heading(f"{OWNERS} owners and {REAPERS} reapers at once, with {KILLS:,} kills")
    row("directories used to the end", f"{counts.count('o'):,}")
    row("directories reaped", f"{counts.count('r'):,}")
    row("live files lost, or other errors", counts.count("!"))
    row("entries left after one more reap", len(litter))
    if "!" in counts or litter:
        sys.exit(1)


if __name__ == "__main__":
    main()
