import os
import re
import stat
import time
from pathlib import Path

import pytest
from litter import DAY, as_ordinary_user, edit_owner, in_namespaces, reachable_directory

from pytest_procsafe import expect_could_not_grade
from pytest_procsafe.files import evidence
from pytest_procsafe.files.attempt import Attempt
from pytest_procsafe.files.names import run_name
from pytest_procsafe.files.retention import prune


def printed_places(result):
    return [Path(path) for path in re.findall(r"[Ee]vidence is (?:kept )?in (/.*)", result.output)]


def kept(suite, home=".procsafe/artifacts"):
    """The run's directory, and the content of each test's files in it."""
    [run] = (suite.path / home).glob("2*")
    files = (path for path in run.glob("*/**/*") if path.is_file())
    return run, {str(path.relative_to(run)).split(".py-")[1]: path.read_text() for path in files}


def test_what_did_not_pass_is_kept_and_its_message_says_where(suite, root, workers):
    suite.write(
        "test_a.py",
        """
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
        """,
    )
    suite.run(["git", "init", "-q"])
    result = suite.pytest(*workers, "--show-capture=no", "-Werror")

    not_passed = ["fails", "ungraded", "setup", "teardown", "leaks", "strict"]
    run, files = kept(suite)
    assert files == {f"test_{name}/scratch/log": "stopped" for name in not_passed} | {
        "test_artifacts/artifacts/result": "42"
    }
    places = {run / f"test_a.py-test_{name}" for name in not_passed}
    assert set(printed_places(result)) == {run, *places}
    assert len(list(run.glob("test_*"))) == len(files)
    assert f"Evidence is kept in {run}/test_a.py-test_fails" in suite.junit_path.read_text()
    assert {result.verdicts[f"test_deletes_{what}"] for what in ("it", "its_parent")} == {"pass"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in (run, run.parent, *places)} == {0o700}
    assert ".procsafe" not in suite.run(["git", "status", "--porcelain", "-uall"]).output
    assert os.listdir(root) == []


def test_childrens_redacted_output_is_kept_without_any_directory_fixture(suite, workers):
    suite.write(
        "test_a.py",
        """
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
        """,
    )
    result = suite.pytest(*workers)
    run, files = kept(suite)
    assert {re.sub(r"\d+", "PID", name): text.splitlines()[1] for name, text in files.items()} == {
        "test_fails/output/echo-PID.log": "client",
        "test_fails/output/sh-PID.log": "serving with password=***",
    }
    assert "CANARY" not in str(files)
    assert run / "test_a.py-test_fails" in printed_places(result)


def test_a_suite_that_uses_none_of_it_gets_no_file_and_no_import(suite, root):
    suite.write(
        "test_a.py",
        """
        import sys
        def test_fails(): assert False
        def test_imports():
            assert not {"filelock", "pytest_procsafe.files.owner"} & set(sys.modules)
        """,
    )
    result = suite.pytest(guard=False)
    assert result.verdicts == {"test_fails": "fail", "test_imports": "pass"}
    assert not root.exists()
    assert not (suite.path / ".procsafe").exists()


def test_a_socket_fits_whatever_the_tests_id(suite, workers):
    suite.write(
        "test_a.py",
        """
        import socket, pytest

        @pytest.mark.parametrize("case", ["x" * 200])
        def test_binds(case, scratch):
            with socket.socket(socket.AF_UNIX) as server:
                server.bind(str(scratch / ("s" * 50)))
        """,
    )
    with reachable_directory() as short:
        assert suite.pytest(*workers, env={"PROCSAFE_ROOT": "", "TMPDIR": str(short)}).code == 0


