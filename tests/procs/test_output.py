import re
import signal
import sys
import tracemalloc
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_procsafe import expect_could_not_grade
from pytest_procsafe._procs.output.search import Search
from pytest_procsafe._procs.output.stream import KEPT_BYTES

FLOOD = f"yes | head -c {2 * KEPT_BYTES}"


def sh(script):
    return ["sh", "-c", script]


def test_each_call_goes_on_from_the_last_match(procs):
    child = procs.spawn(sh(r"printf 'job 1 é\377\njob 2\njob 3 job 4\n'; exec sleep 300"))
    assert [child.assert_output(r"job (\d)")[1] for _ in range(3)] == ["1", "2", "3"]
    with pytest.raises(AssertionError, match="printed nothing that matches"):
        child.assert_output(r"^ job", within=0)  # the last match did not end a line
    assert child.assert_output(re.compile(r"JOB (\d)", re.IGNORECASE))[1] == "4"


def test_a_line_may_end_in_crlf(procs):
    script = r"printf 'up\r\njob 1\r\njob é\r\njob 3\r\nend\r\n'; exec sleep 300"
    child = procs.spawn(sh(script), ready_output="^up$")
    assert child.assert_output(r"^job (.+)$")[1] == "1"
    assert child.assert_output(r"^job (.+)\n")[1] == "é"
    assert child.assert_output(r"(?s).")[0] == "j"
    assert child.assert_output(r"3\r\nend")  # a pattern that asks for the CR sees it
    assert child.output.startswith("up\r\njob 1\r\n")


def test_a_backslash_before_an_r_does_not_ask_for_the_cr(procs):
    child = procs.spawn(sh(r"printf '%s\r\n' 'C:\run'; exec sleep 300"))
    assert child.assert_output(r"C:\\run$")


def test_a_mark_passes_over_what_came_before(procs):
    child = procs.spawn(sh("echo got 0; while read n; do echo got $n; done"), stdin=True)
    child.assert_output("got")
    mark = child.mark()
    child.send("1\n2\n")
    child.assert_output("got 2")
    assert child.assert_output(r"got (\d)", since=mark)[1] == "1"
    assert child.assert_output(r"got (\d)")[1] == "2"


def test_the_output_of_a_stopped_child_can_still_be_searched(procs):
    script = "trap 'echo bye; exit' TERM; echo up; while :; do sleep 0.01; done"
    child = procs.spawn(sh(script), ready_output="up")
    child.stop()
    assert child.assert_output("^bye$", within=0)


@given(st.text("a\r\né€"), st.text("a\r\né€"), st.lists(st.integers(1, 4), min_size=1))
def test_a_search_ends_at_the_same_byte_however_the_output_is_cut(before, after, sizes):
    data, search = f"{before}«x»{after}".encode(), Search(re.compile("«.»"), 0)
    while data:
        sizes.append(size := sizes.pop(0))
        search.take(data[:size])
        data = data[size:]
    assert search.position == len(f"{before}«x»".encode())


def test_matches_are_right_and_memory_is_bounded_in_a_flood(procs):
    flood = f"head -c {12 * KEPT_BYTES} /dev/zero"
    script = f"echo step 0; read _; {flood}; echo step 1; {flood}; echo step 2; read _; echo step 3"
    child = procs.spawn(sh(script), stdin=True)
    child.assert_output("step 0")
    tracemalloc.start()
    try:
        child.send("\n")
        child.assert_output(r"step 2", within=60)
        mark = child.mark()
        child.send("\n")
        assert child.assert_output(r"step (\d)", since=mark)[1] == "3"
        assert tracemalloc.get_traced_memory()[1] < 12 * KEPT_BYTES
    finally:
        tracemalloc.stop()


def test_what_was_dropped_before_the_call_is_not_said_to_be_missing(procs):
    child = procs.spawn(sh(f"{FLOOD}; echo needle; {FLOOD}; echo end"))
    child.wait()
    with expect_could_not_grade() as caught:
        child.assert_output("needle")
    assert "bytes had been left out before this call" in caught.reason
    assert child.assert_output("^end$")


def test_stdin_takes_more_than_a_pipe_holds_and_can_be_closed(procs):
    child = procs.spawn(["wc", "-c"], stdin=True)
    child.send("é" * 10**6)
    child.send(b"\xff")
    child.close_stdin()
    assert (child.wait(), child.output.strip()) == (0, "2000001")


def test_a_terminal_is_the_childs_controlling_one(procs):
    program = "import getpass, os; print(len(getpass.getpass()), *os.get_terminal_size())"
    child = procs.spawn([sys.executable, "-ISc", program], tty=True, ready_output="Password: ")
    child.send("hunter2\n")
    assert (child.wait(), child.output) == (0, "Password: \n7 80 24\n")


def test_ctrl_c_and_ctrl_d_on_a_terminal(procs):
    interrupted, ended = procs.spawn(["cat"], tty=True), procs.spawn(["cat"], tty=True)
    interrupted.send("\x03")
    ended.close_stdin()
    assert (interrupted.wait(), ended.wait()) == (-signal.SIGINT, 0)


def test_the_input_of_a_terminal_can_end_in_mid_line_and_after_the_child(procs):
    child = procs.spawn(["wc", "-c"], tty=True)
    child.send("abc")
    child.close_stdin()
    child.assert_output("^abc *3$", within=20)
    assert child.wait() == 0
    child.close_stdin()


def test_a_mock_of_pickle_sees_nothing_of_ours(procs):
    with patch("pickle.dumps") as dumps:
        assert procs.run(["echo", "x"]).stdout == "x\n"
    dumps.assert_not_called()


def test_the_output_of_a_command_goes_with_its_result(procs):
    tracemalloc.start()
    try:
        procs.run(["head", "-c", "8000000", "/dev/zero"]).assert_passed()
        assert tracemalloc.get_traced_memory()[0] < 2_000_000
    finally:
        tracemalloc.stop()


def test_a_failure_keeps_the_words_that_only_stand_where_a_secret_might(procs):
    child = procs.spawn([*sh("exit 3"), "x", "--auth"])
    with pytest.raises(AssertionError, match=r"--auth exited with .* matches 'token: . accepted'"):
        child.assert_output("token: . accepted")
