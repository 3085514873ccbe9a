import os
import time

import pytest
from litter import (
    DAY,
    edit_owner,
    in_namespaces,
    kept,
    reachable_directory,
)
from suites import XDIST


def test_a_suite_that_uses_none_of_it_gets_no_file_and_no_import(suite, root):
    suite.write(
        "test_a.py",
        """
        import sys
        def test_fails(): assert False
        def test_imports():
            assert not {"filelock", "pytest_procsafe._files.owner_file"} & set(sys.modules)
        """,
    )
    result = suite.pytest(guard=False)
    assert result.verdicts == {"test_fails": "fail", "test_imports": "pass"}
    assert not root.exists()
    assert not (suite.path / ".procsafe").exists()


def test_a_socket_fits_whatever_the_tests_id(suite):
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
        assert suite.pytest(env={"PROCSAFE_ROOT": "", "TMPDIR": str(short)}).code == 0


def test_long_ids_secrets_and_our_own_writes_in_two_workers(suite):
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
    result = suite.pytest(*XDIST, *options, env={"PROCSAFE_ROOT": "here/root"})
    assert result.code == 0
    files = kept(suite, "here/kept")[1]
    assert sorted(files.values()) == ["0", "1", "2", "3"]
    assert "CANARY" not in str(files)


def test_what_is_left_mounted_on_a_tests_own_directory_is_untouched(suite):
    suite.write(
        "test_a.py",
        """
        import subprocess, pytest

        @pytest.mark.parametrize("fixture", ["scratch", "artifacts"])
        @pytest.mark.parametrize("passes", [True, False])
        def test_mounts(fixture, passes, request):
            point = request.getfixturevalue(fixture)
            subprocess.run(["mount", "--bind", "outside", point], check=True)
            assert passes
        """,
    )
    outside = suite.write("outside/file", "precious").parent
    (outside / "empty").mkdir()
    result = suite.run([*in_namespaces(), *suite.pytest_command()])
    assert sorted(os.listdir(outside)) == ["empty", "file"]
    assert sorted(result.verdicts.values()) == ["fail", "fail", "pass", "pass"]
    assert result.output.count("a mount point") == 2
    assert kept(suite)[1] == {}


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


def test_a_controls_trial_keeps_nothing(suite, root):
    suite.write(
        "test_a.py",
        """
        import pytest
        from pytest_procsafe import sabotage

        def answer(): return 42

        @pytest.mark.positive_control(sabotage.returns("test_a.answer", 0))
        def test_a(scratch, artifacts):
            for directory in (scratch, artifacts):
                (directory / str(answer())).touch()
            assert answer() == 42
        """,
    )
    result = suite.pytest("--procsafe-controls")
    assert list(result.verdicts.values()) == ["pass", "pass"]
    assert kept(suite)[1] == {"test_a/artifacts/42": ""}
    assert os.listdir(root) == []


def test_windows_gets_could_not_grade_and_no_crash(suite):
    suite.write(
        "conftest.py",
        """
        import pytest, unittest.mock

        @pytest.hookimpl(wrapper=True)
        def pytest_collection_finish():
            with unittest.mock.patch("sys.platform", "win32"):
                return (yield)
        """,
    )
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
            assert "pytest_procsafe._files.directory" not in sys.modules
        """,
    )
    verdicts = suite.pytest(guard=False).verdicts
    assert verdicts.pop("test_no_posix_module_was_needed") == "pass"
    assert list(verdicts.values()) == ["could-not-grade"] * 4


def test_the_first_test_to_use_scratch_gains_only_the_descriptor_of_its_lock(suite):
    suite.write(
        "test_a.py",
        """
        import os, pytest

        @pytest.fixture(autouse=True)
        def counts():
            before = len(os.listdir("/proc/self/fd"))
            yield
            assert len(os.listdir("/proc/self/fd")) == before + 1

        def test_it(scratch): pass
        """,
    )
    assert suite.pytest(guard=False).verdicts == {"test_it": "pass"}


AFTER_ANOTHER_TEST = {
    "left a file": "(scratch / 'file').touch()",
    "deleted its scratch": "scratch.rmdir()",
    "put a link in its place": "scratch.rmdir(); scratch.symlink_to(OUTSIDE)",
    "put a link in its parent's": "swap(scratch.parent, OUTSIDE)",
    "put a link in OWNER's": "swap(scratch.parent / 'OWNER', OUTSIDE / 'tmp/file')",
    "wrote beside it": "(scratch.parent / 't02').mkdir()",
    "opened its parent": "scratch.parent.chmod(0o777)",
    "deleted the root": "shutil.rmtree(scratch.parent.parent)",
    "took another root": "os.environ['PROCSAFE_ROOT'] += '-2'",
    "closed our lock": "os.closerange(lock_of(scratch), lock_of(scratch) + 1)",
}


@pytest.fixture(scope="module")
def successors(new_suite):
    """A run in which each of those tests is followed by one that checks its own scratch."""
    suite = new_suite()
    suite.write("outside/tmp/file", "precious")
    suite.write(
        "test_a.py",
        f"""
        import fcntl, json, os, pathlib, shutil, pytest

        OUTSIDE, CASES, seen = pathlib.Path("outside").absolute(), {AFTER_ANOTHER_TEST}, []

        def swap(path, target):
            path.rename(OUTSIDE.parent / f"moved-{{path.name}}")
            path.symlink_to(target)

        def lock_of(scratch):
            links = pathlib.Path("/proc/self/fd").iterdir()
            return next(int(each.name) for each in links if each.resolve() == scratch.parent)

        PAIRS = [each for case in CASES for each in (f"one that {{case}}", case)]

        @pytest.mark.parametrize("case", [*PAIRS, *range(101)])
        def test_it(scratch, case, request):
            seen.append(scratch)
            if str(case).startswith("one that "):
                return exec(CASES[case.removeprefix("one that ")])
            assert (os.listdir(scratch), seen.count(scratch)) == ([], 1)
            assert str(scratch)[:-13] == os.environ["PROCSAFE_ROOT"]
            assert sorted(os.listdir(scratch.parent)) == ["OWNER", scratch.name]
            assert scratch.stat().st_mode == scratch.parent.stat().st_mode == 0o40700
            assert json.loads((scratch.parent / "OWNER").read_text())["test"] == request.node.nodeid
            lock_of(scratch)

        def test_parents_are_shared():
            assert len({{each.parent for each in seen[-101:]}}) == 2
        """,
    )
    return suite, suite.pytest().verdicts


@pytest.mark.parametrize("case", AFTER_ANOTHER_TEST)
def test_scratch_is_as_new_after_a_test_that(successors, case):
    assert successors[1][f"test_it[{case}]"] == "pass"


def test_a_hundred_tests_share_a_parent_which_goes_with_the_run(successors):
    suite, verdicts = successors
    assert set(verdicts.values()) == {"pass"}
    assert list(suite.path.parent.glob("root*/*")) == []
    assert (suite.path / "outside/tmp/file").read_text() == "precious"