def test_long_ids_secrets_and_our_own_writes(suite, workers):
    suite.write(
        "test_a.py",
        """
        import shutil, pytest
        ids = ["é/" * 100 + "a", "é/" * 100 + "b", "token=CANARY", "../../up"]

        @pytest.mark.parametrize("case", ids)
        def test_long(case, watch_files, request):
            watch = watch_files(request.config.rootpath / "here")
            scratch, artifacts = map(request.getfixturevalue, ["scratch", "artifacts"])
            (artifacts / "case").write_text(str(ids.index(case)))
            watch.assert_unchanged()
            shutil.rmtree(scratch)
            watch.assert_unchanged()
        """,
    )
    suite.write("here/file", "")
    options = ("-o", "procsafe_artifacts=here/kept")
    result = suite.pytest(*workers, *options, env={"PROCSAFE_ROOT": "here/root"})
    assert result.code == 0
    files = kept(suite, "here/kept")[1]
    assert sorted(files.values()) == ["0", "1", "2", "3"]
    assert "CANARY" not in str(files)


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


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest 9 added subtests")
def test_a_failed_subtest_keeps_evidence(suite, workers):
    suite.write(
        "test_a.py",
        """
        import unittest, pytest

        class Case(unittest.TestCase):
            @pytest.fixture(autouse=True)
            def log(self, scratch): (scratch / "log").write_text("why")

            def test_sub(self):
                with self.subTest(): self.fail()
        """,
    )
    result = suite.pytest(*workers)
    run, files = kept(suite)
    assert files == {"Case-test_sub/scratch/log": "why"}
    assert printed_places(result) == [run / "test_a.py-Case-test_sub", run]


def test_a_crashed_runs_scratch_stays_for_the_next_to_see(suite, root):
    suite.write(
        "test_a.py",
        """
        import os
        def test_crash(scratch):
            (scratch / "log").write_text("last words")
            os._exit(3)
        def test_next(scratch): pass
        """,
    )
    suite.pytest("-k", "crash")
    assert suite.pytest("-k", "next").code == 0
    assert [log.read_text() for log in root.glob("*/tmp/log")] == ["last words"]


def test_fake_files_and_frozen_time_change_nothing(suite, root, owner):
    hidden, dead = owner(), owner().end()
    for each in (hidden, dead):
        edit_owner(each.entry, pid_namespace="pid:[1]", created=time.time() - 2 * DAY)
    recent = owner().end()
    suite.write(
        "test_a.py",
        """
        import freezegun, posix, pytest

        @pytest.fixture(scope="module", autouse=True)
        def fakes(fs_module):
            with freezegun.freeze_time("2100-01-01"):
                yield

        def test_first(): pass

        def test_passes(scratch, artifacts, watch_files):
            watch_files(scratch).assert_unchanged()

        def test_fails(scratch):
            posix.close(posix.open(f"{scratch}/real", posix.O_CREAT))
            assert False

        def test_last(): pass
        """,
    )
    suite.write(
        "test_b.py",
        """
        def test_afterwards(scratch, watch_files):
            watch = watch_files(scratch)
            (scratch / "new").write_text("real")
            assert [path.read_text() for path in watch.changes().created] == ["real"]
        """,
    )
    result = suite.pytest("-p", "fakefs")
    verdicts = result.verdicts
    assert (verdicts.pop("test_fails"), *verdicts.values()) == ("fail", *["pass"] * 4)
    assert kept(suite)[1] == {"test_fails/scratch/real": ""}
    assert set(root.iterdir()) == {hidden.entry, recent.entry}


def test_a_failing_tests_mocks_do_not_reach_its_evidence(suite):
    suite.write(
        "test_a.py",
        """
        import os
        def test_a(scratch, monkeypatch):
            (scratch / "log").write_text("why")
            for name in ("isdir", "exists", "lexists"):
                monkeypatch.setattr(os.path, name, lambda path: False)
            for name in ("mkdir", "rename", "scandir"):
                monkeypatch.setattr(os, name, None)
            assert False
        """,
    )
    result = suite.pytest()
    run, files = kept(suite)
    assert files == {"test_a/scratch/log": "why"}
    assert printed_places(result) == [run / "test_a.py-test_a", run]


