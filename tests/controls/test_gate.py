"""The gate, end to end."""

import pytest
from projects import commit, git, statuses, verdicts, write_tests
from suites import XDIST

ONE_WORKER = ("-p", "xdist", "-n1")
OLD = """
    def test_old():
        assert app.add(1, 1) == 2

    @control(sabotage.returns("app.add", 0))
    def test_controlled():
        assert app.double(2) == 4
"""
NEW = """
    @control(sabotage.returns("app.add", 5))
    def test_new():
        assert app.add(1, 2) {}
"""


@pytest.fixture
def project(suite):
    write_tests(suite, OLD)
    commit(suite.path)
    return suite


def test_the_gate_goes_red_on_a_blind_assertion_and_green_when_it_is_mended(project):
    git(project.path, "switch", "--create", "topic")
    write_tests(project, OLD + NEW.format("> 0"))
    commit(project.path)
    red = project.pytest("--procsafe-gate=main", *XDIST)
    assert red.code == 1
    assert verdicts(red) == {"test_new": "fail"}
    assert statuses(red) == {"assert app.add(1, 2) > 0": "not-shown"}
    assert "not-shown  test_it.py:16  assert app.add(1, 2) > 0" in red.output

    write_tests(project, OLD + NEW.format("== 3"))
    green = project.pytest("--procsafe-gate=main")
    assert green.code == 0
    assert statuses(green) == {"assert app.add(1, 2) == 3": "shown"}
    assert "by test_it.py::test_new[control:returns(app.add)]" in green.output


def test_an_assertion_with_no_control_fails_with_a_marker_to_start_from(project):
    write_tests(project, "def test_new():\n    assert app.add(1) == 1\n", "test_untracked.py")
    result = project.pytest("--procsafe-gate=main", guard=False)
    assert (result.code, result.report["verdict"]) == (1, "fail")
    assert 'sabotage.returns("MODULE.FUNCTION", None), fails="app.add(1) == 1")' in result.output
    assert "test_untracked.py:8" in result.junit.find(".//failure").text


def test_waivers_and_skipped_tests_are_listed_and_fail_nothing(project):
    write_tests(
        project,
        OLD
        + """
    def test_waived():
        assert app  # no-control: only an import

    @pytest.mark.skip
    def test_skipped():
        assert 1

    @pytest.mark.xfail
    def test_xfail():
        assert 0

    @pytest.fixture
    def checked():
        assert 2
    """,
    )
    project.write("test_m.py", "import pytest\npytest.importorskip('no')\ndef test():\n  assert 3")
    project.write("build/test_copy.py", "def test():\n  assert 4")
    result = project.pytest("--procsafe-gate=main", *ONE_WORKER)
    assert result.code == 0
    assert statuses(result) == {
        "assert app": "waived",
        "assert 1": "not-run",
        "assert 0": "not-run",
        "assert 3": "not-run",
    }
    assert "only an import" in result.output


@pytest.mark.parametrize(
    "selection",
    [["-k", "old"], ["test_it.py"], ["test_new.py::test_old"], ["--ignore=test_new.py"]],
)
def test_an_assertion_in_a_test_that_was_not_selected_is_could_not_grade(project, selection):
    write_tests(project, NEW.format("== 3") + "\n    def test_old(): pass", "test_new.py")
    result = project.pytest("--procsafe-gate=main", *selection)
    assert result.code == 2
    assert statuses(result) == {"assert app.add(1, 2) == 3": "not-run"}
    assert "not selected" in result.output


def test_a_control_that_cannot_be_graded_makes_the_gate_could_not_grade(project):
    write_tests(project, OLD + NEW.format("== 3").replace('app.add", 5', 'app.unused", 5'))
    result = project.pytest("--procsafe-gate=main")
    assert result.code == 2
    assert statuses(result) == {"assert app.add(1, 2) == 3": "not-shown"}
    assert "app.unused was never called" in result.report["assertions"][0]["note"]


def test_only_new_controls_and_those_of_changed_tests_run(suite):
    tests = """
    def by_hand(monkeypatch):
        monkeypatch.setattr(app, "add", lambda n: {value})

    @control(by_hand)
    def test_changed_sabotage():
        assert app.add(1)

    @control(sabotage.returns("app.add", 0))
    def test_changed():
        n = {value}
        assert app.add(1)

    @control(sabotage.returns("app.add", 0))
    def test_same():  # {value}
        assert app.add(1)

    @control(sabotage.returns("app.add", {value}), fails="add")
    @control(sabotage.returns("app.parse", 0), fails="parse")
    def test_edited_marker():
        assert app.add(1)
        assert app.parse("1")
    """
    write_tests(suite, tests.format(value=0))
    commit(suite.path)
    write_tests(suite, tests.format(value=None))
    result = suite.pytest("--procsafe-gate=main")
    assert result.code == 0
    assert set(verdicts(result)) == {"test_changed_sabotage", "test_changed", "test_edited_marker"}
    assert "no new assertions" in result.output


