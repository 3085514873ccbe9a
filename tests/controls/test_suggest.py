"""The search, end to end."""

import re
from types import SimpleNamespace

import pytest
from planted import SHOP, SOUND, VACUOUS, planted_rows, vacuous_suite
from projects import write_tests
from suites import XDIST

SEARCH = ("--procsafe-gate=all", "--procsafe-suggest")


def suggestions(result):
    return {row["at"]: row["suggestion"] for row in result.report["assertions"]}


def paste(suite, result):
    """Every marker that was printed, above the `def` that was named with it."""
    printed = re.findall(r"Put it on the test at (.*):(\d+):\n +(@.*)", result.output)
    for file, line, marker in sorted(printed, key=lambda found: -int(found[1])):
        lines = (suite.path / file).read_text().splitlines(keepends=True)
        indent = re.match(" *", lines[int(line) - 1])[0]
        lines.insert(int(line) - 1, f"{indent}{marker}\n")
        (suite.path / file).write_text("".join(lines))


def search_sound_suite(suite):
    suite.write("shop.py", SHOP)
    file = suite.write("test_sound.py", SOUND)
    source = file.read_bytes()
    found = suite.pytest(*SEARCH)
    shuffled = suite.pytest(*SEARCH, *XDIST, "-p", "randomly")
    is_edited = file.read_bytes() != source
    paste(suite, found)
    gated = suite.pytest("--procsafe-gate=all")
    return SimpleNamespace(found=found, shuffled=shuffled, is_edited=is_edited, gated=gated)


@pytest.fixture(scope="module")
def sound(once):
    return once("sound", search_sound_suite)


def test_nine_in_ten_sound_assertions_get_a_marker_in_few_trials(sound):
    markers = [*suggestions(sound.found).values()]
    assert sum(map(bool, markers)) >= 0.9 * len(markers) >= 36
    assert int(re.findall(r"(\d+) trials", sound.found.output)[-1]) <= 10 * len(markers)


def test_the_search_edits_nothing_and_earns_no_credit(sound):
    assert not sound.is_edited
    assert {row["status"] for row in sound.found.report["assertions"]} == {"not-shown"}
    assert sound.found.code == 1


def test_the_same_tests_give_the_same_markers_in_any_order_on_any_worker(sound):
    assert suggestions(sound.shuffled) == suggestions(sound.found)


def test_every_pasted_marker_passes_the_gate(sound):
    assert set(sound.gated.verdicts.values()) == {"pass"}
    shown = [row["status"] == "shown" for row in sound.gated.report["assertions"]]
    assert shown == [*map(bool, suggestions(sound.found).values())]


def search_vacuous_suite(suite):
    suite.write("shop.py", SHOP)
    suite.write("test_vacuous.py", vacuous_suite())
    return planted_rows(suite.pytest(*SEARCH))


@pytest.fixture(scope="module")
def vacuous(once):
    return once("vacuous", search_vacuous_suite)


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
def test_an_assertion_that_cannot_fail_gets_a_lesson_and_no_marker(vacuous, kind):
    assert vacuous[kind]["suggestion"] is None
    assert LESSONS.get(kind, "green under each of") in vacuous[kind]["note"]


