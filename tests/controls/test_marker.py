"""Which tests a marker applies to."""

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


@pytest.mark.parametrize("name", ["testmode_off", "test_plain", "TestDouble"])
def test_a_sabotage_may_be_named_like_a_test(suite, name):
    suite.write("broken.py", SABOTAGES)
    tests = f"""
    import broken

    @control(broken.{name})
    def test_red():
        assert False

    @control(
        broken.{name}
    )
    def test_green():
        assert app.add(1)
    """
    write_tests(suite, tests)
    result = suite.pytest("--procsafe-controls")
    assert (result.code, result.verdicts.get("test_red")) == (1, "fail")
    assert verdicts(result)["test_green"] == "pass"


def test_a_generator_sabotage_in_the_test_module_is_not_collected(suite):
    tests = """
    def testmode_off(monkeypatch):
        yield

    @control(testmode_off)
    def test_red():
        assert False
    """
    write_tests(suite, tests)
    result = suite.pytest()
    assert (result.code, result.verdicts) == (1, {"test_red": "fail"})


def test_a_marker_without_parentheses_is_an_error_and_loses_no_test(suite):
    tests = """
    @pytest.mark.filterwarnings("error")
    @pytest.mark.positive_control  # (forgotten)
    def check_function():
        assert app.add(1)

    @control
    class TestClass:
        def check_method(self):
            assert app.add(1)
    """
    write_tests(suite, tests)
    result = suite.pytest("-o", "python_functions=check")
    assert result.code == 2
    for test in ("check_function", "TestClass::check_method"):
        assert result.verdicts[test] == "pass"
        assert "it takes one sabotage" in controls(result)[test]["reason"]


BROKEN = 'control(sabotage.returns("app.add", 0))'
FITS = "    def test_fits(self):\n        assert app.add(1)\n"
BARE = "    def test_bare(self):\n        app.add(1)\n"
SHARED_MARKERS = {
    "class": f"@{BROKEN}\nclass TestIt:\n{FITS}{BARE}",
    "module": f"pytestmark = {BROKEN}\nclass TestIt:\n{FITS}class TestOther:\n{BARE}",
    "inherited": f"class Base:\n{FITS}@{BROKEN}\nclass TestIt(Base):\n{BARE}",
    "marked_base": f"@{BROKEN}\nclass Base:\n{BARE}class TestIt(Base):\n{FITS}",
}


@pytest.mark.parametrize("place", SHARED_MARKERS)
@pytest.mark.parametrize(
    ("selected", "expected"), [("test", {"TestIt::test_fits": "pass"}), ("bare", {})]
)
def test_a_shared_marker_passes_over_a_test_with_no_assertion(suite, place, selected, expected):
    write_tests(suite, SHARED_MARKERS[place])
    result = suite.pytest("--procsafe-controls", "-k", selected)
    assert (result.code, verdicts(result)) == (0, expected)


def test_a_marker_on_a_base_class_may_fit_only_one_of_its_subclasses(suite):
    subclasses = f"class TestOther(Base):\n{BARE}class TestIt(Base):\n{FITS}"
    write_tests(suite, f"@{BROKEN}\nclass Base: ...\n{subclasses}")
    result = suite.pytest("--procsafe-controls")
    assert (result.code, verdicts(result)) == (0, {"TestIt::test_fits": "pass"})


def test_a_shared_marker_that_fits_none_of_its_tests_is_an_error(suite):
    write_tests(suite, f"@{BROKEN}\nclass TestIt:\n{BARE}class TestUnmarked:\n{FITS}")
    result = suite.pytest()
    assert result.code == 2
    assert "the test has no assertion" in controls(result)["TestIt::test_bare"]["reason"]


def test_a_shared_marker_with_a_wrong_after_is_an_error(suite):
    marker = 'control(sabotage.returns("app.add", 0), after="gone")'
    write_tests(suite, f"@{marker}\nclass TestIt:\n{FITS}{FITS.replace('fits', 'also')}")
    result = suite.pytest()
    assert result.code == 2
    assert "after='gone' names no assertion" in controls(result)["TestIt::test_fits"]["reason"]


def test_a_run_with_no_marker_and_no_option_imports_only_the_marker(suite):
    suite.write("test_it.py", "import sys\ndef test():\n    print(*sys.modules)\n")
    loaded = [name for name in suite.pytest("-s").output.split() if "._controls." in name]
    assert loaded == ["pytest_procsafe._controls.plugin"]
