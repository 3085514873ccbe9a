"""What other programs put in their arguments is redacted and escaped in all that we write."""

import sys

import pytest
from suites import IMPATIENT, ONE_WORKER, PROCSAFE

LEAKS_SECRETS = """
    import os, plant
    from pytest_procsafe import keep_secret

    def leak():
        keep_secret("CANARY1")
        environment = {**os.environ, "DB_PASSWORD": "CANARY2"}
        plant.python("", "--token=CANARY3", "https://u:CANARY4@host", env=environment)
        plant.python("", "CANARY1", "-pCANARY2", "--api-key", "CANARY5", "CANARY6", env=environment)

    """
ENDINGS = {
    "a test's": "def test_it(): leak()",
    "the run's": "leak()\n    def test_it(): pass",
    "after a crash": "def test_it(): leak(); os._exit(1)",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_no_secret_is_written(suite, worker, ending):
    suite.write("test_it.py", LEAKS_SECRETS + ENDINGS[ending])
    suite.write(
        "conftest.py", "def pytest_procsafe_redact(text): return text.replace('CANARY6', '')"
    )
    result = suite.pytest(*IMPATIENT, *worker)
    assert len(result.blamed) >= 2
    files = [path.read_text() for path in (suite.report_path, suite.junit_path) if path.exists()]
    assert "CANARY" not in "".join([result.output, *files])


def test_the_keeper_knows_the_kept_secrets(suite, worker):
    suite.write("test_it.py", LEAKS_SECRETS + ENDINGS["after a crash"])
    commands = [leak["command"] for leak in suite.pytest(*worker).report["leaks"]]
    assert commands[1].endswith(" *** -p*** --api-key *** CANARY6")


def test_hostile_arguments_stay_text(suite, worker):
    suite.write(
        "test_it.py",
        r"""
        import plant
        def test_it():
            plant.python("", b"\xff\xfe", "\x1b[31m\x07\u202e", "]]><a>&\ufffe", "é")
        """,
    )
    result = suite.pytest(*IMPATIENT, *worker)
    expected = r"\xff\xfe \x1b[31m\x07\u202e ]]><a>&\ufffe é"
    assert result.report["leaks"][0]["command"].endswith(expected)
    assert "\x1b" not in result.output
    assert "]]><a>&" in next(result.junit.iter("failure")).text
    assert result.code == 1


def test_a_workers_secret_is_not_in_the_reports_reason(suite):
    suite.write(
        "test_it.py",
        "from pytest_procsafe import *\ndef test_it(): keep_secret('CANARY'); assert 0, 'a CANARY'",
    )
    assert "CANARY" not in suite.pytest(*ONE_WORKER).report["tests"][0]["reason"]


def test_procsafe_run_knows_the_secrets_that_its_command_kept(suite):
    suite.write("program.py", LEAKS_SECRETS + "leak()")
    output = suite.run([*PROCSAFE, "run", sys.executable, "program.py"]).output
    assert ("CANARY6" in output, "CANARY1" in output) == (True, False)


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)"])
def test_a_secret_that_only_the_test_or_a_parent_showed_to_be_one(suite, ending):
    suite.write(
        "test_it.py",
        f"""
        import os, subprocess, time
        def test_it(monkeypatch):
            monkeypatch.setenv("API_TOKEN", "CAN" + "ARY1")
            subprocess.Popen(["sh", "-c", "sleep 300; :", os.environ["API_TOKEN"]], env={{}})
            script = 'sh -c "touch up; sleep 300; :" $2; :'
            subprocess.Popen(["sh", "-c", script, "x", "--password", "CAN" + "ARY2"])
            while not os.path.exists("up"):
                time.sleep(0.01)
            {ending}
        """,
    )
    result = suite.pytest("-o", "procsafe_grace=0.1")
    assert len(result.report["leaks"]) >= 4
    assert "CANARY" not in result.output + str(result.report)


def test_our_own_checks_fail_without_showing_a_secret(suite):
    tests = r"""
    import re
    from pytest_procsafe import keep_secret

    keep_secret(SECRET := "CAN" + r"ARY-a\b")

    def test_output(procs):
        procs.spawn(["sleep", "300"]).assert_output(re.escape(SECRET), within=0)

    def test_readiness(procs):
        procs.spawn(["sleep", "300"], ready_output=SECRET, timeout=0)

    def test_watch(watch_files, scratch):
        watch = watch_files(scratch)
        (scratch / SECRET).mkdir()
        watch.assert_unchanged()
    """
    suite.write("test_it.py", tests)
    result = suite.pytest()
    assert [*result.verdicts.values()] == ["fail", "could-not-grade", "fail"]
    assert "CANARY" not in result.output + str(result.report) + suite.junit_path.read_text()


def test_a_password_in_a_childs_url_is_masked_in_the_evidence(suite):
    test = """
    def test(procs, scratch):
        env = {"DB": "postgres://me:CAN" + "ARY1@h/db", "QUEUE": "amqp://guest:guest@h"}
        script = 'echo "$DB $QUEUE $0" > conf'
        procs.run(["sh", "-c", script, "redis://:CAN" + "ARY2@h"], cwd=scratch, env=env)
        assert False
    """
    suite.write("test_it.py", test)
    suite.pytest()
    (copy,) = suite.path.glob(".procsafe/**/scratch/conf")
    assert copy.read_text() == "postgres://me:***@h/db amqp://guest:guest@h redis://:***@h\n"
