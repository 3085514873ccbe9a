"""Reading what changed from real repositories."""

import os

import pytest
from projects import commit, git

from pytest_procsafe._controls.gate import novelty
from pytest_procsafe._controls.gate.git import Difference, GitError
from pytest_procsafe._controls.source.sources import Sources


def add(repository, name, number):
    with (repository / name).open("a") as file:
        file.write(f"def test_{number}():\n    assert {number}\n")


def new(directory, ref="main"):
    difference = Difference.since(ref, directory)
    change = novelty.in_difference(difference, Sources(), lambda p: p.name.startswith("test_"))
    return sorted(assertion.source for assertion in change.assertions)


@pytest.fixture
def repository(tmp_path):
    path = tmp_path.resolve() / "repository"
    path.mkdir()
    add(path, "test_a.py", 0)
    add(path, "test_touched.py", 9)
    commit(path)
    git(path, "switch", "--create", "topic")
    return path


def everything_in(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def test_committed_staged_unstaged_and_untracked_count_and_nothing_is_written(repository):
    add(repository, "test_a.py", 1)
    add(repository, "test_b.py", 2)
    commit(repository)
    add(repository, "test_a.py", 3)
    git(repository, "add", "--all")
    add(repository, "test_a.py", 4)
    add(repository, 'test_ü "\n.py', 5)
    os.utime(repository / "test_touched.py", (1, 1))  # `git diff` would refresh the index for it
    before = everything_in(repository)
    assert new(repository) == [f"assert {number}" for number in range(1, 6)]
    assert everything_in(repository) == before


def test_what_happened_on_the_other_branch_since_is_left_out(repository):
    git(repository, "switch", "main")
    (repository / "test_a.py").write_text("")
    commit(repository)
    git(repository, "switch", "topic")
    assert new(repository) == []


def test_a_file_that_was_moved_without_telling_git_is_not_new(repository):
    (repository / "deeper").mkdir()
    (repository / "test_a.py").rename(repository / "deeper/test_b.py")
    assert new(repository) == []


@pytest.mark.parametrize("ref", ["no-such", "--output=written", "--all", "-h", "", "^main", "a..b"])
def test_an_unknown_ref_is_refused_and_never_an_option(repository, ref):
    before = everything_in(repository)
    with pytest.raises(GitError, match="git knows no commit"):
        new(repository, ref)
    assert everything_in(repository) == before


@pytest.mark.parametrize("branches", ["--single-branch", "--no-single-branch"])
def test_too_shallow_a_clone_is_told_how_to_fetch(repository, tmp_path, branches):
    commit(repository)
    git(tmp_path, "clone", "--depth=1", branches, repository.as_uri(), "clone")
    with pytest.raises(GitError, match="fetch-depth: 0"):
        new(tmp_path / "clone", "origin/main")


def test_a_project_that_the_repository_ignores_cannot_be_gated(repository):
    (repository / "__pycache__").mkdir()
    with pytest.raises(GitError, match="ignores"):
        new(repository / "__pycache__")


def test_the_variables_of_a_git_hook_do_not_mislead(repository, monkeypatch):
    (repository / "project").mkdir()
    add(repository, "project/test_b.py", 1)
    monkeypatch.setenv("GIT_DIR", str(repository / ".git"))
    assert new(repository / "project") == ["assert 1"]


@pytest.mark.parametrize("kind", ["LITERAL", "GLOB", "NOGLOB"])
def test_the_callers_way_with_pathspecs_hides_nothing(repository, monkeypatch, kind):
    (repository / "deeper").mkdir()
    add(repository, "deeper/test_b.py", 1)
    monkeypatch.setenv(f"GIT_{kind}_PATHSPECS", "1")
    assert new(repository) == ["assert 1"]


def test_tests_moved_from_a_module_that_is_gone_are_not_new_whatever_its_name(repository):
    add(repository, "mixins.py", 1)
    commit(repository)
    (repository / "mixins.py").rename(repository / "test_b.py")
    assert new(repository, "HEAD") == []


def test_taking_a_control_away_renews_a_helpers_assertion_in_an_unchanged_module(repository):
    (repository / "deeper").mkdir()
    (repository / "deeper/test_base.py").write_text("def check(n):\n    assert n == 2\n")
    test = "from deeper.test_base import check\n{}\ndef test():\n    check(2)\n"
    marker = "@pytest.mark.positive_control(broken)"
    (repository / "test_b.py").write_text(test.format(marker))
    commit(repository)
    (repository / "test_b.py").write_text(test.format(f"{marker}  # kept"))
    assert new(repository, "HEAD") == []
    (repository / "test_b.py").write_text(test.format(""))
    assert new(repository, "HEAD") == ["assert n == 2"]


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_a_file_that_git_was_told_not_to_look_at_is_read(repository, flag):
    git(repository, "update-index", flag, "test_a.py", "test_touched.py")
    add(repository, "test_a.py", 1)
    assert new(repository) == ["assert 1"]


def test_core_ignorestat_hides_nothing(repository):
    git(repository, "config", "core.ignoreStat", "true")
    add(repository, "test_a.py", 1)
    commit(repository)
    add(repository, "test_a.py", 2)
    assert new(repository) == ["assert 1", "assert 2"]


def test_a_merge_that_is_not_yet_committed_brings_nothing_new(repository):
    add(repository, "test_b.py", 1)
    commit(repository)
    git(repository, "switch", "main")
    add(repository, "test_a.py", 2)
    commit(repository)
    git(repository, "switch", "topic")
    git(repository, "merge", "--no-commit", "main")
    assert new(repository) == ["assert 1"]
