"""How a failure in a teardown reads in the terminal."""

from suites import PYTEST


def test_under_any_of_our_options_the_summary_calls_it_what_the_count_does(suite):
    suite.write(
        "test_it.py",
        """
        def test_it(request):
            request.addfinalizer(lambda: 1 / 0)
        """,
    )
    result = suite.run([*PYTEST, "-p", "pytest_procsafe", "--procsafe-controls"])
    assert "\nFAILED test_it.py::test_it - ZeroDivisionError" in result.output
    assert " 1 failed in " in result.output


def test_a_check_of_ours_that_fails_there_gives_its_message_and_no_word_of_hidden_frames(suite):
    suite.write(
        "test_it.py",
        """
        import os

        def test_it(procs):
            child = procs.spawn(["sh", "-c", "read _; exit 3"], stdin=True)
            child.close_stdin()
            while os.path.exists(f"/proc/{child.pid}/cwd"):
                pass
        """,
    )
    result = suite.pytest()
    assert "exited with status 3" in result.reasons("fail")[0]
    assert "traceback entries are hidden" not in result.output
