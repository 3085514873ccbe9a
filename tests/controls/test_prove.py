"""`--procsafe-prove`, end to end, on tests that never import us."""

import re
import shutil

import pytest
from planted import SMALL_SHOP, VACUOUS, planted_rows, vacuous_suite
from projects import PROVE, commit, git, rows
from suites import XDIST
from throwaway import Throwaway

PROVE_ALL = ("--procsafe-gate=all", "--procsafe-prove")

OLD = """
import subprocess, sys

LIMIT = 3

def total(prices):
    return sum(prices)

def label(name):
    return name.strip()

def main():
    print("total:", total([1, 2]))
    print("thank you")

if __name__ == "__main__":
    main()
"""
NEW = OLD.replace("sum(prices)", "sum(prices) + fee()").replace("LIMIT = 3", "LIMIT = 4")
NEW = NEW.replace("def label", "def fee():\n    return 10\n\ndef label")
TESTS = """
import subprocess, sys
from shop import cart
from shop.cart import LIMIT

def run(*argv):
    return subprocess.run(argv, capture_output=True, text=True)

def test_fee():
    assert cart.total([1]) == 11

def test_constant():
    assert LIMIT == 4

def test_new_function():
    assert cart.fee() == 10

def test_old_behaviour(): assert cart.label(" a ") == "a"

def test_command():
    done = run(sys.executable, "-m", "shop.cart")
    assert "total: 13" in done.stdout
    assert "thank you" in done.stdout
    assert done.stderr == ""

def test_program():
    assert run("./name.sh").stdout
"""
PROOFS = {
    "assert cart.total([1]) == 11": "old-source",
    "assert LIMIT == 4": "old-source",
    "assert cart.fee() == 10": "mutant",
    'assert cart.label(" a ") == "a"': "mutant",
    'assert "total: 13" in done.stdout': "old-source",
    'assert "thank you" in done.stdout': "mutant",
    'assert done.stderr == ""': "mutant",
    'assert run("./name.sh").stdout': "stub",
}


def proofs(result):
    return {source: row["proof"] for source, row in rows(result).items()}


def change_the_shop(suite):
    suite.write("src/shop/__init__.py", "")
    suite.write("src/shop/cart.py", OLD)
    suite.write("name.sh", "#!/bin/sh\necho shop\n").chmod(0o755)
    commit(suite.path)
    suite.write("src/shop/cart.py", NEW)
    suite.write("tests/test_cart.py", TESTS)


def prove_in_the_tree(suite):
    change_the_shop(suite)
    suite.env["PYTHONPATH"] = str(suite.path / "src")
    source = suite.path / "src/shop/cart.py"
    before = source.stat().st_mtime_ns, git(suite.path, "status", "--short")
    result = suite.pytest(*PROVE)
    assert (source.stat().st_mtime_ns, git(suite.path, "status", "--short")) == before
    return result


def prove_as_installed(suite):
    change_the_shop(suite)
    site = suite.path.parent / "env/site-packages"
    shutil.copytree(suite.path / "src", site)
    selected = ["-p", "randomly", "-k", "fee or new_function or command"]
    return suite.pytest(*PROVE, *XDIST, *selected, env={"PYTHONPATH": str(site)})


@pytest.fixture(scope="module")
def proved(new_suite, namespaces):
    return prove_in_the_tree(new_suite())


@pytest.mark.parametrize("source", PROOFS)
def test_each_assertion_gets_the_strongest_proof_that_there_is(proved, source):
    assert (rows(proved)[source]["status"], proofs(proved)[source]) == ("shown", PROOFS[source])


def test_the_gate_is_green_and_the_table_gives_a_mutants_diff(proved):
    assert proved.code == 0
    by = rows(proved)["assert cart.fee() == 10"]["by"]
    assert by == "src/shop/cart.py:9\n- return 10\n+ return 11"
    assert "mutant: src/shop/cart.py:9\n           - return 10\n" in proved.output


def test_new_tests_that_pass_without_the_change_are_pointed_out(proved):
    names = ["tests/test_cart.py::test_old_behaviour", "tests/test_cart.py::test_program"]
    assert proved.report["gate"]["pass_without_change"] == names
    assert f"{names[0]} passes with the whole change undone" in proved.output


