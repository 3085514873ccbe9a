"""`procsafe run` and `procsafe doctor`. The terminal's promises are in guard/test_terminal.py."""

import os
import pwd
import signal
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from suites import PROCSAFE, wait_for


def run(suite, *arguments, **options):
    result = suite.run([*PROCSAFE, "run", *arguments], **options)
    assert suite.survivors() == []
    return result


@pytest.mark.parametrize(
    ("script", "code", "said"),
    [
        ("exit 0", 0, ""),
        ("exit 42", 42, ""),
        ("kill -USR1 $$", -signal.SIGUSR1, ""),
        ("env -i setsid sleep 300 &", 1, "1 process outlived the command"),
        ("sleep 300 & exit 3", 3, "1 process outlived the command"),
    ],
)
def test_it_exits_as_the_command_did_unless_that_hides_a_leak(suite, script, code, said):
    result = run(suite, "--grace=0", "--", "sh", "-c", script)
    assert (result.code, said in result.output, bool(result.output)) == (code, True, bool(said))


def test_a_timeout_takes_the_whole_tree(suite):
    script = "trap '' TERM; setsid sleep 300 & sleep 300"
    result = run(suite, "--timeout=0.2", "--", "sh", "-c", script)
    assert result.code == 2
    assert "could-not-grade: the command timed out" in result.output


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["no-such-program"], "cannot start no-such-program: No such file"),
        ([""], "cannot start"),
        (["--"], "no command was given"),
        (["--user=", "true"], "there is no user ''"),
        (["--report=", "true"], "is not a regular file"),
        (["--contain=net", "true"], "/--contain=network: ignored explicit argument 'net'"),
        (["--timeout=nan", "true"], "invalid seconds value"),
    ],
)
def test_what_cannot_start_exits_2(suite, arguments, said):
    result = run(suite, *arguments)
    assert (result.code, said in result.output) == (2, True)


def test_the_version_is_told(suite):
    result = suite.run([*PROCSAFE, "--version"])
    assert (result.code, result.output) == (0, f"procsafe {version('pytest-procsafe')}\n")
    assert "--version" in suite.run([*PROCSAFE, "--help"]).output


def test_arguments_input_and_default_signals_reach_the_command(suite):
    script = 'cat; echo "$@"; yes | head -1'
    result = run(
        suite, "--", "sh", "-c", script, "sh", "--", "--timeout", "a  b", stdin=None, input=b"in "
    )
    assert result.output == "in -- --timeout a  b\ny\n"


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["pid", "group"])
@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 7), (signal.SIGKILL, -9)])
def test_signals(suite, send, number, code):
    script = "trap 'exit 7' TERM; setsid sh -c 'touch started; exec sleep 300' & wait"
    with suite.start([*PROCSAFE, "run", "--grace=0", "sh", "-c", script]) as process:
        suite.wait_for_file("started")
        send(process.pid, number)
        assert suite.finish(process).code == code
    wait_for(lambda: not suite.survivors())


def test_the_locale_is_the_callers(suite):
    suite.env = {"PATH": os.environ["PATH"], "LANG": "C"}
    assert run(suite, "sh", "-c", "echo ${LC_CTYPE-unset}").output == "unset\n"


def test_scratch_is_an_owned_tmpdir_that_goes_afterwards(suite):
    result = run(
        suite, "--scratch", "sh", "-c", 'touch "$TMPDIR/x"; echo "$TMPDIR"; ls "$TMPDIR/.."'
    )
    path, *beside = result.output.split()
    assert (result.code, "OWNER" in beside) == (0, True)
    assert list(Path(path).parent.parent.iterdir()) == []


def test_doctor_catches_every_fault_and_cleans_up(suite):
    result = suite.run([*PROCSAFE, "doctor"])
    assert (result.code, result.output.count("  caught  ")) == (0, 5)
    assert list(Path(suite.env["PROCSAFE_ROOT"]).iterdir()) == []


def test_doctor_says_what_the_host_lacks(suite):
    suite.use("deny.py")
    result = suite.run(
        [sys.executable, "deny.py", "EPERM", "pidfd_open,prctl", *PROCSAFE, "doctor"]
    )
    assert "LACKS  subreapers: prctl was refused" in result.output
    assert "LACKS  pidfds" in result.output
    assert (result.code, "by the portable backend" in result.output) == (0, True)


def test_doctor_goes_red_when_a_detector_is_broken(suite):
    suite.write(
        "blind.py",
        """
        from pytest_procsafe._cli.main import main
        from pytest_procsafe._watch import watch
        watch.Watch.changes = lambda self: watch.Changes([], [], [], [])
        raise SystemExit(main(["doctor"]))
        """,
    )
    result = suite.run([sys.executable, "blind.py"])
    assert (result.code, "MISSED  a stray write" in result.output) == (1, True)


def run_script(suite, script, *options):
    return suite.run([*PROCSAFE, "run", *options, "--", "sh", "-c", script])


def test_run_waits_for_its_grace(suite):
    assert run_script(suite, "sleep 0.7 &", "--grace=30").code == 0
    assert "by more than 0.5 s" in run_script(suite, "sleep 300 &").output


def test_run_can_warn_and_report(suite):
    options = ["--grace=0", "--warn", f"--report={suite.report_path}"]
    result = run_script(
        suite, "sleep 300 & until grep -q sleep /proc/$!/comm; do :; done", *options
    )
    assert (result.code, result.report["verdict"]) == (0, "pass")
    assert [(each["command"], each["status"]) for each in result.report["leaks"]] == [
        ("sleep 300", "warn")
    ]
    failed = run_script(suite, "exit 1", *options)
    assert (failed.code, failed.reasons("fail")) == (1, ["the command exited with status 1"])


def test_run_spares_what_may_outlive_it(suite):
    result = run_script(suite, "sleep 301 >&- 2>&- &", "--grace=30", "--may-outlive=sleep 301")
    (spared,) = suite.survivors()
    spared.kill()
    wait_for(lambda: not suite.survivors())
    assert (result.code, result.output) == (0, "")


def test_run_keeps_the_scratch_of_a_command_that_fails_for_the_reaper(suite):
    result = run_script(suite, 'echo why >"$TMPDIR/log"; echo "$TMPDIR/log"; exit 1', "--scratch")
    log = Path(result.output.splitlines()[0])
    assert (result.code, log.read_text()) == (1, "why\n")
    assert f"kept until it is reaped: {log.parent}\n" in result.output
    suite.run([*PROCSAFE, "reap", "--apply"])
    assert not log.exists()


def test_run_gives_an_exit_trap_time_at_its_timeout(suite):
    script = "trap 'sleep 0.3; touch cleaned' EXIT; trap exit TERM; sleep 300"
    assert run_script(suite, script, "--timeout=1").code == 2
    assert (suite.path / "cleaned").exists()


def test_run_as_another_user(suite):
    assert "there is no user 'no such'" in run_script(suite, "true", "--user=no such").output
    if os.geteuid() != 0:
        pytest.skip("only root can become another user")
    nobody = pwd.getpwnam("nobody")
    output = run_script(suite, "echo $(id -u) $(id -G) $HOME", "--user=nobody").output
    assert output == f"{nobody.pw_uid} {nobody.pw_gid} {nobody.pw_dir}\n"


def test_a_command_gets_only_the_environment_whose_secrets_we_can_know(procs):
    os.putenv("PLANTED_TOKEN", "set behind the back of os.environ")
    try:
        assert procs.run(["printenv", "PLANTED_TOKEN"]).stdout == ""
    finally:
        os.unsetenv("PLANTED_TOKEN")
