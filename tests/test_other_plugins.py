"""Each of these works as it does without us, and a leak is still caught beside it."""

import sys
import textwrap

import pytest
from suites import IMPATIENT

LEAK = "import plant, pytest\ndef test_leaks(): plant.child()\n"


@pytest.fixture
def suite(suite):
    suite.use("plant.py")
    yield suite
    assert suite.survivors() == []


def run(suite, tests, *args):
    suite.write("test_it.py", LEAK + textwrap.dedent(tests))
    result = suite.pytest(*IMPATIENT, *args)
    assert (result.code, result.report["backend"]) == (1, "keeper")
    assert result.verdicts["test_leaks"] == "fail"
    return result


def test_pytest_cov(suite, worker):
    suite.write("app.py", "def used():\n    return 1\n\ndef unused():\n    return 2\n")
    result = run(
        suite, "def test_it(): import app; app.used()", "-ppytest_cov", "--cov=app", *worker
    )
    assert "TOTAL 4 1 75%" in " ".join(result.output.split())


def test_coverage_run(suite):
    suite.write("test_it.py", LEAK + "def unused():\n    pass\n")
    coverage = [sys.executable, "-m", "coverage"]
    arguments = suite.pytest_command(*IMPATIENT)[1:]
    result = suite.run([*coverage, "run", "--parallel-mode", "--include=test_it.py", *arguments])
    assert (result.code, result.report["backend"]) == (1, "keeper")
    assert len(list(suite.path.glob(".coverage.*"))) == 1
    suite.run([*coverage, "combine"])
    assert "TOTAL 4 1 75%" in " ".join(suite.run([*coverage, "report"]).output.split())


def test_pytest_timeout(suite):
    tests = "@pytest.mark.timeout(0.2, func_only=True)\ndef test_hangs(): plant.hang()"
    result = run(suite, tests, "-ptimeout")
    assert result.verdicts["test_hangs"] == "fail"
    assert "Timeout" in result.output


ASYNC = """
    import asyncio
    from pytest_procsafe import require

    @pytest.fixture
    def anyio_backend(): return "asyncio"

    @MARK
    async def test_waits():
        process = await asyncio.create_subprocess_exec("sh", "-c", "exit 7")
        assert await process.wait() == 7

    @MARK
    async def test_async_leak():
        await (await asyncio.create_subprocess_shell("sleep 300 &")).wait()

    @MARK
    async def test_ungraded():
        async def check(): require(False, "why")
        async with asyncio.TaskGroup() as group:
            group.create_task(check())
    """


@pytest.mark.parametrize("plugin", ["asyncio", "anyio"])
def test_async_plugins(suite, plugin):
    result = run(suite, ASYNC.replace("MARK", f"pytest.mark.{plugin}"), "-p", plugin)
    assert result.blamed == ["test_leaks", "test_async_leak"]
    verdicts = result.verdicts
    assert (verdicts["test_waits"], verdicts["test_ungraded"]) == ("pass", "could-not-grade")


def test_a_rerun_mends_a_flaky_test_but_not_a_leak(suite, worker):
    tests = """
        attempts = []

        def test_flaky():
            attempts.append("flaky")
            assert attempts.count("flaky") == 2

        def test_leaks_and_fails_once():
            attempts.append("leaky")
            if attempts.count("leaky") == 1:
                plant.child()
                assert False
        """
    result = run(suite, tests, "-prerunfailures", "--reruns=1", *worker)
    assert result.verdicts["test_flaky"] == "pass"
    assert result.verdicts["test_leaks_and_fails_once"] == "fail"
    assert result.blamed.count("test_leaks_and_fails_once") == 1


def test_pytest_randomly(suite):
    tests = "@pytest.mark.parametrize('n', range(9))\ndef test_clean(n): plant.end(plant.child())"
    result = run(suite, tests, "-prandomly", "--randomly-seed=1")
    assert result.blamed == ["test_leaks"]


