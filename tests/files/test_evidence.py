import os
import re
import stat
from pathlib import Path

import pytest
from litter import (
    NOBODY,
    as_ordinary_user,
    in_namespaces,
    kept,
    needs_root,
    printed_places,
    python,
    reachable_directory,
)
from suites import IMPATIENT, ONE_WORKER, PYTEST, XDIST, Suite

from pytest_procsafe import expect_could_not_grade
from pytest_procsafe._files.names import run_name
from pytest_procsafe._scratch import evidence
from pytest_procsafe._scratch.directory import ScratchSupply
from pytest_procsafe._scratch.files_of_test import FilesOfTest


def files_in(home):
    return FilesOfTest("test_a", evidence.RunDirectory(f"{home}/{run_name()}"), ScratchSupply())


VERDICTS = """
    import shutil, subprocess, pytest
    from pytest_procsafe import could_not_grade

    @pytest.fixture
    def log(scratch):
        (scratch / "log").write_text("started")
        yield
        (scratch / "log").write_text("stopped")

    @pytest.fixture
    def bad_setup(log): raise OSError
    @pytest.fixture
    def bad_teardown(log):
        yield
        raise OSError

    def test_passes(log): pass
    def test_skips(log): pytest.skip()
    @pytest.mark.xfail
    def test_xfails(log): assert False
    def test_fails(log): assert False
    def test_ungraded(log): could_not_grade("no server")
    def test_setup(bad_setup): pass
    def test_teardown(bad_teardown): pass
    def test_leaks(log): subprocess.run("sleep 600 &", shell=True)
    @pytest.mark.xfail(strict=True)
    def test_strict(log): pass
    def test_nothing_to_keep(scratch, artifacts):
        (artifacts / "empty").mkdir()
        assert False
    def test_artifacts(artifacts): (artifacts / "result").write_text("42")
    def test_deletes_it(scratch): shutil.rmtree(scratch)
    def test_deletes_its_parent(scratch, artifacts):
        shutil.rmtree(scratch.parent)
        shutil.rmtree(artifacts)
    """

CHILDREN = """
    import pytest
    from pytest_procsafe import Procs

    @pytest.fixture(scope="module")
    def server():
        with Procs() as procs:
            script = "echo serving with password=CANARY; sleep 600"
            yield procs.spawn(["sh", "-c", script], ready_output="serving")

    def test_earlier(procs): procs.run(["echo", "unrelated"])

    def test_fails(server, procs):
        procs.run(["echo", "client"])
        pytest.fail("no")
    """

SUBTEST = """
    import unittest, pytest

    class Case(unittest.TestCase):
        @pytest.fixture(autouse=True)
        def log(self, scratch): (scratch / "log").write_text("why")

        def test_sub(self):
            with self.subTest(): self.fail()
    """

SECRET = """
    from pytest_procsafe import keep_secret

    def test_a(scratch):
        secret = "SEC" + "RET é"
        (scratch / "config").write_text(f"login {secret}; token=as it is", "utf-8")
        (scratch / "database").write_text(f"\\0{secret}\\0", "utf-8")
        (scratch / secret).mkdir()
        (scratch / secret / "link").symlink_to(f"to {secret}")
        keep_secret(secret)
        assert False
    """

BIG = """
    import os
    def test_big(scratch):
        for name in ("core", "log"):
            (scratch / name).write_text("x")
        os.truncate(scratch / "core", 5 * 10**9)
        assert False
    """

LINK = """
    import os

    def test_a(scratch):
        scratch.rmdir()
        scratch.symlink_to(os.path.abspath("private"))
        assert "the end" == "reached"
    """

MOCKS = """
    import os

    def test_a(scratch, monkeypatch):
        (scratch / "log").write_text("why")
        for name in ("isdir", "exists", "lexists"):
            monkeypatch.setattr(os.path, name, lambda path: False)
        for name in ("mkdir", "rename", "scandir"):
            monkeypatch.setattr(os, name, None)
        assert False
    """


