"""A contained run has one true result, loses no file, and removes none that it cannot judge."""

import json
import sys

import pytest
from suites import IMPATIENT, PROCSAFE, PYTEST, XDIST
from throwaway import ONLY_THERE, UNHARMED, WHO, Throwaway

CONTAIN = "--procsafe-contain"
LITTER_FAILS = "-oprocsafe_litter=fail"
HEADER = ONLY_THERE + "import signal, subprocess, time, pytest\nfrom pathlib import Path\n"


def test_litter_does_not_fail_a_run_that_was_cut_short(suite):
    test = "def test_it(): Path('/tmp/in-use').touch(); Path('ready').touch(); time.sleep(60)"
    suite.use("clock.py")
    suite.write("test_it.py", HEADER + test)
    result = Throwaway(suite).pytest(CONTAIN, LITTER_FAILS, "-pclock", "--procsafe-timeout=1")
    assert (result.code, result.report["verdict"]) == (2, "could-not-grade")
    assert result.output.count("the verdict is") == 1
    assert [each["test"] for each in result.report["litter"]] == ["test_it.py::test_it"]
    assert not [*result.junit.iter("failure")]


def test_litter_reaches_the_result_of_pytest_main_within_a_container(suite):
    suite.write("test_it.py", HEADER + "def test_it():\n    Path('/tmp/left').touch()\n")
    arguments = suite.pytest_command(CONTAIN, LITTER_FAILS)[len(PYTEST) :]
    program = [sys.executable, "-c", "import pytest; exit(pytest.main())", *arguments]
    result = Throwaway(suite).run([*PROCSAFE, "run", "--contain", *program])
    assert (result.code, result.report["verdict"]) == (1, "fail")
    assert result.report["litter"] == [
        {"path": "/tmp/left", "bytes": 0, "test": "test_it.py::test_it"}
    ]
    assert result.junit_results("litter") == ["failure"]


def test_a_report_that_cannot_be_carried_out_is_in_the_verdict(suite):
    suite.write("test_it.py", "def test_it(): pass")
    script = 'test -e /run/throwaway && touch /tmp/log && chmod 400 /tmp/log && exec "$@"'
    command = suite.pytest_command(CONTAIN, "--log-file=/tmp/log")
    result = Throwaway(suite).run(["sh", "-c", script, "sh", *command])
    assert result.code == 2
    assert result.reasons("could-not-grade") == ["cannot write /tmp/log: Permission denied"]
    assert result.junit_results("containment") == ["error"]


def test_the_log_file_of_the_configuration_and_the_debug_log_are_real(suite):
    suite.write("pytest.ini", "[pytest]\nlog_file = /tmp/logs/run.log\n")
    suite.write("test_it.py", "import logging\ndef test_it(): logging.error('said')")
    script = '"$@" && cp /tmp/logs/run.log /tmp/debug.log .'
    command = suite.pytest_command(CONTAIN, "--debug=/tmp/debug.log")
    result = Throwaway(suite).run(["sh", "-c", script, "sh", *command])
    assert (result.code, result.report["litter"]) == (0, [])
    assert "said" in (suite.path / "run.log").read_text()


def test_coverage_data_that_workers_could_not_hand_over_is_refused(suite):
    suite.write("test_it.py", "def test_it(): pass")
    options = [CONTAIN, *XDIST, "-p", "pytest_cov", "--cov=."]
    result = Throwaway(suite).pytest(*options, env={"COVERAGE_FILE": "/tmp/.coverage"})
    assert result.code == 4
    assert "put $COVERAGE_FILE in a directory of its own" in result.output


NOT_PASSING = f"""{HEADER}
from pytest_procsafe import keep_secret

def test_leaks():
    Path("/tmp/of-leak").touch()
    subprocess.run("setsid sleep 60 >/dev/null 2>&1 &", shell=True)

@pytest.mark.xfail
def test_fails_as_expected():
    Path("/tmp/of-xfail").touch()
    assert False

@pytest.mark.xfail(strict=True)
def test_passes_unexpectedly():
    Path("/tmp/of-xpass").touch()

def test_secret():
    secret = "hunter2" * 2
    keep_secret(secret)
    os.mkdir(f"/tmp/of-{{secret}}")
    Path(f"/tmp/of-{{secret}}/file").write_text(secret)
    assert False
"""


def test_litter_is_kept_by_the_verdict_and_without_secrets(suite):
    suite.write("test_it.py", NOT_PASSING)
    result = Throwaway(suite).pytest(CONTAIN, *IMPATIENT)
    kept = {path.name for path in suite.path.glob(".procsafe/artifacts/*/*/litter/tmp/*")}
    assert kept == {"of-leak", "of-xpass", "of-***"}
    assert "hunter2" * 2 not in result.output + json.dumps(result.report)


