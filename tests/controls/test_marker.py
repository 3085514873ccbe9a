"""Which tests a marker applies to."""

from dataclasses import replace

import pytest
from projects import controls, verdicts, write_tests

SABOTAGES = """
    import app

    def testmode_off(monkeypatch):
        monkeypatch.setattr(app, "add", lambda n: 0)
        yield

    def test_plain(monkeypatch):
        monkeypatch.setattr(app, "add", lambda n: 0)

    class TestDouble:
        def __init__(self, monkeypatch):
            monkeypatch.setattr(app, "add", lambda n: 0)
"""


NAMES = ["testmode_off", "test_plain", "TestDouble"]
NAMED_LIKE_A_TEST = """
    import broken

    @control(broken.{0})
    def test_red():
        assert False

    @control(
        broken.{0}
    )
    def test_green():
        assert app.add(1)
"""
GENERATOR = """
    def testmode_off(monkeypatch):
        yield

    @control(testmode_off)
    def test_red():
        assert False
"""
WITHOUT_PARENTHESES = """
    @pytest.mark.filterwarnings("error")
    @pytest.mark.positive_control  # (forgotten)
    def check_function():
        assert app.add(1)

    @control
    class TestClass:
        def check_method(self):
            assert app.add(1)
"""
BROKEN = 'control(sabotage.returns("app.add", 0))'
FITS = "    def test_fits(self):\n        assert app.add(1)\n"
BARE = "    def test_bare(self):\n        app.add(1)\n"
SHARED_MARKERS = {
    "class": f"@{BROKEN}\nclass TestIt:\n{FITS}{BARE}",
    "module": f"pytestmark = {BROKEN}\nclass TestIt:\n{FITS}class TestOther:\n{BARE}",
    "inherited": f"class Base:\n{FITS}@{BROKEN}\nclass TestIt(Base):\n{BARE}",
    "marked_base": f"@{BROKEN}\nclass Base:\n{BARE}class TestIt(Base):\n{FITS}",
    "one_subclass": (
        f"@{BROKEN}\nclass Base: ...\nclass TestOther(Base):\n{BARE}class TestIt(Base):\n{FITS}"
    ),
}
MODULES = {
    **SHARED_MARKERS,
    **{name: NAMED_LIKE_A_TEST.format(name) for name in NAMES},
    "generator": GENERATOR,
    "without_parentheses": WITHOUT_PARENTHESES,
    "fits_none": f"@{BROKEN}\nclass TestIt:\n{BARE}class TestUnmarked:\n{FITS}",
    "wrong_after": (
        f'@{BROKEN[:-1]}, after="gone")\nclass TestIt:\n{FITS}{FITS.replace("fits", "also")}'
    ),
}


@pytest.fixture(scope="module")
def run(new_suite):
    """Gives the result for one of the modules."""
    suite = new_suite()
    suite.write("broken.py", SABOTAGES)
    for name, tests in MODULES.items():
        write_tests(suite, tests, f"test_{name}.py")
    result = suite.pytest("--procsafe-controls", "-o", "python_functions=test check")

    def part(name):
        rows = [row for row in result.report["tests"] if row["id"].startswith(f"test_{name}.py")]
        return replace(result, report={"tests": rows})

    return part


@pytest.mark.parametrize("name", NAMES)
def test_a_sabotage_may_be_named_like_a_test(run, name):
    assert run(name).verdicts["test_red"] == "fail"
    assert verdicts(run(name))["test_green"] == "pass"


def test_a_generator_sabotage_in_the_test_module_is_not_collected(run):
    assert [*run("generator").verdicts] == ["test_red", "test_red[control:testmode_off]"]


@pytest.mark.parametrize("test", ["check_function", "TestClass::check_method"])
def test_a_marker_without_parentheses_is_an_error_and_loses_no_test(run, test):
    assert run("without_parentheses").verdicts[test] == "pass"
    assert "it takes one sabotage" in controls(run("without_parentheses"))[test]["reason"]


@pytest.mark.parametrize("place", SHARED_MARKERS)
def test_a_shared_marker_passes_over_a_test_with_no_assertion(run, place):
    assert verdicts(run(place)) == {"TestIt::test_fits": "pass"}


def test_it_does_so_even_if_the_test_that_it_fits_is_not_selected(suite):
    for name in ("class", "module", "inherited", "marked_base"):
        write_tests(suite, SHARED_MARKERS[name], f"test_{name}.py")
    result = suite.pytest("--procsafe-controls", "-k", "bare")
    assert (result.code, verdicts(result)) == (0, {})


@pytest.mark.parametrize(
    ("module", "test", "reason"),
    [
        ("fits_none", "TestIt::test_bare", "the test has no assertion"),
        ("wrong_after", "TestIt::test_fits", "after='gone' names no assertion"),
    ],
)
def test_a_shared_marker_that_is_wrong_is_an_error(run, module, test, reason):
    row = controls(run(module))[test]
    assert row["verdict"] == "could-not-grade"
    assert reason in row["reason"]


def test_a_run_with_no_marker_and_no_option_imports_only_the_marker(suite):
    suite.write("test_it.py", "import sys\ndef test():\n    print(*sys.modules)\n")
    loaded = [name for name in suite.pytest("-s").output.split() if "._controls." in name]
    assert loaded == ["pytest_procsafe._controls.plugin"]
