"""`procsafe run`, `merge` and `doctor`. `reap` and `sweep` have a module of their own."""

import shutil
import subprocess
import sys
from functools import partial

from benchmarks.measure import (
    ENVIRONMENT,
    PROCSAFE,
    best,
    heading,
    ms,
    project,
    row,
    run_pytest,
    table,
    timings,
)

LEAKS = 'for i in $(seq "$0"); do sleep 600 & done'


def command(*argv, expect=0, **options):
    def run():
        result = subprocess.run(argv, env=ENVIRONMENT, capture_output=True, text=True, **options)
        assert result.returncode == expect, result

    return run


def starting():
    with project({}) as path:
        options = ["--timeout=60", "--report=report.json", "--scratch", "--contain"]
        contenders = {
            "python -c pass": command(sys.executable, "-c", "pass"),
            "procsafe run true": command(*PROCSAFE, "run", "true"),
            **{
                f"  with {each}": command(*PROCSAFE, "run", each, "true", cwd=path)
                for each in options
            },
        }
        if shutil.which("tini"):
            contenders["peer: tini -s true, which stops nothing"] = command("tini", "-s", "true")
        times = best(contenders, 10)
    times |= best({"procsafe doctor": command(*PROCSAFE, "doctor")}, 3)
    for label, seconds in times.items():
        row(label, ms(seconds))


def leaking(count):
    script = ["sh", "-c", LEAKS, str(count)]
    run = command(*PROCSAFE, "run", "--grace=0", *script, expect=1)
    return timings(best({"procsafe run --grace=0: start, name and stop them": run}, 3))


def merging(count):
    tests = "".join(
        f"def test_{number}():\n    assert {number} < 0.5e9\n" for number in range(count)
    )
    with project({"test_it.py": tests}) as path:
        git = partial(command, "git", "-c", "user.name=a", "-c", "user.email=a@b", cwd=path)
        for step in (git("init"), git("add", "."), git("commit", "--no-gpg-sign", "-m", "First")):
            step()
        gate = ["--procsafe-gate=all", "--procsafe-partial", "--procsafe-report=0.json"]
        run_pytest(path, "-p", "pytest_procsafe", *gate, expect=None)
        reports = [shutil.copy(path / "0.json", path / f"{job}.json") for job in range(1, 11)]
        merge = command(*PROCSAFE, "merge", *reports, expect=1)
        return timings(best({"procsafe merge, of 10 jobs": merge}, 3))


def main():
    heading("The procsafe command")
    starting()
    table("leaks", (50, 500), leaking)
    table("assertions", (100, 1_000), merging)


if __name__ == "__main__":
    main()