def test_all_asks_about_every_assertion_in_the_gates_paths(suite):
    write_tests(suite, OLD, "gated/test_in.py")
    write_tests(suite, "def test_out():\n    assert 1\n", "test_out.py")
    suite.write("conftest.py", "")
    result = suite.pytest("--procsafe-gate=all", "-o", "procsafe_gate_paths=gated")
    assert result.code == 1
    assert statuses(result) == {
        "assert app.add(1, 1) == 2": "not-shown",
        "assert app.double(2) == 4": "shown",
    }
    misspelt = suite.pytest("--procsafe-gate=all", "-o", "procsafe_gate_paths=gate")
    assert misspelt.code == 4
    assert "procsafe_gate_paths" in misspelt.output


def test_without_a_repository_the_gate_is_could_not_grade(suite):
    write_tests(suite, OLD)
    result = suite.pytest("--procsafe-gate=main", *ONE_WORKER)
    assert result.code == 2
    assert "no git repository" in result.output


def test_a_project_in_a_subdirectory_of_a_worktree_with_spaces_and_accents(suite, tmp_path):
    top = suite.path
    suite.path = top / "my café"
    suite.write("pytest.ini", "[pytest]\n")
    write_tests(suite, OLD, "test_é x.py")
    commit(top)
    git(top, "worktree", "add", "--detach", str(tmp_path / "other tree"))
    suite.path = tmp_path / "other tree" / "my café"
    write_tests(suite, OLD + NEW.format("== 3"), "test_é x.py")
    suite.write("../test_of_another_project.py", "def test():\n    assert 1\n")
    result = suite.pytest("--procsafe-gate=main", *ONE_WORKER)
    assert result.code == 0
    assert [(row["at"], row["status"]) for row in result.report["assertions"]] == [
        ("test_é x.py:16", "shown")
    ]


def test_a_control_on_a_skipped_case_does_not_excuse_the_cases_that_run(suite):
    tests = """
    skipped = pytest.param(1, marks=[pytest.mark.skip, control(sabotage.returns("app.add", 0))])

    @pytest.mark.parametrize("n", [skipped, 2])
    def test(n):
        assert n
    """
    write_tests(suite, tests)
    result = suite.pytest("--procsafe-gate=all")
    assert (result.code, statuses(result)) == (2, {"assert n": "not-run"})
    assert "Its control was skipped" in result.output


def test_controls_reach_helpers_that_the_test_never_names(suite):
    tests = """
    import unittest

    class Fake:
        def flush(self):
            assert app.add(2) == 2

        def write(self, text): ...

    @control(sabotage.returns("app.add", 0))
    def test_fake():
        print(file=Fake(), flush=True)

    class Base(unittest.TestCase):
        def setUp(self):
            self.log_in()

        def log_in(self):
            self.assertEqual(app.add(3), 3)

    class TestSetUp(Base):
        @control(sabotage.returns("app.add", 0), when="setup")
        def test(self): ...

    class TestAutouse:
        @pytest.fixture(autouse=True)
        def ready(self):
            self.check()

        def check(self):
            assert app.add(4) == 4

        @control(sabotage.returns("app.add", 0), when="setup")
        def test(self): ...
    """
    write_tests(suite, tests)
    result = suite.pytest("--procsafe-gate=all")
    assert (result.code, [*statuses(result).values()]) == (0, ["shown"] * 3)


DECORATED = """
    import pytest_asyncio
    from pytest import fixture as made, mark
    from helpers import own_fixture, with_fixture

    fast_fixture = pytest.mark.slow_fixture
    shared = pytest.fixture(scope="module")
"""
HELPERS = "import pytest\nown_fixture = pytest.fixture\nwith_fixture = lambda name: lambda f: f\n"
TESTS = {
    "test_marked": "pytest.mark.slow_fixture",
    "test_marked_as_a_fixture": "mark.fixture",
    "test_marked_by_an_alias": "fast_fixture",
    "test_decorated": "with_fixture('db')",
    "check_named_by_the_settings": "with_fixture('db')",
}
FIXTURES = {
    "test_client": "pytest.fixture",
    "test_loop": "pytest_asyncio.fixture()",
    "test_renamed": "made",
    "test_database": "shared",
    "of_the_project": "own_fixture",
}


def gate_decorated_functions(suite):
    functions = (
        f"    @{decorator}\n    def {name}():\n        assert {name!r}\n"
        for name, decorator in (TESTS | FIXTURES).items()
    )
    write_tests(suite, DECORATED + "".join(functions))
    suite.write("helpers.py", HELPERS)
    suite.write("pytest.ini", "[pytest]\npython_functions = test_* check\n")
    return suite.pytest("--procsafe-gate=all")


@pytest.fixture(scope="module")
def decorated(new_suite):
    return gate_decorated_functions(new_suite())