class Kept:
    """One run of all those files, and the evidence that it left."""

    def __init__(self, suite, options):
        self.suite = suite
        suite.write("private/key", "")
        files = {"verdicts": VERDICTS, "children": CHILDREN, "subtest": SUBTEST, "secret": SECRET}
        for name, text in (files | {"big": BIG, "link": LINK, "mocks": MOCKS}).items():
            suite.write(f"test_{name}.py", text)
        suite.run(["git", "init", "-q"])
        self.result = suite.pytest(*options, *IMPATIENT, "--show-capture=no", "-Werror")
        [self.run] = suite.path.glob(".procsafe/artifacts/*")

    def files(self, of):
        found = filter(Path.is_file, self.run.glob(f"test_{of}.py-*/**/*"))
        return {str(each).split(".py-")[1]: each.read_text("utf-8") for each in found}

    def printed_places(self, of):
        names = (each.name for each in printed_places(self.result) if each.parent == self.run)
        return [name.split(".py-")[1] for name in names if name.startswith(f"test_{of}.py-")]


@pytest.fixture(scope="module", params=[(), XDIST], ids=["serial", "xdist"])
def shared(request, new_suite):
    return Kept(new_suite(), request.param)


@pytest.mark.parametrize("name", ["fails", "ungraded", "setup", "teardown", "leaks", "strict"])
def test_what_did_not_pass_is_kept_and_its_message_says_where(shared, name):
    place = shared.run / f"test_verdicts.py-test_{name}"
    assert shared.files("verdicts")[f"test_{name}/scratch/log"] == "stopped"
    assert place.name.split(".py-")[1] in shared.printed_places("verdicts")
    assert f"Evidence is kept in {place}" in shared.suite.junit_path.read_text()
    assert stat.S_IMODE(place.stat().st_mode) == 0o700


def test_of_the_other_tests_only_artifacts_are_kept(shared):
    files = shared.files("verdicts")
    assert files.pop("test_artifacts/artifacts/result") == "42"
    assert len(files) == len(set(shared.printed_places("verdicts"))) == 6
    assert len(list(shared.run.glob("test_verdicts.py-*"))) == 7


def test_a_test_may_delete_its_directories(shared):
    assert shared.result.verdicts["test_deletes_it"] == "pass"
    assert shared.result.verdicts["test_deletes_its_parent"] == "pass"


def test_the_runs_evidence_is_named_private_and_ignored_and_no_scratch_stays(shared):
    assert shared.run in printed_places(shared.result)
    assert {stat.S_IMODE(each.stat().st_mode) for each in (shared.run, shared.run.parent)} == {
        0o700
    }
    assert ".procsafe" not in shared.suite.run(["git", "status", "--porcelain", "-uall"]).output
    assert os.listdir(shared.suite.env["PROCSAFE_ROOT"]) == []


def test_childrens_redacted_output_is_kept_without_any_directory_fixture(shared):
    files = shared.files("children")
    assert {re.sub(r"\d+", "PID", name): text.splitlines()[1] for name, text in files.items()} == {
        "test_fails/output/echo-PID.log": "client",
        "test_fails/output/sh-PID.log": "serving with password=***",
    }
    assert "CANARY" not in str(files)
    assert shared.printed_places("children") == ["test_fails"]


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest 9 added subtests")
def test_a_failed_subtest_keeps_evidence(shared):
    assert shared.files("subtest") == {"Case-test_sub/scratch/log": "why"}
    assert shared.printed_places("subtest") == ["Case-test_sub"]


def test_a_kept_secret_is_masked_in_the_copy(shared):
    assert shared.files("secret") == {
        "test_a/scratch/config": "login ***; token=as it is",
        "test_a/scratch/database": "\0*********\0",
    }
    assert os.readlink(shared.run / "test_secret.py-test_a/scratch/***/link") == "to ***"


def test_what_is_too_big_is_said_and_costs_no_small_file(shared):
    assert "test_big.py::test_big: too big to keep: core (5.0 GB)" in shared.result.output
    assert shared.files("big") == {"test_big/scratch/log": "x"}


