"""`--procsafe-prove`, end to end, on tests that never import us."""

import shutil

import pytest
from planted import SHOP, VACUOUS, planted_rows, vacuous_suite
from projects import commit, git
from suites import XDIST
from throwaway import WHO, Throwaway

PROVE = ("--procsafe-gate=main", "--procsafe-prove")

OLD = """
import subprocess, sys

LIMIT = 3

def total(prices):
    return sum(prices)

def label(name):
    return name.strip()

def price_list():
    return PRICES

def main():
    print("total:", total([1, 2]))
    print("thank you")

globals()["PRICES"] = list(range(3))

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


def rows(result):
    return {row["source"]: row for row in result.report["assertions"]}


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
    return suite.pytest(*PROVE, *XDIST, env={"PYTHONPATH": str(site)})


@pytest.fixture(scope="module")
def proved(once, namespaces):
    return once("proved", prove_in_the_tree)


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
    assert prove_as_installed(suite).report["assertions"] == proved.report["assertions"]


def test_a_disposable_machine_needs_no_sandbox(suite):
    change_the_shop(suite)
    env = {"PYTHONPATH": str(suite.path / "src")}
    result = suite.pytest(*PROVE, "-o", "procsafe_sandbox=off", "-k", "command", env=env)
    assert proofs(result)['assert "total: 13" in done.stdout'] == "old-source"
    assert proofs(result)['assert "thank you" in done.stdout'] == "mutant"
    assert (suite.path / "src/shop/cart.py").read_text() == NEW.lstrip()


def test_what_the_change_computes_on_import_is_not_taken_for_untested(suite, namespaces):
    module = "def make():\n    return {}\n\nVALUE = make()\n"
    suite.write("app.py", module.format(1))
    commit(suite.path)
    suite.write("app.py", module.format(2))
    suite.write("test_it.py", "import app\ndef test():\n    assert app.VALUE == 2\n")
    assert suite.pytest(*PROVE).report["gate"]["pass_without_change"] == []


def test_a_change_to_a_shell_script_is_undone_and_mutated(suite, namespaces):
    suite.write("greet.sh", "echo hi\n")
    commit(suite.path)
    suite.write("greet.sh", "echo hello\necho goodbye\n")
    test = """
    import subprocess
    def test():
        said = subprocess.getoutput("sh greet.sh")
        assert "hello" in said
        assert "goodbye" in said
    """
    suite.write("test_it.py", test)
    assert [*proofs(suite.pytest(*PROVE)).values()] == ["old-source", "mutant"]


def test_a_module_that_puts_a_wrapper_in_its_own_place_is_mutated(suite, namespaces):
    module = """
    import sys, types
    def one():
        return 1
    class Wrapper(types.ModuleType):
        real = sys.modules[__name__]
    sys.modules[__name__] = wrapper = Wrapper(__name__)
    wrapper.__file__, wrapper.one = __file__, one
    """
    suite.write("app.py", module)
    suite.write("test_it.py", "import app\ndef test():\n    assert app.one() == 1\n")
    result = suite.pytest("--procsafe-gate=all", "--procsafe-prove")
    assert [*proofs(result).values()] == ["mutant"]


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


def prove_vacuous_suite(suite):
    suite.write("shop.py", SHOP.replace("cents - cents", "cents + cents"))
    commit(suite.path)
    suite.write("shop.py", SHOP)
    suite.write("test_vacuous.py", vacuous_suite())
    return suite.pytest(*PROVE)


@pytest.fixture(scope="module")
def vacuous(once, namespaces):
    return planted_rows(once("vacuous-proved", prove_vacuous_suite))


@pytest.mark.parametrize("kind", VACUOUS)
def test_an_assertion_that_cannot_fail_is_not_proved(vacuous, kind):
    row = vacuous[kind]
    assert (row["status"], row["verdict"], row["proof"]) == ("not-shown", "fail", None)


def test_nor_is_one_about_a_child(suite, namespaces):
    suite.write("tiny.py", "def one():\n    return 1\n")
    suite.write("test_it.py", IN_A_CHILD)
    result = suite.pytest("--procsafe-gate=all", "--procsafe-prove")
    assert [row["status"] for row in rows(result).values()] == ["not-shown", "waived", "not-shown"]
    assert result.output.count("it stayed green under each of") == 2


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
    result = suite.pytest("--procsafe-gate=all", "--procsafe-prove", "-o", "procsafe_sandbox=off")
    (row,) = result.report["assertions"]
    assert (result.code, row["status"]) == (2, "not-shown")
    assert lesson in row["note"]


def test_the_budget_ends_a_hopeless_search_and_says_so(suite, namespaces):
    suite.write("app.py", "def long():\n" + "".join(f"    n = {n}\n" for n in range(100)))
    suite.write("test_it.py", "import app\ndef test():\n    app.long()\n    assert app\n")
    result = suite.pytest("--procsafe-gate=all", "--procsafe-prove")
    assert "proofs for 0 of 1 assertions, 18 trials" in result.output
    assert "its budget of trials left others untried" in result.output


def test_a_suggested_marker_is_portable_and_breaks_nothing_out_of_sight(suite, namespaces):
    app = """
    import sys
    SIZES = {"small": 1}
    def python():
        return sys.executable
    def say(out):
        out.append(SIZES["small"])
    def word():
        return "hello"
    """
    test = """
    import app, subprocess, sys
    def test_path():
        assert app.python() == sys.executable
    def test_table():
        app.say(out := [1])
        assert out[-1] == 1
    def test_child():
        argv = [sys.executable, "-c", "import app; print(app.word())"]
        assert app.word().encode() in subprocess.check_output(argv) != b"\\n"
    """
    suite.write("app.py", app)
    suite.write("test_it.py", test)
    result = suite.pytest("--procsafe-gate=all", "--procsafe-suggest")
    path, table, child = result.report["assertions"]
    assert 'sabotage.returns("app.python", "")' in path["suggestion"]
    assert 'sabotage.edit("app.py", ' in table["suggestion"]
    assert child["suggestion"] is None
    assert "in which the search cannot watch the broken code" in child["note"]


def test_a_change_that_removed_a_directory_can_be_undone(suite, namespaces):
    suite.write("legacy/word.txt", "old")
    suite.write("app.py", "def word():\n    return open('legacy/word.txt').read()\n")
    commit(suite.path)
    git(suite.path, "rm", "-r", "legacy")
    suite.write("app.py", "def word():\n    return 'new'\n")
    suite.write("test_it.py", "import app\ndef test():\n    assert app.word() == 'new'\n")
    assert [*proofs(suite.pytest(*PROVE)).values()] == ["old-source"]
    assert not (suite.path / "legacy").exists()


@pytest.mark.parametrize("who", WHO)
def test_an_ordinary_user_and_root_get_proofs_from_a_child(suite, who):
    suite.write("tool.py", "print('hello')\n")
    test = """
    import subprocess, sys
    def test():
        assert subprocess.check_output([sys.executable, "tool.py"]) == b"hello\\n"
    """
    suite.write("test_it.py", test)
    result = Throwaway(suite, who).pytest("--procsafe-gate=all", "--procsafe-prove")
    assert (result.code, [*proofs(result).values()]) == (0, ["mutant"])
    assert (suite.path / "tool.py").read_text() == "print('hello')\n"


def test_a_host_that_cannot_confine_a_trial_proves_nothing_and_blames_no_assertion(suite):
    suite.write("app.py", "def one():\n    return 1\n")
    suite.write("test_it.py", "import app\ndef test():\n    assert app.one() == 1\n")
    result = Throwaway(suite, WHO[0], "neither").pytest("--procsafe-gate=all", "--procsafe-prove")
    (row,) = result.report["assertions"]
    assert (result.code, row["verdict"]) == (2, "could-not-grade")
    assert "procsafe_sandbox = off" in result.output


@pytest.mark.parametrize(
    ("start", "encoding"), [("", "utf-8-sig"), ("# coding: latin-1\n", "latin-1")]
)
def test_a_file_as_windows_saves_it_gets_the_same_mutant(suite, namespaces, start, encoding):
    code = f'{start}def sizes(): return {{"é": 1}}\n'
    (suite.path / "app.py").write_text(code, encoding, newline="\r\n")
    suite.write(
        "test_it.py", "import app\ndef test():\n    assert [*app.sizes().values()] == [1]\n"
    )
    (row,) = suite.pytest("--procsafe-gate=all", "--procsafe-prove").report["assertions"]
    assert row["by"].endswith('+ def sizes(): return {"é": 2}')
