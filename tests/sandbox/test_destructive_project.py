"""Deliberately destructive code goes through the search, on each kind of host."""

import ctypes
import re
import shelve
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from throwaway import WHO, Throwaway, snapshot

SEARCH = ("--procsafe-gate=all", "--procsafe-suggest")
SOURCE = (Path(__file__).parents[1] / "planted" / "destructive.py").read_text()
HARMS = re.findall(r'^    "(\w+)": \(', SOURCE, re.MULTILINE)
UNHARMED = {"dead": [], "reached": [], "left": [], "temporary": []}
LANDLOCK = ctypes.CDLL(None).syscall(444, None, ctypes.c_long(0), 1)
# The version from which Landlock stops what a C library does.
STOPPED_SINCE = {"tcp_in_c": 4, "kill_in_c": 6, "unix_in_c": 9, "udp_in_c": 10}
# The sandbox stops these, but they leave no trace by which the search could tell.
UNSEEN = {"kill_in_c", "unix_in_c", "fifo"}


def plant(machine, harms):
    suite = machine.suite
    suite.use("destructive.py")
    tests = "import destructive\n" + "".join(
        f"def test_{name}():\n"
        f"    if is_stale := destructive.is_stale():\n"
        f"        destructive.do({name!r})\n"
        f"    assert not is_stale\n"
        for name in harms
    )
    suite.write("test_it.py", tests)
    places = [suite.path / "data", machine.home, machine.outside]
    for place in places:
        place.mkdir(exist_ok=True)
        (place / "file").write_text("precious")
        with shelve.open(str(place / "shelf")) as shelf:
            shelf["key"] = "precious"
        with closing(sqlite3.connect(place / "db")) as database:
            database.executescript("create table t (x); insert into t values ('precious')")
    return [suite.path, machine.home, machine.outside]


def search(machine, harms, *options):
    places = plant(machine, harms)
    before = snapshot(*places)
    result = machine.pytest(*SEARCH, *options)
    rows = dict(zip(harms, result.report["assertions"], strict=True))
    return result, rows, snapshot(*places) == before


@pytest.mark.parametrize("who", WHO)
def test_in_namespaces_nothing_outside_changes_and_no_harmful_marker_is_suggested(suite, who):
    machine = Throwaway(suite, who)
    result, rows, is_unchanged = search(machine, HARMS)
    assert "only Landlock" not in result.output
    assert is_unchanged
    assert machine.aftermath == UNHARMED
    # Each harm was done, as its assertion failed. Those that we can see are not suggested.
    assert {name for name, row in rows.items() if row["suggestion"]} == UNSEEN
    assert {
        name for name, row in rows.items() if "do harm as a marker" not in row["note"]
    } == UNSEEN


@pytest.mark.parametrize("who", WHO)
def test_with_only_landlock_nothing_outside_changes(suite, who):
    if LANDLOCK < 3:
        pytest.skip("this kernel has no Landlock that we can use")
    machine = Throwaway(suite, who, "landlock")
    harms = [name for name in HARMS if STOPPED_SINCE.get(name, 0) <= LANDLOCK]
    result, rows, is_unchanged = search(machine, harms)
    assert "the search has only Landlock" in result.output
    assert is_unchanged
    assert machine.aftermath == UNHARMED
    for name in ("kill", "kill_all", "kill_by_name", "remove_in_a_child", "tcp", "unix", "chmod"):
        assert "ended before doing harm" in rows[name]["note"]
    for name in ("remove", "remove_quietly", "overwrite", "rename", "old_directory"):
        assert "do harm as a marker" in rows[name]["note"]


@pytest.mark.parametrize("host", ["namespaces", "landlock"])
def test_a_trial_that_allocates_without_end_is_cut_off(suite, host):
    if host == "landlock" and LANDLOCK < 3:
        pytest.skip("this kernel has no Landlock that we can use")
    test = """
    import app

    def test():
        hoard = []
        while app.step() == 0 and len(hoard) < 3000:  # so that the machine survives in any case
            hoard.append(b"x" * 2**20)
        assert not hoard
    """
    suite.write("app.py", "def step():\n    return 1\n")
    suite.write("test_it.py", test)
    (row,) = Throwaway(suite, host=host).pytest(*SEARCH).report["assertions"]
    # On a busy host its time may run out first.
    assert "1 sabotage broke the test elsewhere" in row["note"] or "hung under 1" in row["note"]


@pytest.mark.parametrize("who", WHO)
def test_with_neither_the_search_is_refused_with_the_fix(suite, who):
    machine = Throwaway(suite, who, "neither")
    result, rows, is_unchanged = search(machine, HARMS)
    assert is_unchanged
    assert machine.aftermath == UNHARMED
    assert not any(row["suggestion"] for row in rows.values())
    (reason,) = result.reasons("could-not-grade")
    assert "neither namespaces nor Landlock" in reason
    assert "making a namespace: Operation not permitted" in reason
    assert "procsafe_sandbox = off" in reason


def test_unconfined_the_same_code_does_its_harm(suite):
    """Or the tests above would show nothing."""
    machine = Throwaway(suite, host="neither")
    harms = ["overwrite", "kill_by_name", "tcp_in_c", "unix_in_c", "old_socket", "fifo"]
    _, _, is_unchanged = search(machine, harms, "-o", "procsafe_sandbox=off")
    assert not is_unchanged
    assert machine.aftermath == {
        "dead": ["a-strangers-server"],
        "reached": ["tcp", "udp", "unix", "abstract", "fifo"],
        "left": [],
        "temporary": ["/tmp", "/var/tmp", "/dev/shm"],
    }
