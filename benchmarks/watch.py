"""How long `watch_files` takes to record a big tree, and to compare it."""

import subprocess
from functools import partial

from benchmarks.measure import best, heading, in_pytest, plant_files, project, table, timings


def time_watching(watch_files):
    def watching(count):
        with project({}) as path:
            plant_files(path, count)
            start = partial(watch_files, path)
            watch = start()
            find = ["find", path, "-printf", r"%p %i %s %m %U %G %T@ %C@\n"]
            contenders = {
                "watch_files()": start,
                "changes()": watch.changes,
                "assert_unchanged(ignore=...)": partial(watch.assert_unchanged, ["*.pyc"]),
                "peer: one listing by find": partial(subprocess.check_output, find),
            }
            return timings(best(contenders, 3))

    table("files", (10_000, 100_000), watching)


def main():
    heading("watch_files")
    in_pytest(__file__)


if __name__ == "__main__":
    main()
