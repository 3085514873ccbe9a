"""Who is blamed, and the ways to say that a process is meant."""

import json
import re
import sys

import pytest
from suites import IMPATIENT, ONE_WORKER, PATIENT, PROCSAFE, XDIST, wait_for


def test_a_fixture_is_named_once_and_its_tests_pass(suite, worker):
    suite.write(
        "test_it.py",
        """
        import plant, pytest

        @pytest.fixture(scope="module")
        def server():
            plant.daemon()

        @pytest.fixture
        def client():
            plant.child()

        def test_first(server): pass
        def test_with_client(client): pass
        def test_last(server): pass
        """,
    )
    result = suite.pytest(*IMPATIENT, *worker)
    assert sorted(result.blamed) == ["client", "server"]
    assert result.verdicts == {
        "test_first": "pass",
        "test_with_client": "fail",
        "test_last": "pass",
    }
    assert result.output.count("_ LEAK in fixture server _") == 1
    assert (result.code, result.report["verdict"]) == (1, "fail")
    assert "\nFAILED LEAK in fixture server - 1 process outlived" in result.output
    assert " 2 failed, 2 passed in " in result.output
    assert result.junit_results("LEAK in fixture server") == ["failure"]


def test_a_leak_does_not_hide_behind_a_wider_teardown(suite):
    suite.write(
        "test_it.py",
        """
        import plant, pytest

        @pytest.fixture(scope="session")
        def lazy():
            yield plant.child
            plant.end(plant.kept[0])

        def test_alone(lazy):
            lazy()
        """,
    )
    assert suite.pytest(*IMPATIENT).blamed == ["test_alone"]


def test_an_orphan_that_proves_nothing_goes_to_the_widest_live_owner(suite):
    suite.write(
        "test_it.py",
        """
        import plant, pytest

        @pytest.fixture(scope="module")
        def server():
            process = plant.child()
            yield
            plant.end(process)

        def test_alone():
            plant.daemon(before=plant.DROP_MARK)

        def test_beside_a_server(server):
            plant.daemon(before=plant.DROP_MARK)
        """,
    )
    result = suite.pytest(*IMPATIENT)
    assert result.blamed == ["test_alone", "server"]
    assert "Nothing proves whose orphan" in result.output


@pytest.mark.parametrize(
    ("backend", "workers"),
    [("keeper", XDIST), ("portable", ()), ("portable", ONE_WORKER)],
    ids=["keeper, xdist", "portable", "portable, xdist"],
)
def test_the_runs_own_leak_turns_a_pass_into_a_fail(suite, workers, backend):
    suite.write("test_it.py", "import plant\nplant.daemon()\ndef test_it(): pass")
    result = suite.pytest(*IMPATIENT, *workers, "-o", f"procsafe_backend={backend}")
    assert (result.code, result.report["verdict"]) == (1, "fail")
    assert result.verdicts == {"test_it": "pass"}
    assert result.blamed == [None] * (2 if workers == XDIST else 1)
    assert "LEAK in the run" in result.output
    assert "failure" in result.junit_results("LEAK in the run")


def test_the_runs_own_leak_outranks_could_not_grade(suite):
    suite.write("test_it.py", "import plant, pytest\nplant.child()\ndef test_it(): pytest.skip()")
    assert suite.pytest(*IMPATIENT, "-o", "procsafe_could_not_grade_exit=125").code == 1


def test_hand_over(suite):
    suite.write(
        "test_a.py",
        """
        import atexit, subprocess, plant, pytest
        from pytest_procsafe import hand_over

        @pytest.fixture(scope="module")
        def lazy():
            yield
            plant.end(plant.kept[0])

        def test_to_the_module(lazy):
            hand_over(plant.child(), scope="module")

        def test_forgotten():
            hand_over(plant.daemon(), scope="class")

        def test_to_the_session():
            global shell
            shell = plant.child(["sh"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
            hand_over(shell)
            atexit.register(plant.end, shell)

        def test_its_later_orphans_go_with_it():
            shell.stdin.write(b"(sleep 300 & echo $!)\\n")
            atexit.register(plant.end, int(shell.stdout.readline()))

        def test_bad_scope():
            with pytest.raises(ValueError, match="scope must be"):
                hand_over(shell, scope="forever")
        """,
    )
    result = suite.pytest(*IMPATIENT)
    assert list(result.verdicts.values()) == ["pass"] * 5
    assert (result.code, result.blamed) == (1, ["test_a.py"])