def test_runs_are_pruned_but_other_files_stay_and_kept_tests_are_not_collected(suite, workers):
    suite.write("pytest.ini", "[pytest]\nprocsafe_artifacts = out put\n")
    suite.write(
        "test_a.py",
        """
        def test_writes(artifacts):
            (artifacts / "test_kept.py").write_text("def test_kept(): assert False")
        """,
    )
    theirs = [suite.write(f"out put/{name}", "mine") for name in ("notes", "reports/old")]
    old = finished_run(suite.path / "out put", age=2 * DAY)
    (old / "test_old.py").write_text("def test_old(): assert False")
    for file in theirs:
        os.utime(file, (0, 0))
    assert suite.pytest(*workers).verdicts == {"test_writes": "pass"}
    run, files = kept(suite, "out put")
    assert list(files) == ["test_writes/artifacts/test_kept.py"]
    assert set(os.listdir(run.parent)) == {"notes", "reports", run.name}
    assert [file.read_text() for file in theirs] == ["mine", "mine"]


def test_a_run_that_keeps_nothing_does_not_displace_the_newest(suite):
    newest = finished_run(suite.path / ".procsafe/artifacts", age=2 * DAY)
    suite.write("test_a.py", "def test_a(artifacts): pass")
    assert suite.pytest().code == 0
    assert list(newest.parent.iterdir()) == [newest]


def test_a_silent_run_such_as_a_controls_keeps_nothing(suite, root):
    suite.write(
        "test_a.py",
        """
        import pytest
        from pytest_procsafe.plugin.results import results

        @pytest.fixture(autouse=True)
        def silence(pytestconfig): results(pytestconfig).silent = True

        def test_a(scratch, artifacts):
            for directory in (scratch, artifacts):
                (directory / "file").touch()
            assert "the end" == "reached"
        """,
    )
    assert "E       AssertionError" in suite.pytest().output
    assert os.listdir(root) == []
    assert not (suite.path / ".procsafe").exists()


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
        attempt = Attempt("test_a", evidence.Run(f"{home}/project/kept/{run_name()}"))
        Path(attempt.scratch(), "log").touch()
        with expect_could_not_grade() as verdict:
            attempt.artifacts()
        assert "Set procsafe_artifacts" in verdict.reason
        return attempt.promise(False), attempt.end(False, []), os.listdir(home / "root")

    said = "Evidence could not be kept under procsafe_artifacts: Permission denied"
    assert as_ordinary_user(check) == (said, [f"test_a: {said}"], [])


def test_files_are_kept_as_they_are_as_an_ordinary_user():
    odd = os.fsdecode(b"a b/\xc3\xa9 \xff")
    content = b"\xef\xbb\xbftoken=secret\r\n\xff"

    def check(home):
        attempt = Attempt("test_a", evidence.Run(f"{home}/kept/{run_name()}"))
        for top in map(Path, (attempt.scratch(), attempt.artifacts())):
            (top / "empty/too").mkdir(parents=True)
            os.mkfifo(top / "empty/pipe")
            (top / "a b").mkdir()
            (top / odd).write_bytes(content)
            (top / odd).chmod(0o750)
            os.utime(top / odd, (1, 1))
            (top / "link").symlink_to(home)
            (top / "dangling").symlink_to("nowhere")
        Path(attempt.scratch(), "closed").mkdir(0)

        notes = attempt.end(False, [("server.log", "listening\n")])

        assert notes == ["test_a: could not keep: closed (Permission denied)"]
        assert Path(attempt.directory, "output/server.log").read_text() == "listening\n"
        for top in (Path(attempt.directory, name) for name in ("scratch", "artifacts")):
            assert sorted(os.listdir(top)) == ["a b", "dangling", "link"]
            assert (top / "link").readlink() == home
            status = (top / odd).stat()
            assert (stat.S_IMODE(status.st_mode), status.st_mtime) == (0o750, 1)
            assert (top / odd).read_bytes() == content
        assert os.listdir(home / "root") == []

    as_ordinary_user(check)


