import os
import shutil
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from litter import as_ordinary_user

from pytest_procsafe import expect_could_not_grade, owned_scratch
from pytest_procsafe._watch import snapshot
from pytest_procsafe._watch.watch import Watch


@pytest.fixture
def tree(tmp_path):
    top = tmp_path / "tree"
    (top / "sub").mkdir(parents=True)
    (top / "sub/file").write_text("before")
    (top / "link").symlink_to("sub")
    return top


def seen(watch, top):
    changes = watch.changes()
    return {
        kind: [str(path.relative_to(top)) for path in paths]
        for kind in ("created", "modified", "deleted")
        if (paths := getattr(changes, kind))
    }


def rewrite_in_disguise(top):
    file = top / "sub/file"
    was = file.stat()
    file.write_text("BEFORE")
    os.utime(file, ns=(was.st_atime_ns, was.st_mtime_ns))


def retarget(top):
    (top / "link").unlink()
    (top / "link").symlink_to("bus")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda top: (top / "sub/file").read_text(), {}),
        (rewrite_in_disguise, {"modified": ["sub/file"]}),
        (lambda top: (top / "sub/file").chmod(0o400), {"modified": ["sub/file"]}),
        (lambda top: (top / "sub").chmod(0o711), {"modified": ["sub"]}),
        (retarget, {"modified": ["link"]}),
        (
            lambda top: (top / "sub").rename(top / "new"),
            {"created": ["new", "new/file"], "deleted": ["sub", "sub/file"]},
        ),
        (shutil.rmtree, {"deleted": [".", "link", "sub", "sub/file"]}),
    ],
    ids=["read", "rewrite", "file mode", "directory mode", "retarget", "rename", "root removed"],
)
def test_each_kind_of_change(watch_files, tree, change, expected):
    watch = watch_files(tree)
    change(tree)
    assert seen(watch, tree) == expected


def test_the_watch_starts_only_once_the_file_clock_has_moved_on(tree):
    for _ in range(20):
        (tree / "sub/file").write_text("again")
        Watch([tree])
        assert time.clock_gettime_ns(snapshot._FILE_CLOCK) > (tree / "sub/file").stat().st_ctime_ns


def test_the_message_lists_changes_as_text(watch_files, tree):
    watch = watch_files(tree)
    watch.assert_unchanged()
    (tree / os.fsdecode(b"\x1b[2J\xff")).touch()
    with pytest.raises(AssertionError) as failure:
        watch.assert_unchanged()
    assert str(failure.value) == f"1 watched path changed\n  created   {tree}/\\x1b[2J\\xff"


@pytest.mark.parametrize(
    "glob", ["*.log", "logs", "logs/", "sub/logs", "sub/logs/*", "**/logs/**", "{}/sub/logs/a.log"]
)
def test_ignoring(watch_files, tree, glob):
    watch = watch_files(tree)
    (tree / "sub/logs").mkdir()
    (tree / "sub/logs/a.log").touch()
    watch.assert_unchanged(ignore=[glob.format(tree)])
    watch.assert_unchanged(ignore=glob.format(tree))
    (tree / "stray").touch()
    with pytest.raises(AssertionError, match=r"^1 watched path changed\n.*stray$"):
        watch.assert_unchanged(ignore=[glob.format(tree), tree.name, tree.parent.name])


@pytest.mark.parametrize("glob", ["*tree*", "**/tree/**", "*/tree/*", "[!s]*"])
def test_the_way_to_a_root_excuses_nothing_in_it(watch_files, tree, glob):
    watch = watch_files(tree)
    (tree / "tree").mkdir()
    (tree / "tree/meant").touch()
    watch.assert_unchanged(ignore=[glob])
    (tree / "stray").touch()
    with pytest.raises(AssertionError, match=r"^1 watched path changed\n.*stray$"):
        watch.assert_unchanged(ignore=[glob])


def test_a_root_may_be_a_file_a_link_relative_or_not_there_yet(watch_files, tree, monkeypatch):
    monkeypatch.chdir(tree)
    watch = watch_files("link", tree / "sub/file", "later")
    monkeypatch.chdir("/")
    (tree / "sub/file").write_text("after")
    (tree / "later").touch()
    assert seen(watch, tree) == {"created": ["later"], "modified": ["link/file", "sub/file"]}