def test_what_a_suites_hook_hides_is_hidden_in_litter(suite):
    hook = "def pytest_procsafe_redact(text):\n    return text.replace('hunter2', '***')\n"
    suite.write("conftest.py", hook + "open('/tmp/early-hunter2', 'w').close()\n")
    suite.write("test_it.py", HEADER + "def test_it():\n    Path('/tmp/late-hunter2').touch()\n")
    result = Throwaway(suite).pytest(CONTAIN)
    assert [each["path"] for each in result.report["litter"]] == ["/tmp/early-***", "/tmp/late-***"]


def test_litter_that_is_too_big_is_not_said_to_be_kept(suite):
    test = """
def test_it():
    os.mkdir("/tmp/data")
    Path("/tmp/data/small").touch()
    with open("/tmp/data/big", "w") as file:
        file.truncate(10**8)
    assert False
"""
    suite.write("test_it.py", HEADER + test)
    assert "too big to keep: big" in Throwaway(suite).pytest(CONTAIN).output


PAUSE = f"""{ONLY_THERE}
import signal, subprocess, sys, time
run = subprocess.Popen(sys.argv[1:], process_group=0)
while not os.path.exists("ready"):
    time.sleep(0.01)
os.killpg(run.pid, signal.SIGSTOP)
time.sleep(2.2)
open("go", "w").close()
os.killpg(run.pid, signal.SIGCONT)
sys.exit(run.wait())
"""


@pytest.mark.parametrize(
    ("prefix", "waiting", "code"),
    [
        ([sys.executable, "-c", PAUSE], "touch ready; until test -e go; do sleep 0.01; done", 0),
        ([], "kill -STOP $$", 2),
    ],
    ids=["by the user", "by itself"],
)
def test_only_a_pause_of_the_whole_job_holds_the_deadline_back(suite, prefix, waiting, code):
    run = [*PROCSAFE, "run", "--contain", "--timeout=2", "sh", "-c", waiting]
    result = Throwaway(suite).run([*prefix, *run])
    assert (result.code, "timed out" in result.output) == (code, bool(code))


# Makes two day-old scratch directories and two runs' evidence, and works in one of each.
WITH_OLD_DIRECTORIES = f"""{ONLY_THERE}
import json, subprocess, sys
root, home = os.environ["PROCSAFE_ROOT"], ".procsafe/artifacts"
owner = dict(format=1, pid=2**22, start=1, boot_id=None, pid_namespace=None, host="", uid=0)
used = [f"{{root}}/00000001", f"{{home}}/20200101-120000-00000001"]
unused = [f"{{root}}/00000002", f"{{home}}/20200101-120000-00000002"]
os.mkdir(root, 0o700)
for created, path in enumerate([*used, *unused, f"{{home}}/20200101-120000-00000003"]):
    os.makedirs(path)
    with open(f"{{path}}/OWNER", "w") as file:
        json.dump(owner | dict(test=None, created=created), file)
users = [subprocess.Popen(["sleep", "60"], cwd=path) for path in used]
code = subprocess.call(sys.argv[1:])
for user in users:
    user.kill()
    user.wait()
print("there:", *map(os.path.exists, [*used, *unused]))
sys.exit(code)
"""


@pytest.mark.parametrize("who", WHO)
def test_old_directories_go_unless_a_process_outside_uses_them(suite, who):
    suite.write("test_it.py", "def test_it(scratch): pass")
    machine = Throwaway(suite, who)
    command = suite.pytest_command(CONTAIN)
    result = machine.run([sys.executable, "-c", WITH_OLD_DIRECTORIES, *command])
    assert result.code == 0
    assert "there: True True False False" in result.output
    assert "removed the evidence of earlier runs: 20200101-120000-00000002" in result.output
    assert machine.aftermath == UNHARMED


def test_the_reaper_in_a_container_spares_what_is_the_hosts(suite):
    command = [*PROCSAFE, "run", "--contain", "env", "-uPROCSAFE_CONTAINED", *PROCSAFE, "reap"]
    result = Throwaway(suite).run([sys.executable, "-c", WITH_OLD_DIRECTORIES, *command, "--apply"])
    assert result.code == 2
    assert "there: True" in result.output
    assert "processes outside this container may be using it" in result.output


def test_the_doctor_in_a_container_does_not_call_that_a_miss(suite):
    result = Throwaway(suite).run([*PROCSAFE, "run", "--contain", *PROCSAFE, "doctor"])
    assert (result.code, "MISSED" in result.output) == (2, False)
    assert "processes outside this container may be using it" in result.output