@pytest.mark.parametrize("name", TESTS)
def test_a_test_is_no_fixture_whatever_its_decorator_is_called(decorated, name):
    assert decorated.verdicts[name] == "pass"
    assert statuses(decorated).get(f"assert {name!r}") == "not-shown"
    assert decorated.code == 1


@pytest.mark.parametrize("name", FIXTURES)
def test_a_fixtures_assertions_do_not_count_whatever_it_is_called(decorated, name):
    assert f"assert {name!r}" not in statuses(decorated)


def test_a_collected_test_that_git_ignores_is_new(project):
    project.write(".gitignore", "__pycache__\nlocal/\n")
    project.write("local/test_mine.py", "def test():\n    assert 1\n")
    result = project.pytest("--procsafe-gate=main")
    assert (result.code, statuses(result)) == (1, {"assert 1": "not-shown"})


def test_a_changed_test_outside_a_sparse_checkout_is_could_not_grade(project):
    project.write("far/test_unchanged.py", "def test():\n    assert 1\n")
    commit(project.path)
    git(project.path, "switch", "--create", "topic")
    project.write("far/test_far.py", "def test():\n    assert 2\n")
    commit(project.path)
    git(project.path, "sparse-checkout", "set", "near")
    result = project.pytest("--procsafe-gate=main")
    assert result.code == 2
    (reason,) = result.reasons("could-not-grade")
    assert "far/test_far.py: it has changed, but lies outside this sparse checkout" in reason


def test_a_control_is_selected_by_its_id(suite):
    write_tests(suite, OLD.replace("@", "@control(sabotage.does_nothing('app.add'))\n    @"))
    named = "test_it.py::test_controlled[control:returns(app.add)]"
    result = suite.pytest(named, "test_it.py::test_old", *ONE_WORKER)
    assert result.code == 0
    assert result.verdicts == {named.partition("::")[2]: "pass", "test_old": "pass"}


def test_an_id_that_no_control_has_is_not_found(project):
    result = project.pytest("test_it.py::test_controlled[control:misspelt]")
    assert result.code == 4
    assert "not found: test_it.py::test_controlled[control:misspelt]" in result.output


def gate_more_kinds(suite):
    tests = """
    import unittest
    from _pytest.pytester import LineMatcher
    from tests.helpers import check_sum

    control = control(sabotage.returns("app.add", 0))

    @control
    def test_fail():
        if app.add(1) != 1:
            pytest.fail("by pytest")

    @control
    def test_raise():
        if app.add(1) != 1:
            raise AssertionError("by hand")

    class TestCase(unittest.TestCase):
        @control
        def test_fail(self):
            if app.add(1) != 1:
                self.fail("by unittest")

    @control
    def test_lines():
        LineMatcher([str(app.add(1))]).fnmatch_lines(["1"])

    @control
    def test_listed():
        verify(app.add(1))

    @control
    def test_helper_module():
        check_sum(app.add(2))

    @control
    def test_conftest(check):
        check(app.add(3))

    def test_nothing():
        app.add(1)
    """
    conftest = """
    import pytest

    def check_three(n):
        assert n == 3

    @pytest.fixture
    def check():
        return check_three

    def pytest_configure(config):
        assert config
    """
    suite.write("pytest.ini", "[pytest]\npythonpath = .\nprocsafe_assertions = checks.verify\n")
    commit(suite.path)
    write_tests(suite, "\n    from checks import verify" + tests, "tests/test_it.py")
    suite.write("checks.py", "def verify(n):\n    assert n\n")
    suite.write("conftest.py", conftest)
    suite.write("tests/helpers.py", "from . import deep\ndef check_sum(n):\n    deep.two(n)\n")
    suite.write("tests/deep.py", "def two(n):\n    assert n == 2\ndef unused():\n    assert 0\n")
    suite.write("tests/data/sample.py", "print 'not Python 3'\n")
    return suite.pytest("--procsafe-gate=main")


@pytest.fixture(scope="module")
def more_kinds(new_suite):
    return gate_more_kinds(new_suite())


@pytest.mark.parametrize(
    "source",
    [
        'pytest.fail("by pytest")',
        'raise AssertionError("by hand")',
        'self.fail("by unittest")',
        'LineMatcher([str(app.add(1))]).fnmatch_lines(["1"])',
        "verify(app.add(1))",
        "assert n == 2",
        "assert n == 3",
    ],
)
def test_each_kind_of_assertion_is_asked_about_and_can_be_shown(more_kinds, source):
    assert statuses(more_kinds)[source] == "shown"


def test_helpers_that_no_test_calls_are_not_asked_about(more_kinds):
    assert (more_kinds.code, len(statuses(more_kinds))) == (0, 7)


def test_a_new_test_without_an_assertion_is_listed(more_kinds):
    assert more_kinds.report["gate"]["without_assertion"] == ["tests/test_it.py::test_nothing"]
    assert "tests/test_it.py::test_nothing has no assertion" in more_kinds.output