def test_the_proofs_are_the_same_for_an_installed_copy_under_xdist(proved, suite):
    found = [row for row in prove_as_installed(suite).report["assertions"] if row["proof"]]
    assert len(found) == 5
    assert [row for row in found if row not in proved.report["assertions"]] == []


def test_a_disposable_machine_needs_no_sandbox(suite):
    suite.write("app.py", "def make():\n    return 1\n\nVALUE = make()\n")
    commit(suite.path)
    module = suite.write("app.py", "def make():\n    return 2\n\nVALUE = make()\n")
    tests = """
    import app, subprocess, sys
    def test_child():
        argv = [sys.executable, "-c", "import app; print(app.VALUE)"]
        assert subprocess.check_output(argv) == b"2\\n"
    def test_computed_on_import():
        assert app.VALUE == 2  # no-control: it is here for the note that it must not get
    """
    suite.write("test_it.py", tests)
    result = suite.pytest(*PROVE, "-o", "procsafe_sandbox=off")
    assert [*proofs(result).values()] == ["old-source", None]
    assert result.report["gate"]["pass_without_change"] == []
    assert "return 2" in module.read_text()


WRAPPED = """
    import sys, types
    def one():
        return 1
    class Wrapper(types.ModuleType):
        real = sys.modules[__name__]
    sys.modules[__name__] = wrapper = Wrapper(__name__)
    wrapper.__file__, wrapper.one = __file__, one
"""
PARSER = """
    import argparse
    def main(argv, run):
        parser = argparse.ArgumentParser()
        parser.add_argument("tool")
        args = parser.parse_args(argv)
        run(args)
    def name(args):
        return args.tool
"""
SKIPS_IN_A_TRIAL = """
import os, pytest
PID = os.getpid()
def test_skips_in_a_trial():
    if os.getpid() != PID:
        pytest.skip()
    assert PID
"""
# Each one's check, and how its mutant ends.
MUTANTS = {
    "wrapped": ("wrapped.one() == 1", "+ return 2"),
    "with_a_bom": ("[*with_a_bom.sizes().values()] == [1]", '+ def sizes(): return {"é": 2}'),
    "in_latin_1": ("[*in_latin_1.sizes().values()] == [1]", '+ def sizes(): return {"é": 2}'),
    "cli": ("given_by(cli.main).tool == 'cd'", "+ args.tool = None; run(args)"),
}


@pytest.fixture(scope="module")
def mutated(new_suite, namespaces):
    suite = new_suite()
    suite.write("wrapped.py", WRAPPED)
    suite.write("cli.py", PARSER)
    code = 'def sizes(): return {"é": 1}\n'
    (suite.path / "with_a_bom.py").write_text(code, "utf-8-sig", newline="\r\n")
    (suite.path / "in_latin_1.py").write_text(f"# coding: latin-1\n{code}", "latin-1")
    suite.write("long.py", "def run():\n" + "".join(f"    n = {n}\n" for n in range(100)))
    tests = [
        f"import {m}\ndef test_{m}():\n    assert {check}\n" for m, (check, _) in MUTANTS.items()
    ]
    tests += ["def given_by(main):\n    main(['cd'], (given := []).append)\n    return given[0]\n"]
    tests += ["import long\ndef test_hopeless():\n    long.run()\n    assert long\n"]
    suite.write("test_it.py", "".join(tests) + SKIPS_IN_A_TRIAL)
    return rows(suite.pytest(*PROVE_ALL))


@pytest.mark.parametrize("module", MUTANTS)
def test_each_kind_of_module_gets_its_mutant(mutated, module):
    check, ending = MUTANTS[module]
    assert mutated[f"assert {check}"]["by"].endswith(ending)


def test_a_test_that_skips_only_in_a_trial_is_not_blamed_for_a_dead_assertion(mutated):
    row = mutated["assert PID"]
    assert (row["verdict"], row["flaw"]) == ("could-not-grade", None)
    assert "with no sabotage, the test is skipped" in row["note"]


def test_the_budget_ends_a_hopeless_search_and_says_so(mutated):
    note = mutated["assert long"]["note"]
    assert "under 17 sabotages; its fixed budget of trials left others untried" in note
    assert "Check that it can fail at all." in note


IN_A_CHILD = """
import subprocess, sys

def run():
    argv = [sys.executable, "-c", "import tiny; print(tiny.one())"]
    return subprocess.run(argv, capture_output=True, text=True)

def test_text_that_no_program_prints():
    assert "text that cannot be printed" not in run().stdout

def test_output_with_itself():
    first = run()
    assert first  # no-control: only here to come between the two
    second = run()
    assert first.stdout == second.stdout
"""


