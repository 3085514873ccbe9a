"""How long `watch_files` takes to record a big tree, and to compare it."""

import os
from functools import partial

from benchmarks.measure import best, heading, ms, project, row
from pytest_procsafe._watch.watch import Watch

FILES_IN_A_DIRECTORY = 100


def plant(top, count):
    for number in range(count // FILES_IN_A_DIRECTORY):
        directory = f"{top}/{number // 100}/{number}"
        os.makedirs(directory)
        for name in range(FILES_IN_A_DIRECTORY):
            os.close(os.open(f"{directory}/{name}.txt", os.O_CREAT))


def main():
    heading("watch_files")
    for count in (100_000, 1_000_000):
        with project({}) as path:
            plant(path, count)
            start = partial(Watch, [path], budget=2 * count)
            times = best({"first snapshot": start, "assert_unchanged": start().assert_unchanged}, 3)
        for name, time in times.items():
            row(f"{name}, {count:,} files", ms(time))


if __name__ == "__main__":
    main()