def test_a_link_that_replaced_scratch_is_not_followed(shared):
    assert "'the end' == 'reached'" in shared.result.output
    assert list(shared.suite.path.rglob("key")) == [shared.suite.path / "private/key"]


def test_a_failing_tests_mocks_do_not_reach_its_evidence(shared):
    assert shared.files("mocks") == {"test_a/scratch/log": "why"}
    assert shared.printed_places("mocks") == ["test_a"]


def test_each_attempt_of_a_rerun_and_an_interrupted_test_keep_their_own(suite, root):
    suite.write(
        "test_a.py",
        """
        import pytest
        attempts = []

        @pytest.mark.flaky(reruns=2)
        def test_flaky(scratch):
            assert not list(scratch.iterdir())
            attempts.append(None)
            (scratch / "n").write_text(str(len(attempts)))
            assert len(attempts) == 3

        def test_stopped(scratch):
            (scratch / "n").write_text("so far")
            raise KeyboardInterrupt
        """,
    )
    result = suite.pytest("-p", "rerunfailures")
    run, files = kept(suite)
    assert files == {
        "test_flaky/scratch/n": "1",
        "test_flaky-2/scratch/n": "2",
        "test_stopped/scratch/n": "so far",
    }
    assert run in printed_places(result)
    assert os.listdir(root) == []


def test_a_test_that_takes_its_worker_down_keeps_its_evidence_with_secrets_masked(suite):
    suite.write(
        "test_a.py",
        """
        import os
        from pytest_procsafe import keep_secret

        def test_passes(scratch): (scratch / "log").write_text("fine")
        def test_bare(): os._exit(1)
        def test_crashes(scratch, artifacts):
            keep_secret("CANARY")
            (scratch / "log").write_text("last words CANARY")
            (artifacts / "result").write_text("so far")
            os._exit(1)
        """,
    )
    result = suite.pytest(*ONE_WORKER)
    run, files = kept(suite)
    assert files == {
        "test_crashes/scratch/log": "last words ***",
        "test_crashes/artifacts/result": "so far",
    }
    assert set(printed_places(result)) == {run / "test_a.py-test_crashes", run}


def test_an_interrupted_worker_has_its_evidence_named(suite):
    suite.write(
        "test_a.py",
        """
        def test_stopped(scratch):
            (scratch / "n").write_text("so far")
            raise KeyboardInterrupt
        """,
    )
    result = suite.pytest(*ONE_WORKER)
    run, files = kept(suite)
    assert files == {"test_stopped/scratch/n": "so far"}
    assert run in printed_places(result)


def test_a_bad_setting_is_refused_by_name(suite):
    result = suite.pytest("-o", "procsafe_artifacts=")
    assert result.code == pytest.ExitCode.USAGE_ERROR
    assert "procsafe_artifacts must be" in result.output


def test_a_full_disk_gives_clear_messages_and_no_wrong_verdict(suite):
    suite.write(
        "test_a.py",
        """
        import os
        def test_fails(scratch):
            (scratch / "log").write_text("why")
            assert False
        def test_passes(scratch): pass
        def test_artifacts(artifacts): pass
        def test_fills(monkeypatch): os.environ["PROCSAFE_ROOT"] = "full/root"
        def test_scratch(scratch): pass
        def test_no_litter(): assert os.listdir("full/root") == os.listdir("full/kept") == []
        """,
    )
    script = "mkdir full && mount -t tmpfs -o size=4k,mode=700 none full && echo > full/filler"
    command = suite.pytest_command("-o", "procsafe_artifacts=full/kept", guard=False)
    result = suite.run([*in_namespaces(), "sh", "-c", f'{script} && exec "$@"', "sh", *command])
    assert {test: verdict for test, verdict in result.verdicts.items() if verdict != "pass"} == {
        "test_fails": "fail",
        "test_artifacts": "could-not-grade",
        "test_scratch": "could-not-grade",
    }
    assert "could not be kept under procsafe_artifacts: No space left" in result.output
    assert "cannot make a scratch directory: [Errno 28] No space left" in result.output
    assert printed_places(result) == []