def test_hypothesis(suite):
    tests = """
        from hypothesis import given, settings, strategies as st
        from pytest_procsafe import Procs, require

        @settings(max_examples=5, deadline=None)
        @given(st.integers())
        def test_examples(n):
            with Procs() as procs:
                procs.spawn(plant.NAP)

        @given(st.integers())
        def test_ungraded(n):
            require(n < 5, "too large")
        """
    verdicts = run(suite, tests, "-phypothesispytest").verdicts
    assert (verdicts["test_examples"], verdicts["test_ungraded"]) == ("pass", "could-not-grade")


def test_doctests(suite):
    tests = '''
        def leaky():
            """
            >>> _ = plant.daemon()
            """

        def ungraded():
            """
            >>> import pytest_procsafe
            >>> pytest_procsafe.require(False, "why")
            """
        '''
    result = run(suite, tests, "--doctest-modules")
    assert sorted(result.blamed) == ["test_it.leaky", "test_leaks"]
    assert result.verdicts["test_it.ungraded"] == "could-not-grade"


def test_pyfakefs_and_freezegun_beside_procs(suite):
    tests = """
        import freezegun

        def test_fake_files(procs, request):
            child = procs.spawn(plant.NAP)
            request.getfixturevalue("fs")
            procs.assert_alive(child)
            child.stop()
            procs.assert_gone(child)

        @freezegun.freeze_time("2001-01-01")
        def test_frozen_clock(procs):
            assert procs.run(plant.NAP, timeout=0.05).timed_out
        """
    verdicts = run(suite, tests, "-ppyfakefs.pytest_plugin").verdicts
    assert (verdicts["test_fake_files"], verdicts["test_frozen_clock"]) == ("pass", "pass")


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")
def test_subtests(suite, worker):
    tests = """
        from pytest_procsafe import require

        def test_one_ungraded(subtests):
            for n in range(3):
                with subtests.test(n=n):
                    require(n != 1, "why")

        def test_one_fails(subtests):
            for n in range(3):
                with subtests.test(n=n):
                    require(n != 1, "why")
                    assert n != 2

        def test_all_pass(subtests):
            with subtests.test():
                plant.end(plant.child())
        """
    assert run(suite, tests, *worker).verdicts == {
        "test_leaks": "fail",
        "test_one_ungraded": "could-not-grade",
        "test_one_fails": "fail",
        "test_all_pass": "pass",
    }


def test_a_nested_pytest_keeps_its_verdicts_and_leaks_to_itself(suite):
    tests = """
        INNER = '''
        import os, pytest_procsafe
        def test_leak(): os.system("sleep 300 &")
        def test_ungraded(): pytest_procsafe.require(False, "inner")
        '''

        @pytest.mark.parametrize("way", ["runpytest_inprocess", "runpytest_subprocess"])
        def test_nested(pytester, way):
            pytester.makepyfile(INNER)
            outer = plant.child()
            inner = getattr(pytester, way)("-p", "procsafe", "-o", "procsafe_grace=0.05")
            inner.stdout.fnmatch_lines(["*1 failed, 1 could-not-grade*"])
            assert outer.poll() is None
            plant.end(outer)
        """
    result = run(suite, tests, "-ppytester")
    assert result.blamed == ["test_leaks"]
    assert " 1 failed, 2 passed in " in result.output


def test_procs_that_is_first_used_in_a_nested_pytest_keeps_later_evidence(suite):
    tests = """
        def test_nested(pytester):
            pytester.makepyfile("def test_it(procs): procs.run(['true'])")
            pytester.runpytest_inprocess("-p", "pytest_procsafe").assert_outcomes(passed=1)

        def test_later(procs):
            procs.run(["echo", "its last words"])
            assert False
        """
    suite.write("test_it.py", tests)
    assert suite.pytest("-ppytester").verdicts == {"test_nested": "pass", "test_later": "fail"}
    (log,) = suite.path.glob(".procsafe/artifacts/*/*test_later/output/*")
    assert log.read_text().endswith("its last words\n")
