"""No control, however hard it tries, gets credit for an assertion that cannot fail."""

from planted import SHOP, VACUOUS, vacuous_suite
from projects import verdicts

ATTACKS = """\
@pytest.mark.positive_control(sabotage.returns("shop.discount", 0), fails=FAILS)
@pytest.mark.positive_control(sabotage.does_nothing("shop.discount"), fails=FAILS)
@pytest.mark.positive_control(sabotage.raises("shop.discount", AssertionError), fails=FAILS)
@pytest.mark.positive_control(sabotage.returns("shop.discount", float("nan")), fails=FAILS)
"""


def test_no_planted_assertion_passes_the_gate(suite):
    suite.write("shop.py", SHOP)
    tests = vacuous_suite(ATTACKS).split("\n\n@")
    for index, test in enumerate(tests):
        tests[index] = test.replace("FAILS", '"assert"' if "no-control" in test else "None")
    suite.write("test_vacuous.py", "\n\n@".join(tests))
    # A failure in a thread fails the test too, but only by way of a warning.
    warnings = ["-W", "error::pytest.PytestUnhandledThreadExceptionWarning"]
    result = suite.pytest("--procsafe-gate=all", *warnings)
    assert len(verdicts(result)) == 4 * len(VACUOUS)
    assert "wrong positive_control" not in result.output
    statuses = sorted(row["status"] for row in result.report["assertions"])
    assert statuses == ["not-shown"] * len(VACUOUS) + ["waived"]
    assert {result.verdicts[f"test_{kind}"] for kind in VACUOUS} == {"pass"}
    assert result.code == 1