@pytest.fixture(scope="module")
def vacuous(new_suite, namespaces):
    suite = new_suite()
    suite.write("shop.py", SMALL_SHOP.replace("90", "110"))
    commit(suite.path)
    suite.write("shop.py", SMALL_SHOP)
    suite.write("test_vacuous.py", vacuous_suite())
    return planted_rows(suite.pytest(*PROVE))


NEVER_EXECUTED = [
    "loop_over_nothing",
    "branch_never_taken",
    "after_the_raising_line",
    "after_return",
    "callback_never_called",
]
SWALLOWED = ["swallowed", "suppressed", "return_in_finally", "in_a_thread", "in_a_forgotten_task"]
LESSONS = dict.fromkeys(NEVER_EXECUTED, "never executed") | dict.fromkeys(SWALLOWED, "swallowed")


@pytest.mark.parametrize("kind", VACUOUS)
def test_an_assertion_that_cannot_fail_gets_a_lesson_and_no_proof(vacuous, kind):
    row = vacuous[kind]
    assert (row["status"], row["verdict"], row["proof"]) == ("not-shown", "fail", None)
    assert LESSONS.get(kind, "green under") in row["note"]


def test_nor_is_one_about_a_child(suite, namespaces):
    suite.write("tiny.py", "def one():\n    return 1\n")
    suite.write("test_it.py", IN_A_CHILD)
    result = suite.pytest(*PROVE_ALL)
    assert [row["status"] for row in rows(result).values()] == ["not-shown", "waived", "not-shown"]
    assert result.output.count("it stayed green under") == 2
    assert re.search(r'sabotage.edit\("FILE", .*when="setup"', result.output)


@pytest.mark.parametrize(
    ("failing", "lesson"), [("n == 2", "not each time"), ("n >= 2", "with no sabotage")]
)
def test_an_assertion_that_fails_by_luck_is_not_proved(suite, failing, lesson):
    test = f"""
    import app, os

    def test():
        app.one()
        with open("runs", "ab") as runs:
            n = runs.tell()
            runs.write(b".")
        assert not {failing}
    """
    suite.write("app.py", "def one():\n    return 1\n")
    suite.write("test_it.py", test)
    result = suite.pytest(*PROVE_ALL, "-o", "procsafe_sandbox=off")
    (row,) = result.report["assertions"]
    assert (result.code, row["status"]) == (2, "not-shown")
    assert lesson in row["note"]


def test_a_sabotage_that_fails_it_only_once_does_not_end_the_search(suite):
    test = """
    import app, os

    def test():
        n = app.one()
        if n != 1 and not os.path.exists("first"):
            open("first", "w").write(str(n))
        elif n != 1 and open("first").read() == str(n):
            n = 1
        open("runs", "w").close()  # so that it is searched unconfined
        assert n == 1
    """
    suite.write("app.py", "def one():\n    return 1\n")
    suite.write("test_it.py", test)
    result = suite.pytest(*PROVE_ALL, "-o", "procsafe_sandbox=off")
    assert (result.code, [*proofs(result).values()]) == (0, ["mutant"])


def test_an_ordinary_user_gets_proofs_from_a_child(suite):
    suite.write("tool.py", "print('hello')\n")
    test = """
    import subprocess, sys
    def test():
        assert subprocess.check_output([sys.executable, "tool.py"]) == b"hello\\n"
    """
    suite.write("test_it.py", test)
    result = Throwaway(suite).pytest(*PROVE_ALL)
    assert (result.code, [*proofs(result).values()]) == (0, ["mutant"])
    assert (suite.path / "tool.py").read_text() == "print('hello')\n"


def test_a_host_that_cannot_confine_a_trial_proves_nothing_and_blames_no_assertion(suite):
    suite.write("app.py", "def one():\n    return 1\n")
    suite.write("test_it.py", "import app\ndef test():\n    assert app.one() == 1\n")
    result = Throwaway(suite, host="neither").pytest(*PROVE_ALL)
    (row,) = result.report["assertions"]
    assert (result.code, row["verdict"]) == (2, "could-not-grade")
    assert "procsafe_sandbox = off" in result.output