LEAKY = """
    import plant, pytest

    @pytest.fixture(scope="session")
    def server():
        plant.child()

    @pytest.mark.parametrize("word", ["é b"])
    def test_leaks(server, word):
        plant.child()
    """


@pytest.mark.parametrize("file", ["pytest.ini", "pyproject.toml"])
def test_warn_mode_prints_a_setting_that_works_when_pasted(suite, file):
    (suite.path / "pytest.ini").unlink()
    header = "[pytest]\n" if file == "pytest.ini" else "[tool.pytest.ini_options]\n"
    suite.write(file, header)
    suite.write("test_it.py", LEAKY)
    warned = suite.pytest(*IMPATIENT, "--procsafe-leaks=warn")
    assert (warned.code, warned.report["verdict"], len(warned.blamed)) == (0, "pass", 2)
    setting = warned.output.partition(f"put this in {file}:\n\n")[2].partition("\n\n")[0]
    suite.write(file, header + setting + "\n")
    known = suite.pytest(*IMPATIENT)
    assert known.code == 0
    assert [leak["status"] for leak in known.report["leaks"]] == ["known", "known"]
    assert "Known leaks:" in known.output
    assert "no longer leaking" not in known.output


def test_an_excuse_that_is_no_longer_needed_is_pointed_out(suite, workers):
    suite.write(
        "pytest.ini",
        """
        [pytest]
        procsafe_known_leaks =
            test_it.py::test_mended
            test_it.py::test_sometimes
            test_it.py::test_skipped
            test_it.py::test_removed
        """,
    )
    suite.write(
        "test_it.py",
        """
        import plant, pytest

        def test_mended(): pass
        def test_skipped(): pytest.skip()

        @pytest.mark.parametrize("leaks", [True, False])
        def test_sometimes(leaks):
            if leaks:
                plant.child()

        @pytest.mark.leaves_processes(reason="old")
        def test_marked_but_mended(): pass

        @pytest.mark.leaves_processes(reason="still")
        def test_marked(): plant.child()
        """,
    )
    result = suite.pytest(*IMPATIENT, *workers)
    assert result.code == 0
    stale = result.output.partition("no longer leaking:\n")[2].partition("\n\n")[0].splitlines()
    assert sorted(line.strip() for line in stale) == [
        "test_it.py::test_mended",
        "test_it.py::test_removed",
        "the leaves_processes marker on test_it.py::test_marked_but_mended",
    ]


@pytest.mark.parametrize(
    ("way", "worker"),
    [("setting", ()), ("setting", ONE_WORKER), ("hook", ())],
    ids=["setting", "setting, xdist", "hook"],
)
def test_what_may_outlive_the_run_does_with_its_descendants(suite, worker, way):
    if way == "setting":
        suite.write("pytest.ini", "[pytest]\nprocsafe_may_outlive = * build-daemon")
    else:
        hook = "def pytest_procsafe_may_outlive(argv): return argv[-1] == 'build-daemon' or None"
        suite.write("conftest.py", hook)
    suite.write(
        "test_it.py",
        """
        import subprocess, plant

        def test_it():
            shell = ["sh", "-c", "sleep 300 & echo; wait", "build-daemon"]
            plant.child(shell, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout.readline()
        """,
    )
    try:
        result = suite.run([*PROCSAFE, "run", *suite.pytest_command(*PATIENT, *worker)])
        assert (result.code, result.blamed) == (0, [])
        assert sorted(process.name() for process in suite.survivors()) == ["sh", "sleep"]
    finally:
        for process in suite.survivors():
            process.kill()
        wait_for(lambda: not suite.survivors())


