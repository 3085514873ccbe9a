"""Whatever trees tests build, exactly the survivors are blamed, and all are stopped."""

import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from suites import Suite

from pytest_procsafe import owned_scratch
from pytest_procsafe.strategies import ProcessTree, process_trees

BUILD_AND_KILL_SOME = """
    import json, os, subprocess, psutil, plant, pytest, time

    def has_ended(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    @pytest.mark.parametrize("plan", json.load(open("plans")))
    def test_tree(request, plan):
        argv, killed = plan
        # A stopped process would get HUP when a kill orphans its group.
        root = plant.child(["nohup", *argv], stdout=subprocess.PIPE)
        pids = [int(pid) for pid in root.stdout.readline().split()[1:]]
        for index in killed:
            os.kill(pids[index], 9)
            while not has_ended(pids[index]):
                time.sleep(0.001)
        with open("spared", "a") as file:
            for index, pid in enumerate(pids):
                if index not in killed:
                    print(pid, request.node.nodeid, file=file)
    """


@st.composite
def plans(draw):
    tree = draw(process_trees())
    return tree.argv, sorted(draw(st.sets(st.integers(0, tree.size - 1))))


@pytest.mark.parametrize("backend", ["keeper", "portable"])
@settings(max_examples=2)  # the first is always the simplest
@given(plans=st.lists(plans(), min_size=8, max_size=8))
def test_exactly_the_survivors_are_blamed(plans, backend):
    with owned_scratch() as directory:
        suite = Suite(directory)
        suite.use("plant.py")
        suite.write("plans", json.dumps(plans))
        suite.write("test_it.py", BUILD_AND_KILL_SOME)
        result = suite.pytest("-o", "procsafe_grace=0", "-o", f"procsafe_backend={backend}")
        blamed = [f"{leak['pid']} {leak['test']}" for leak in result.report["leaks"]]
        assert len(result.verdicts) == len(plans)
        assert sorted(blamed) == sorted((suite.path / "spared").read_text().splitlines())
        assert suite.survivors() == []


def test_a_tree_is_ready_only_once_its_stopped_processes_have_stopped(procs):
    tree = ProcessTree(children=(ProcessTree(stopped=True),) * 5)
    # On one core, a process acts on its STOP only when the others let it run.
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0))), "chrt", "-b", "0"]
    states = "read _ _ pids; for p in $pids; do read _ _ s _ </proc/$p/stat; echo -n $s; done; echo"
    argv = [*one_core, "sh", "-c", f'"$@" | ({states})', "sh", *tree.argv]
    assert procs.spawn(argv, ready_output="\n", stop_timeout=0).output == "TTTTT\n"