def test_what_is_too_big_is_said_and_costs_no_small_file(suite, workers):
    suite.write(
        "test_a.py",
        """
        import os
        def test_big(scratch):
            for name in ("core", "log"):
                (scratch / name).write_text("x")
            os.truncate(scratch / "core", 5 * 10**9)
            assert False
        """,
    )
    result = suite.pytest(*workers)
    assert "test_a.py::test_big: too big to keep: core (5.0 GB)" in result.output
    assert kept(suite)[1] == {"test_big/scratch/log": "x"}


def test_many_failures_cannot_fill_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(evidence, "MOST_FOR_A_PROCESS", 3_000_000)
    (tmp_path / "scratch").mkdir()
    (tmp_path / "scratch/big").write_bytes(bytes(2_000_000))
    (tmp_path / "scratch/log").write_bytes(b"small")
    run = evidence.Run(str(tmp_path))
    notes = [run.keep_tree(f"{tmp_path}/scratch", f"{tmp_path}/{name}") for name in "ab"]
    assert notes == [[], ["too big to keep: big (2.0 MB)"]]
    assert os.listdir(tmp_path / "b") == ["log"]


def finished_run(home, age, megabytes=0):
    run = evidence.Run(f"{home}/{run_name()}")
    with open(f"{run.new_directory('test_a')}/data", "wb") as file:
        file.truncate(megabytes * 10**6)
    run.finish()
    run.close()
    edit_owner(Path(run.path), created=time.time() - age)
    return Path(run.path)


@pytest.mark.parametrize(
    ("runs", "staying"),
    [
        ([(1, 1), (23, 1), (25, 1)], 2),
        ([(100, 1), (200, 1)], 1),
        ([(1, 30), (2, 30), (3, 30), (4, 0)], 2),
        ([(1, 500), (2, 0)], 1),
    ],
    ids=["age", "newest is old", "size", "newest is big"],
)
def test_retention(tmp_path, runs, staying):
    newest_first = [finished_run(tmp_path, hours * 3600, megabytes) for hours, megabytes in runs]
    prune(str(tmp_path))
    assert set(tmp_path.iterdir()) == set(newest_first[:staying])


def test_a_long_run_prunes_neither_itself_nor_a_newer_one(tmp_path):
    newer, long_run, _ = (finished_run(tmp_path, hours * 3600, 70) for hours in (1, 2, 3))
    holder = evidence.Run(str(long_run))
    holder.open()
    prune(str(tmp_path), current=str(long_run))
    holder.close()
    assert set(tmp_path.iterdir()) == {newer, long_run}


def test_only_our_own_unlocked_runs_are_pruned(tmp_path):
    newest, locked, renamed, unowned, _ = (finished_run(tmp_path, n * DAY) for n in range(2, 7))
    renamed = renamed.rename(tmp_path / "keep-this")
    (unowned / "OWNER").unlink()
    holder = evidence.Run(str(locked))
    holder.open()
    prune(str(tmp_path))
    holder.close()
    assert set(tmp_path.iterdir()) == {newest, locked, renamed, unowned}


def test_windows_gets_could_not_grade_and_no_crash(suite):
    suite.write(
        "test_a.py",
        """
        import sys, pytest
        from pytest_procsafe import owned_scratch

        @pytest.fixture(autouse=True)
        def windows(monkeypatch): monkeypatch.setattr(sys, "platform", "win32")

        def test_scratch(scratch): pass
        def test_artifacts(artifacts): pass
        def test_watch(watch_files): watch_files(".")
        def test_owned():
            with owned_scratch(): pass
        def test_no_posix_module_was_needed():
            assert "pytest_procsafe.files.directory" not in sys.modules
        """,
    )
    verdicts = suite.pytest(guard=False).verdicts
    assert verdicts.pop("test_no_posix_module_was_needed") == "pass"
    assert list(verdicts.values()) == ["could-not-grade"] * 4