BAD_SETTINGS = [
    "procsafe_grace=soon",
    "procsafe_grace=-1",
    "procsafe_stop=never",
    "procsafe_leaks=maybe",
    "procsafe_backend=cgroup",
    "procsafe_may_outlive=gradle*, sleep*",
    "procsafe_may_outlive='gradle*'",
    'procsafe_may_outlive=["gradle*", "sleep*"]',
    "procsafe_may_outlive=[gradle*]",
    "procsafe_known_leaks=a.py::test_a, a.py::test_b",
    "procsafe_could_not_grade_exit=0",
]
TRIES_EACH = """
import contextlib, io, json, sys, pytest
def run(setting):
    with contextlib.redirect_stderr(io.StringIO()) as said:
        return pytest.main(["-pprocsafe", "-o", setting]), said.getvalue()
print(json.dumps({setting: run(setting) for setting in sys.argv[1:]}))
"""


@pytest.fixture(scope="module")
def refusals(new_suite):
    output = new_suite().run([sys.executable, "-c", TRIES_EACH, *BAD_SETTINGS]).output
    return json.loads(output.splitlines()[-1])


@pytest.mark.parametrize("setting", BAD_SETTINGS)
def test_a_bad_setting_is_a_usage_error_that_names_its_key(refusals, setting):
    code, said = refusals[setting]
    assert code == 4
    assert f"ERROR: {setting.partition('=')[0]}" in said


def test_settings_are_read_from_toml_as_windows_saves_it(suite):
    (suite.path / "pytest.ini").unlink()
    (suite.path / "pyproject.toml").write_bytes(
        b"[tool.pytest.ini_options]\r\nprocsafe_grace = 0.25\r\nprocsafe_leaks = 'warn'\r\n"
    )
    suite.write("test_it.py", "import plant\ndef test_it(): plant.child()")
    result = suite.pytest()
    assert result.code == 0
    assert "by more than 0.25 s" in result.output


@pytest.mark.parametrize("backend", ["keeper", "portable"])
def test_the_runs_own_are_judged_after_its_atexit_handlers(suite, backend):
    suite.write(
        "test_it.py",
        """
        import atexit, plant
        atexit.register(plant.end, plant.child())
        plant.child(["sleep", "301"])
        def test_it(): pass
        """,
    )
    result = suite.pytest(*IMPATIENT, "-o", f"procsafe_backend={backend}")
    assert (result.code, [leak["command"] for leak in result.report["leaks"]]) == (1, ["sleep 301"])


@pytest.mark.parametrize("backend", ["keeper", "portable"])
def test_a_procs_that_nobody_closes_leaks(suite, backend):
    suite.write(
        "test_it.py",
        "import plant, pytest_procsafe\ndef test_it(): pytest_procsafe.Procs().spawn(plant.NAP)",
    )
    result = suite.pytest(*IMPATIENT, "-o", f"procsafe_backend={backend}")
    assert (result.code, result.blamed) == (1, ["test_it"])


def test_a_worker_that_was_handed_over_and_forgotten_does_not_hang_the_exit(suite):
    suite.write(
        "test_it.py",
        """
        import multiprocessing, time, pytest_procsafe

        def test_it():
            worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[300])
            worker.start()
            pytest_procsafe.hand_over(worker)
        """,
    )
    result = suite.pytest(*IMPATIENT)
    assert (result.code, result.blamed) == (1, [None])


def test_a_wide_procs_is_a_wide_owner_for_an_orphan_that_proves_nothing(suite):
    suite.write(
        "test_it.py",
        """
        import plant, pytest, pytest_procsafe

        @pytest.fixture(scope="module")
        def server():
            with pytest_procsafe.Procs() as procs:
                yield procs.spawn(plant.NAP)

        def test_it(server):
            plant.daemon(before=plant.DROP_MARK)
        """,
    )
    assert suite.pytest(*IMPATIENT).code == 0