def test_a_read_only_project_as_an_ordinary_user():
    def check(home):
        (home / "project").mkdir(0o500)
        files = files_in(f"{home}/project/kept")
        Path(files.scratch(), "log").touch()
        with expect_could_not_grade() as verdict:
            files.artifacts()
        assert "Set procsafe_artifacts" in verdict.reason
        return files.promise(False), files.end(False, [], {}), os.listdir(home / "root")

    said = "Evidence could not be kept under procsafe_artifacts: Permission denied"
    assert as_ordinary_user(check) == (said, [f"test_a: {said}"], [])


def test_files_are_kept_as_they_are_as_an_ordinary_user():
    odd = os.fsdecode(b"a b/\xc3\xa9 \xff")
    content = b"\xef\xbb\xbftoken=secret\r\n\xff"

    def check(home):
        files = files_in(f"{home}/kept")
        for top in map(Path, (files.scratch(), files.artifacts())):
            (top / "empty/too").mkdir(parents=True)
            os.mkfifo(top / "empty/pipe")
            (top / "a b").mkdir()
            (top / odd).write_bytes(content)
            (top / odd).chmod(0o750)
            os.utime(top / odd, (1, 1))
            (top / "link").symlink_to(home)
            (top / "dangling").symlink_to("nowhere")
        Path(files.scratch(), "closed").mkdir(0)

        notes = files.end(False, [], {})

        assert notes == ["test_a: could not keep: closed (Permission denied)"]
        for top in (Path(files.directory, name) for name in ("scratch", "artifacts")):
            assert sorted(os.listdir(top)) == ["a b", "dangling", "link"]
            assert (top / "link").readlink() == home
            status = (top / odd).stat()
            assert (stat.S_IMODE(status.st_mode), status.st_mtime) == (0o750, 1)
            assert (top / odd).read_bytes() == content
        assert os.listdir(home / "root") == []

    as_ordinary_user(check)


@needs_root
@pytest.mark.parametrize(
    ("setting", "theirs"),
    [(".procsafe/artifacts", f".procsafe-{NOBODY}/artifacts"), ("kept", f"kept-{NOBODY}")],
)
def test_root_and_a_user_each_keep_their_own_in_one_checkout(setting, theirs):
    with reachable_directory() as top:
        suite = Suite(top)
        suite.write("pytest.ini", f"[pytest]\nprocsafe_artifacts = {setting}\n")
        suite.write(
            "test_a.py", "def test_a(scratch): (scratch / 'test_b.py').write_text('1/0'); 1/0"
        )
        for path in (top, *top.rglob("*")):
            os.chown(path, NOBODY, NOBODY)
        command = [*PYTEST, "-p", "pytest_procsafe", "-p", "no:cacheprovider"]
        as_user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        try:
            usable = suite.run(python("import pytest_procsafe, pytest"), **as_user).code == 0
        except PermissionError:
            usable = False
        if not usable:
            pytest.skip("another user cannot run this Python")

        for home, user in ((setting, {}), (theirs, as_user), (setting, {})):
            result = suite.run(command, env={"PROCSAFE_ROOT": ""}, **user)
            place, run = printed_places(result)
            assert (result.code, run.parent) == (1, suite.path / home)
            assert (place / "scratch/test_b.py").stat().st_uid == user.get("user", 0)


def test_many_failures_cannot_fill_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(evidence, "MOST_FOR_A_PROCESS", 3_000_000)
    (tmp_path / "scratch").mkdir()
    (tmp_path / "scratch/big").write_bytes(bytes(2_000_000))
    (tmp_path / "scratch/log").write_bytes(b"small")
    run = evidence.RunDirectory(str(tmp_path))
    notes = [run.keep_tree(f"{tmp_path}/scratch", f"{tmp_path}/{name}") for name in "ab"]
    assert notes == [[], ["too big to keep: big (2.0 MB)"]]
    assert os.listdir(tmp_path / "b") == ["log"]
