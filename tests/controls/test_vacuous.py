"""No control, however hard it tries, gets credit for an assertion that cannot fail."""

import pytest
from planted import SMALL_SHOP, VACUOUS, planted_rows, vacuous_suite
from projects import controls

ATTACKS = """\
@pytest.mark.positive_control(sabotage.returns("shop.discount", 0), fails=FAILS)
@pytest.mark.positive_control(sabotage.raises("shop.discount", AssertionError), fails=FAILS)
@pytest.mark.positive_control(sabotage.returns("shop.discount", float("nan")), fails=FAILS)
"""


def attack(suite):
    suite.write("shop.py", SMALL_SHOP)
    tests = vacuous_suite(ATTACKS).split("\n\n@")
    for index, test in enumerate(tests):
        tests[index] = test.replace("FAILS", '"assert"' if "no-control" in test else "None")
    suite.write("test_vacuous.py", "\n\n@".join(tests))
    # A failure in a thread fails the test too, but only by way of a warning.
    warnings = ["-W", "error::pytest.PytestUnhandledThreadExceptionWarning"]
    return suite.pytest("--procsafe-gate=all", *warnings)


@pytest.fixture(scope="module")
def attacked(new_suite):
    return attack(new_suite())


@pytest.mark.parametrize("kind", VACUOUS)
def test_no_control_shows_it_failing(attacked, kind):
    assert attacked.verdicts[f"test_{kind}"] == "pass"
    for suffix in ("", "-2", "-3"):
        row = controls(attacked)[f"test_{kind}{suffix}"]
        assert row["verdict"] in ("fail", "could-not-grade")
        assert "wrong positive_control" not in row["reason"]
    assert planted_rows(attacked)[kind]["status"] == "not-shown"


def test_the_gate_fails(attacked):
    assert attacked.code == 1
    assert f"{len(VACUOUS)} not shown, 1 waived" in attacked.output