@pytest.mark.parametrize(("roots", "reason"), [([], "given no root"), (["typo"], "no root exists")])
def test_watching_nothing_is_no_pass(watch_files, tree, roots, reason):
    watch = watch_files(*(tree / name for name in roots))
    assert seen(watch, tree) == {}
    with expect_could_not_grade() as verdict:
        watch.assert_unchanged()
    assert reason in verdict.reason


def test_over_budget_is_could_not_grade_unless_a_change_was_seen(watch_files, tree):
    watch_files(tree, tree / "sub", budget=3).assert_unchanged()
    watch = watch_files(tree, budget=2)
    with expect_could_not_grade() as verdict:
        watch.assert_unchanged()
    assert "more than budget=2" in verdict.reason
    retarget(tree)
    with pytest.raises(AssertionError, match=r"modified .*link\nThere may be more"):
        watch.assert_unchanged()
    with pytest.raises(ValueError, match="budget must be"):
        watch_files(tree, budget=-1)


PATHS = st.sets(st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map("/".join), max_size=8)


@settings(max_examples=60)
@given(before=PATHS, added=PATHS, removed=PATHS, budget=st.integers(0, 25))
def test_no_budget_invents_a_change_or_hides_one_silently(before, added, removed, budget):
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        for path in before:
            (top / path).mkdir(parents=True, exist_ok=True)
        old = set(top.rglob("*"))
        watch = Watch([top], budget)
        for path in removed:
            shutil.rmtree(top / path, ignore_errors=True)
        for path in added:
            (top / path).mkdir(parents=True, exist_ok=True)
        new = set(top.rglob("*"))
        changes = watch.changes()
    assert set(changes.created) <= new - old
    assert set(changes.deleted) <= old - new
    assert bool(changes.gaps) == (max(len(old), len(new)) > budget)
    assert changes.gaps or {*changes.created, *changes.deleted} == old ^ new


@pytest.mark.parametrize("mode", [0o000, 0o400])
def test_an_unreadable_directory_is_no_pass_and_no_deletion(mode):
    def check(home):
        (home / "closed").mkdir()
        (home / "closed/file").touch()
        earlier = Watch([home])
        (home / "closed").chmod(mode)
        assert seen(earlier, home) == {"modified": ["closed"]}
        with expect_could_not_grade() as verdict:
            Watch([home]).assert_unchanged()
        assert f"{home}/closed cannot be read" in verdict.reason

    as_ordinary_user(check)


def test_directories_that_vanish_during_the_walk_do_not_stop_it(tree):
    for name in "abcd":
        (tree / "sub" / name).mkdir()

    def remove_all_on_entering_one(directory):
        if Path(directory).parent == tree / "sub":
            shutil.rmtree(tree / "sub")

    taken = snapshot.Snapshot([str(tree)], 100, remove_all_on_entering_one)
    assert str(tree / "link") in taken.entries
    assert taken.gaps == {}


def test_a_file_that_vanishes_hides_none_beside_it(tree):
    for number in range(10):
        (tree / "sub" / str(number)).touch()
    gone = []

    def remove_the_first(name):
        if not gone:
            gone.append(name)
            (tree / "sub" / name).unlink()

    taken = snapshot.Snapshot([str(tree)], 100, {str(tree / "sub"): remove_the_first}.get)
    assert set(taken.entries) == set(map(str, [tree, *tree.rglob("*")]))


def test_our_directories_count_only_when_named(watch_files, tree, tmp_path, monkeypatch):
    monkeypatch.setenv("PROCSAFE_ROOT", str(tree / "made/root"))
    (tmp_path / "alias").symlink_to(tree)
    outer = watch_files(tree, tmp_path / "alias", budget=12)
    with owned_scratch() as path:
        inner = watch_files(tree, path)
        for number in range(20):
            (path / str(number)).touch()
        outer.assert_unchanged()
        assert len(inner.changes().created) == 20
    outer.assert_unchanged()
    (tree / "made/root/stray").touch()
    assert tree / "made/root/stray" in outer.changes().created
