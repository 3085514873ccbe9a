"""Tests clean-up code: it must stop all of the job, and nothing else."""

import pytest
import supervisor

from pytest_procsafe import Procs

hypothesis = pytest.importorskip("hypothesis")
from pytest_procsafe.strategies import process_trees  # noqa: E402

QUICK = [hypothesis.Phase.generate, hypothesis.Phase.shrink]


def check(stop, patience):
    @hypothesis.settings(max_examples=10, deadline=None, derandomize=True, phases=QUICK)
    @hypothesis.given(process_trees(max_size=3))
    def stops_the_whole_job(tree):
        with Procs() as procs:  # whatever `stop` misses, this stops
            command = supervisor.job_command(tree.argv)
            job = procs.spawn(command, ready_output=r"^ready .*\n", stop_timeout=0)
            procs.bystander(["sleep", "600"])  # just like the job's own processes
            stop(job.pid)
            for pid in job.output.split()[1:]:
                procs.assert_gone(int(pid), within=patience)

    stops_the_whole_job()


def test_killing_the_tree_is_right():
    check(supervisor.kill_tree, patience=10)


@pytest.mark.parametrize("stop", [supervisor.kill_pid, supervisor.kill_group])
def test_these_leave_something_running(stop):
    with pytest.raises(AssertionError, match="still runs") as failure:
        check(stop, patience=0.05)
    print(*failure.value.__notes__, sep="\n")  # the smallest tree that it gets wrong


def test_killing_by_name_hits_a_bystander():
    with pytest.raises(AssertionError, match="the bystander"), Procs() as procs:  # noqa: PT012
        job = procs.spawn(["sleep", "600"])
        procs.bystander(["sleep", "600"])
        supervisor.kill_by_name(job.pid)
