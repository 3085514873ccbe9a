import os
import pwd
import shutil
import subprocess
import sys
import threading

import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st
from suites import PROCSAFE, as_pid_1, wait_for

from pytest_procsafe import Procs, Verdict, expect_could_not_grade, is_orphan, owned_scratch
from pytest_procsafe._procs.output.stream import KEPT_BYTES
from pytest_procsafe._system import table
from pytest_procsafe.strategies import ProcessTree, process_trees

NAP = ["sleep", "300"]


@settings(max_examples=25)
@given(st.lists(st.binary().filter(lambda argument: b"\0" not in argument), max_size=4))
def test_arguments_arrive_byte_for_byte(arguments):
    with Procs() as procs:
        script = 'for each; do printf "%s\\0" "$each"; done | od -An -v -tx1'
        printed = procs.run(["sh", "-c", script, "sh", *arguments]).stdout
    assert bytes.fromhex(printed) == b"".join(argument + b"\0" for argument in arguments)


def test_input_directory_and_environment(procs, tmp_path):
    script = "wc -c; pwd; echo $A >&2; printf '\\377' >&2"
    result = procs.run(["/bin/sh", "-c", script], input="é" * 10**6, cwd=tmp_path, env={"A": "b"})
    assert result.stdout.split() == ["2000000", str(tmp_path.resolve())]
    assert result.stderr == "b\n\ufffd"


def test_endless_output_is_bounded(procs):
    result = procs.run(["sh", "-c", f"echo first; yes | head -c {5 * KEPT_BYTES}; echo last"])
    assert len(result.stdout) < 2 * KEPT_BYTES + 100
    assert (result.stdout[:6], result.stdout[-5:]) == ("first\n", "last\n")
    assert "procsafe left out" in result.stdout
    assert procs.run(["yes"], timeout=0.1).timed_out


def test_a_sign_of_readiness_is_not_lost_in_a_flood(procs):
    flood = f"yes | head -c {2 * KEPT_BYTES}"
    script = f"{flood}; echo up; {flood}; echo done; exec sleep 300"
    child = procs.spawn(["sh", "-c", script], ready_output="^up$")
    wait_for(lambda: child.output.endswith("done\n"))
    assert "\nup\n" not in child.output


def test_a_survivor_may_finish_its_output_within_the_grace():
    with Procs(grace=60) as procs:
        result = procs.run(["sh", "-c", "(sleep 0.05; yes | head -c 500000) &"])
    assert (result.verdict, len(result.stdout)) == (Verdict.PASS, 500_000)


def test_messages_are_redacted(procs):
    result = procs.run(
        ["sh", "-c", "echo $1 $KEY; exit 3", "--token", "CANARY1"], env={"KEY": "CANARY2"}
    )
    with expect_could_not_grade() as caught:
        result.assert_passed()
    assert "| *** ***" in caught.reason
    assert "CANARY" not in caught.reason + repr(result)


def test_another_threads_children_are_never_taken_for_ours():
    theirs = []

    def start_daemons():
        for _ in range(30):
            theirs.append(int(subprocess.check_output("sleep 300 >&- & echo $!", shell=True)))

    thread = threading.Thread(target=start_daemons)
    with Procs(grace=0) as procs:
        thread.start()
        try:
            while thread.is_alive():
                assert procs.run(["true"]).leaked == []
            assert procs.run(["sh", "-c", "env -i sleep 300 &"]).leaked
        finally:
            thread.join()
            for pid in theirs:
                procs.assert_alive(pid)
                os.kill(pid, 9)


def test_user_drops_every_group():
    if os.geteuid() != 0:
        pytest.skip("only root can start a process as another user")
    program = (
        "from pytest_procsafe import *\nprint(Procs().run(['id', '-G'], user='nobody').stdout)"
    )
    groups = subprocess.check_output([sys.executable, "-c", program], extra_groups=[0, 4])
    assert groups.split() == [b"%d" % pwd.getpwnam("nobody").pw_gid]


IS_ORPHAN = """
    import os, subprocess, sys, plant
    from pytest_procsafe import Procs, is_orphan

    def check():
        child = plant.child(["sh", "-c", "sleep 300 & echo $!; wait"], stdout=subprocess.PIPE)
        grandchild, daemon = int(child.stdout.readline()), plant.daemon()
        print(*map(is_orphan, [os.getpid(), child.pid, grandchild, daemon]), end=" ")
        plant.end(child)
        print(is_orphan(grandchild))
        plant.end(grandchild), plant.end(daemon)

    check()
    with Procs():
        check()
    """


@pytest.mark.parametrize("adopter", ["init", "our keeper", "tini -s"])
def test_is_orphan_under(suite, adopter):
    if adopter != "our keeper" and not shutil.which("tini"):
        pytest.skip("tini is not installed")
    suite.use("plant.py")
    suite.write("program.py", IS_ORPHAN)
    if adopter == "init":
        prefix = [*as_pid_1(), "tini", "--"]
    else:
        prefix = ["tini", "-s", "--"] if adopter == "tini -s" else [*PROCSAFE, "run"]
    output = suite.run([*prefix, sys.executable, "program.py"]).output
    assert output == "False False False True True\n" * 2


def test_a_younger_sibling_is_no_orphan(procs):
    asks = "import sys, pytest_procsafe; print(pytest_procsafe.is_orphan(int(input())))"
    script = 'mkfifo f; "$@" <f & asker=$!; sleep 300 & echo $! >f; wait $asker; kill $!'
    with owned_scratch() as directory:
        result = procs.run(["sh", "-c", script, "sh", sys.executable, "-c", asks], cwd=directory)
    assert result.stdout == "False\n"


@settings(max_examples=12)
@given(process_trees())
def test_a_tree_is_built_as_described_and_procs_leaves_none_of_it(tree):
    def flat(node):
        return [node, *(each for child in node.children for each in flat(child))]

    with Procs() as watcher:
        with Procs() as procs:
            root = procs.spawn(tree.argv, ready_output=r"^ready .*\n", stop_timeout=0)
            pids = [int(pid) for pid in root.output.split()[1:]]
            assert len(set(pids)) == tree.size
            assert sum(map(is_orphan, pids)) == sum(node.orphan for node in flat(tree))
        for pid in pids:
            watcher.assert_gone(pid, within=0)


def test_trees_shrink_to_a_small_readable_one():
    def has_a_deaf_orphan(tree):
        return (tree.orphan and tree.ignores_term) or any(map(has_a_deaf_orphan, tree.children))

    smallest = find(process_trees(), has_a_deaf_orphan)
    assert smallest.size <= 3
    assert repr(smallest).count("True") == 2
    assert "ProcessTree(ignores_term=True, orphan=True)" in repr(smallest)
    assert eval(repr(smallest), {"ProcessTree": ProcessTree}) == smallest


def test_a_process_is_read_right_in_the_middle_of_an_exec(procs):
    again = 'exec sh -c "$0" "$0"'
    pid = procs.spawn(["sh", "-c", again, again], env={"NAME": "value"}).pid
    readings = {(table.environ(pid).get("NAME"), len(table.argv(pid))) for _ in range(2000)}
    assert readings == {("value", 4)}