def test_the_simplest_marker_is_preferred_and_fits_every_kind_of_test(suite):
    write_tests(
        suite,
        """
        from hypothesis import given, strategies as st

        def test_direct():
            assert app.double(2) == 4

        def test_effect():
            server = app.Server()
            server.stop()
            assert not server.alive

        @control(sabotage.returns("app.add", 5))
        def test_blind_control():
            assert app.add(1, 2) > 0

        @pytest.mark.asyncio
        async def test_asyncio():
            assert await app.fetch(1) == 1

        @given(st.integers(0, 5))
        def test_hypothesis(n):
            assert app.add(n) == n
            assert app.add(n, 1) > n

        def test_decorated():
            assert app.guarded(None) == 0

        class Mixin:
            def test_inherited(self):
                assert self.function("7") == 7

        class TestBuiltin(Mixin):
            function = int

        class TestOurs(Mixin):
            function = staticmethod(app.parse)
        """,
    )
    plugins = ["-p", "asyncio", "-p", "hypothesispytest"]
    found = suite.pytest(*SEARCH, *plugins)
    assert [marker.partition("sabotage.")[2] for marker in suggestions(found).values()] == [
        'returns("app.double", 5), fails="app.double(2) == 4")',
        'does_nothing("app.Server.stop"), fails="not server.alive")',
        'returns("app.add", 0), fails="app.add(1, 2) > 0")',
        'returns("app.fetch", 2), fails="await app.fetch(1) == 1")',
        'returns("app.add", 1), fails="app.add(n) == n")',
        'returns("app.add", 2), fails="app.add(n, 1) > n", after="app.add(n) == n")',
        'returns("app.guarded", 1), fails="app.guarded(None) == 0")',
        'returns("app.parse", 8), fails=\'self.function("7") == 7\')',
    ]
    paste(suite, found)
    gated = suite.pytest("--procsafe-gate=all", *plugins)
    assert {row["status"] for row in gated.report["assertions"]} == {"shown"}
    assert [*gated.verdicts.values()].count("pass") == len(gated.verdicts) - 1  # the blind one


def test_the_project_is_searched_where_it_is_installed_and_a_library_is_not(suite):
    for file in ("src/ours.py", ".tox/site-packages/ours.py", ".tox/site-packages/theirs.py"):
        suite.write(file, "def one():\n    return 1\n")
    suite.write("tests/helper.py", "def one():\n    return 1\n")
    tests = (
        f"import {m}\ndef test_{m}():\n    assert {m}.one()\n" for m in ("ours", "theirs", "helper")
    )
    suite.write("tests/test_it.py", "".join(tests))
    result = suite.pytest(*SEARCH, "-o", "pythonpath=.tox/site-packages")
    assert [*map(bool, suggestions(result).values())] == [True, False, False]


def test_a_hang_is_cut_off_long_before_the_control_timeout(suite):
    write_tests(
        suite,
        """
        def test_it():
            server = app.Server()
            server.stop()
            while server.alive:
                pass
            assert not server.alive
        """,
    )
    result = suite.pytest(*SEARCH, "-o", "procsafe_control_timeout=1000")
    assert "broke the test elsewhere" in result.report["assertions"][0]["note"]


def test_no_marker_or_reason_tells_a_secret(suite):
    suite.write("vault.py", "def pair(word):\n    return [word, 1]\n")
    suite.write(
        "test_it.py",
        """
        import os, pytest, vault
        from pytest_procsafe import keep_secret, sabotage

        @pytest.fixture
        def word():
            keep_secret(f"CANARY-{os.getpid()}")
            return f"CANARY-{os.getpid()}"

        def test_from_the_environment():
            assert vault.pair(os.environ["API_TOKEN"])[1] == 1

        @pytest.mark.positive_control(sabotage.returns("vault.pair", {}))
        def test_made_in_the_trial(word):
            assert (vault.pair(word) or int(word))[1] == 1
        """,
    )
    result = suite.pytest(*SEARCH, env={"API_TOKEN": "CANARY\\123"})
    assert all(suggestions(result).values())
    assert "crashed with ValueError" in result.output
    assert "CANARY" not in result.output + suite.report_path.read_text()


def test_no_marker_has_what_a_function_read_from_a_file(suite):
    suite.write("login", "CANARY 90210777")
    suite.write(
        "vault.py",
        """
        def word():
            return open("login").read().split()[0]

        def login():
            word, number = open("login").read().split()
            return [word, {word: int(number)}, 1]
        """,
    )
    suite.write(
        "test_it.py",
        """
        import vault

        def test_text():
            assert not vault.word().endswith("x")

        def test_within_a_list():
            assert vault.login()[2] == 1
        """,
    )
    result = suite.pytest(*SEARCH)
    assert all(suggestions(result).values())
    assert not re.search("CANARY|9021077", result.output + suite.report_path.read_text())


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--procsafe-suggest", "--procsafe-suggest needs --procsafe-gate"),
        ("-oprocsafe_control_timeout=0", "procsafe_control_timeout must be more than 0"),
    ],
)
def test_bad_usage_is_refused(suite, argument, message):
    result = suite.pytest(argument)
    assert result.code == 4
    assert message in result.output
