"""A child's failure is no pass, and a fork does not run the rest of the suite."""

import pytest
from suites import PATIENT, file_of

PREAMBLE = """
import multiprocessing, os, sys, unittest, pytest
from pytest_procsafe import require

def in_a_child(target):
    child = multiprocessing.get_context("fork").Process(target=target)
    child.start()
    child.join()
    return child.exitcode

def wrong(): assert 1 == 2

def fork():
    if pid := os.fork():
        os.waitpid(pid, 0)
    return not pid
"""
LAST = "\ndef test_last(): print(file=open(f'{__file__}.runs', 'a'), flush=True)"
RAN_ON = "a forked child ran on into pytest"
FIXTURE = "@pytest.fixture(scope='{}')\ndef forks(): {}\ndef test_it(forks): pass"
FAULTS = {
    "returns from the test": ("def test_it(): fork()", "fail", RAN_ON),
    "is not waited for": ("def test_it(): os.fork()", "fail", RAN_ON),
    "calls sys.exit": ("def test_it(): fork() and sys.exit(0)", "fail", RAN_ON),
    "returns from a fixture": (FIXTURE.format("function", "fork()"), "fail", RAN_ON),
    "returns from a teardown": (FIXTURE.format("function", "yield; fork()"), "fail", RAN_ON),
    "asserts in a bare fork": ("def test_it(): fork() and wrong()", "fail", "assert 1 == 2"),
    "asserts under multiprocessing": ("def test_it(): in_a_child(wrong)", "fail", "assert 1 == 2"),
    "asserts, and the test notices": (
        "def test_it(): assert in_a_child(wrong) == 0",
        "fail",
        "an assertion failed in a forked child",
    ),
    "asserts by unittest": (
        "class TestIt(unittest.TestCase):\n"
        " def test_it(self): in_a_child(lambda: self.assertEqual(1, 2))",
        "fail",
        "1 != 2",
    ),
    "fails by pytest.raises": (
        "def fails():\n with pytest.raises(OSError): pass\ndef test_it(): in_a_child(fails)",
        "fail",
        "DID NOT RAISE",
    ),
    "asserts, and the test skips": (
        "def test_it(): in_a_child(wrong); pytest.skip()",
        "fail",
        "assert 1 == 2",
    ),
    "returns, before another teardown": (
        "@pytest.fixture\ndef once(): yield; os.mkdir('torn down')\n"
        "@pytest.fixture\ndef forks(once): yield; fork()\ndef test_it(forks): pass",
        "fail",
        RAN_ON,
    ),
    "cannot grade": (
        "def test_it(): in_a_child(lambda: require(0, 'why'))",
        "could-not-grade",
        "why",
    ),
    "cannot grade in a bare fork": (
        "def test_it(): fork() and require(0, 'why')",
        "could-not-grade",
        "why",
    ),
}


@pytest.fixture(scope="module")
def faulty(new_suite, worker):
    suite = new_suite()
    suite.write_cases({fault: code + LAST for fault, (code, _, _) in FAULTS.items()}, PREAMBLE)
    return suite, suite.pytest(*PATIENT, *worker)


@pytest.mark.parametrize("fault", FAULTS)
def test_it_fails_the_right_test_once(faulty, fault):
    _, verdict, reason = FAULTS[fault]
    suite, whole = faulty
    result = whole.of_case(fault)
    verdicts = {name.rpartition("::")[2]: each for name, each in result.verdicts.items()}
    assert verdicts == {"test_it": verdict, "test_last": "pass"}
    (element,) = result.junit.find("testcase[@name='test_it']")
    assert (reason in element.text, "FileExistsError" in result.output) == (True, False)
    assert (suite.path / f"{file_of(fault)}.runs").read_text() == "\n"


OWN_BUSINESS = {
    "an exit status": "def test_it(): assert in_a_child(lambda: sys.exit(3)) == 3",
    "another exception": "def test_it(): assert in_a_child(lambda: 1 / 0) == 1",
    "an assertion elsewhere": "import app\ndef test_it(): assert in_a_child(app.check) == 1",
    "a caught assertion": "def test_it(): in_a_child(lambda: pytest.raises(AssertionError, wrong))",
    "a nested run's": "def test_it():\n"
    " with open('inner.py', 'w') as file:\n"
    "  file.write(f'from {__name__} import *\\ndef test_a(): assert not in_a_child(int)')\n"
    " assert pytest.main(['-pprocsafe', 'inner.py::test_a']) == 0",
    "an expected failure": "@pytest.mark.xfail(strict=True)\ndef test_it(): in_a_child(wrong)",
}


@pytest.fixture(scope="module")
def blameless(new_suite):
    suite = new_suite()
    suite.write("app.py", "def check(): assert False")
    suite.write_cases(OWN_BUSINESS, PREAMBLE)
    return suite.pytest(*PATIENT)


@pytest.mark.parametrize("ending", OWN_BUSINESS)
def test_other_endings_are_the_tests_own_business(blameless, ending):
    assert blameless.of_case(ending).verdicts == {"test_it": "pass"}


def test_nor_are_they_held_against_the_run(blameless):
    assert (blameless.code, blameless.report["findings"]) == (0, [])


def test_a_fork_that_fails_during_a_later_test_is_not_that_tests(suite):
    suite.write(
        "test_it.py",
        PREAMBLE
        + """
@pytest.fixture(scope="module")
def server():
    go = multiprocessing.get_context("fork").Event()
    child = multiprocessing.get_context("fork").Process(target=lambda: go.wait() and wrong())
    child.start()
    return lambda: (go.set(), child.join())
def test_first(server): pass
def test_later(server): server()
""",
    )
    result = suite.pytest()
    assert (result.code, result.verdicts) == (1, {"test_first": "pass", "test_later": "pass"})
    assert result.reasons("fail")[0].endswith("It was forked during test_it.py::test_first.")
