"""What containment adds to a guarded run, and to each test that leaves nothing."""

from functools import partial
from statistics import median

from benchmarks.measure import best, heading, in_turns, ms, project, row, run_pytest, table

GUARD = ["-p", "procsafe"]
MODES = ["--procsafe-contain", "--procsafe-contain=network"]
# Whole runs differ by more than this costs, so the hook is timed as pluggy calls it.
TIME_THE_HOOK = """
import timeit
from types import SimpleNamespace

import pluggy

def test_it(request):
    class Base:
        @pluggy.HookimplMarker("pytest")
        def pytest_runtest_makereport(self, call):
            return call

        @pluggy.HookspecMarker("pytest")(firstresult=True)
        def spec(self, item, call): ...

    manager = pluggy.PluginManager("pytest")
    manager.add_hookspecs(SimpleNamespace(pytest_runtest_makereport=Base().spec))
    manager.register(Base())
    reports = [SimpleNamespace(outcome="passed", when=w) for w in ("setup", "call", "teardown")]

    def one_test():
        for report in reports:
            manager.hook.pytest_runtest_makereport(item=request.node, call=report)

    without = min(timeit.repeat(one_test, number=200, repeat=50)) / 200
    manager.register(request.config.pluginmanager.get_plugin("procsafe-containment"))
    print("seconds", min(timeit.repeat(one_test, number=200, repeat=50)) / 200 - without, "")
"""
LITTERS = """
import os, tempfile

def test_it():
    for _ in range({count}):
        os.close(tempfile.mkstemp()[0])
"""


def litter(count):
    with project({"test_it.py": LITTERS.format(count=count), "tmp/empty": ""}) as path:
        guarded = partial(run_pytest, path, *GUARD, env={"TMPDIR": str(path / "tmp")})
        times = best({"guarded": guarded, "contained": partial(run_pytest, path, *GUARD, MODES[0])})
    return {"a run that lists and removes them": ms(times["contained"] - times["guarded"])}


def main():
    heading("Containment, beyond the guard")
    with project({"test_it.py": "def test_it(): pass"}) as path:
        runs = {mode: partial(run_pytest, path, *GUARD, *mode.split()) for mode in ["", *MODES]}
        took = in_turns(runs, 40)
    for mode in MODES:  # round by round, for one lucky run would outweigh the difference
        row(f"a run, {mode}", ms(median(each[mode] - each[""] for each in took)))
    with project({"test_it.py": TIME_THE_HOOK}) as path:
        words = run_pytest(path, *GUARD, MODES[0], "-s").split()
    row("a test that leaves nothing", f"{float(words[words.index('seconds') + 1]) * 1000:.3f} ms")
    table("files of litter", (100, 1_000), litter)


if __name__ == "__main__":
    main()
