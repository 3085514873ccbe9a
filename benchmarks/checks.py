"""The checks of `procs`, `is_orphan`, `hand_over` and `process_trees`, beside psutil."""

import signal
import subprocess
from functools import partial

import psutil

from benchmarks.measure import best, heading, in_pytest, ms, seconds, table, timings
from pytest_procsafe import Procs, hand_over, is_orphan
from pytest_procsafe.strategies import ProcessTree

NAP = ["sleep", "600"]
FAMILY = 'for i in $(seq "$0"); do sleep 600 & done; echo up; wait'


def checks(count):
    with Procs() as procs:
        child = procs.spawn(["sh", "-c", FAMILY, str(count)], ready_output="up")
        orphan, ended = procs.make_orphan(NAP), procs.spawn(["true"])
        ended.wait()
        contenders = {
            "assert_no_leaks()": procs.assert_no_leaks,
            "assert_no_zombies()": procs.assert_no_zombies,
            "orphans()": procs.orphans,
            "child.descendants()": child.descendants,
            "peer: psutil's children(recursive=True)": partial(psutil.Process().children, True),
            "assert_alive()": partial(procs.assert_alive, child),
            "assert_gone()": partial(procs.assert_gone, ended),
            "child.require_alive()": child.require_alive,
            "peer: psutil's is_running()": psutil.Process(child.pid).is_running,
            "is_orphan()": partial(is_orphan, orphan),
            "assert_orphaned()": partial(procs.assert_orphaned, orphan),
            "child.signal()": partial(child.signal, signal.SIGCONT),
        }
        return timings(best(contenders, 20) | {"child.stop()": seconds(child.stop)})


def starting(count):
    """For each process, with its check and its stop."""

    def start(call):
        with Procs() as procs:
            for _ in range(count):
                call(procs, NAP)

    calls = {"make_orphan()": Procs.make_orphan, "bystander()": Procs.bystander}
    return {name: ms(seconds(partial(start, call)) / count) for name, call in calls.items()}


def trees(count):
    tree = ProcessTree(children=(ProcessTree(orphan=True, own_session=True),) * (count - 1))

    def build_and_stop():
        with Procs() as procs:
            procs.spawn(tree.argv, ready_output=r"^ready .*\n")

    return timings(best({"build and stop a tree of process_trees()": build_and_stop}))


def handing_over(count):
    argv = ["sh", "-c", FAMILY.replace("; wait", "; read _"), str(count)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        try:
            return timings(best({"hand_over()": partial(hand_over, shell.pid)}))
        finally:
            for each in psutil.Process(shell.pid).children():
                each.kill()


def time_checks():
    table("processes in a child's tree", (20, 200), checks)
    table("processes in the tree", (20, 200), handing_over)
    table("processes in the tree", (6, 60), trees)
    table("processes: to start, check and stop each", (4, 40), starting)


def main():
    heading("Checks on processes, under the guard")
    in_pytest(__file__)


if __name__ == "__main__":
    main()