def test_a_process_handed_to_a_module_outside_the_rootdir(suite):
    suite.write(
        "test_it.py",
        "import plant, pytest_procsafe as p\ndef test_it(): p.hand_over(plant.child(), 'module')",
    )
    suite.write("elsewhere/pytest.ini", "[pytest]")
    result = suite.pytest(*IMPATIENT, "-c", "elsewhere/pytest.ini", "test_it.py")
    assert (result.code, len(result.blamed)) == (1, 1)
    assert re.search(r"1 process outlived the module of \S*test_it.py by", result.output)


def test_a_known_leak_in_a_directory_with_brackets_covers_its_cases(suite):
    suite.write("pytest.ini", "[pytest]\npythonpath=.\nprocsafe_known_leaks=[id]/test_a.py::test_a")
    suite.write(
        "[id]/test_a.py",
        """
        import plant, pytest
        @pytest.mark.parametrize("word", ["a::b]@c"])
        def test_a(word): plant.child()
        """,
    )
    result = suite.pytest(*IMPATIENT)
    assert (result.code, [leak["status"] for leak in result.report["leaks"]]) == (0, ["known"])
    assert "no longer leaking" not in result.output


def test_an_excuse_is_not_stale_because_its_leaking_case_was_deselected(suite):
    suite.write("pytest.ini", "[pytest]\nprocsafe_known_leaks = test_it.py::test_it")
    suite.write(
        "test_it.py",
        """
        import plant, pytest
        @pytest.mark.parametrize("leaks", [True, False])
        def test_it(leaks): leaks and plant.child()
        """,
    )
    result = suite.pytest("-k", "False")
    assert (result.verdicts, "no longer" in result.output) == ({"test_it[False]": "pass"}, False)


FIXTURE_LEAKS = """
    import plant, pytest

    @pytest.fixture(scope="module")
    def server():
        plant.daemon()

    def test_uses_it(server): pass
    def test_innocent(): pass
    def test_fails(): assert False
    """


def test_last_failed_runs_the_tests_of_a_fixture_that_leaked(suite, worker):
    suite.write("test_it.py", FIXTURE_LEAKS)
    suite.pytest(*IMPATIENT, *worker)
    again = suite.pytest(*IMPATIENT, "--lf")
    assert (sorted(again.verdicts), again.blamed) == (["test_fails", "test_uses_it"], ["server"])


def test_no_summary_still_shows_a_fixtures_leak(suite):
    suite.write("test_it.py", FIXTURE_LEAKS)
    output = suite.pytest(*IMPATIENT, "--no-summary").output
    assert output.count("_ LEAK in fixture server _") == 1
    assert (" 2 failed, 2 passed in " in output, "FAILURES" in output) == (True, False)


def test_a_fork_servers_workers_have_their_own_lines_and_orphans(suite, scratch):
    suite.write(
        "test_it.py",
        """
        import multiprocessing, os, time, plant, pytest, subprocess
        Process = multiprocessing.get_context("forkserver").Process

        @pytest.fixture(scope="session", autouse=True)
        def server():
            process = subprocess.Popen(plant.NAP)
            yield
            plant.end(process)

        def test_first(): Process(target=time.sleep, args=[300]).start()
        def test_second(): Process(target=time.sleep, args=[300]).start()
        def test_daemon():
            worker = Process(target=os.system, args=["env -i setsid sleep 300 &"])
            worker.start()
            worker.join()
        """,
    )
    result = suite.pytest(*IMPATIENT, env={"TMPDIR": str(scratch)})  # short, for its socket
    assert dict(
        zip(result.blamed, (each["started_at"] for each in result.report["leaks"]), strict=True)
    ) == {
        "test_first": "test_it.py:10",
        "test_second": "test_it.py:11",
        "test_daemon": "test_it.py:14",
    }
