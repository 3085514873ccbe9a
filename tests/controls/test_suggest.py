"""The search, end to end."""

import re
from types import SimpleNamespace

import pytest
from planted import SHOP, SOUND
from projects import write_tests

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
    is_edited = file.read_bytes() != source
    paste(suite, found)
    gated = suite.pytest("--procsafe-gate=all")
    return SimpleNamespace(found=found, is_edited=is_edited, gated=gated)


@pytest.fixture(scope="module")
def sound(new_suite, namespaces):
    return search_sound_suite(new_suite())


def test_nine_in_ten_sound_assertions_get_a_marker_in_few_trials(sound):
    markers = [*suggestions(sound.found).values()]
    assert sum(map(bool, markers)) >= 0.9 * len(markers) >= 36
    assert int(re.findall(r"(\d+) trials", sound.found.output)[-1]) <= 10 * len(markers)


def test_the_search_edits_nothing_and_earns_no_credit(sound):
    assert not sound.is_edited
    assert {row["status"] for row in sound.found.report["assertions"]} == {"not-shown"}
    assert sound.found.code == 1


def test_every_pasted_marker_passes_the_gate(sound):
    assert set(sound.gated.verdicts.values()) == {"pass"}
    shown = [row["status"] == "shown" for row in sound.gated.report["assertions"]]
    assert shown == [*map(bool, suggestions(sound.found).values())]


def test_the_simplest_marker_is_preferred_and_fits_every_kind_of_test(suite, namespaces):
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
    assert [row["note"] for row in found.report["assertions"] if not row["suggestion"]] == []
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


VAULT = """
    import sys
    SIZES = {"small": 1}

    def python():
        return sys.executable

    def say(out):
        out.append(SIZES["small"])

    def greeting():
        return "hello"

    def pair(word):
        return [word, 1]

    def word():
        return open("login").read().split()[0]

    def login():
        word, number = open("login").read().split()
        return [word, {word: int(number)}, 1]
"""
AWKWARD = """
    import os, pytest, subprocess, sys, helper, installed, library, vault
    from pytest_procsafe import keep_secret, sabotage

    def test_installed():
        assert installed.one()

    def test_library():
        assert library.one()

    def test_helper():
        assert helper.one()

    def test_path():
        assert vault.python() == sys.executable

    def test_table():
        vault.say(out := [1])
        assert out[-1] == 1

    def test_child():
        argv = [sys.executable, "-c", "import vault; print(vault.greeting())"]
        assert vault.greeting().encode() in subprocess.check_output(argv) != b"\\n"

    @pytest.fixture
    def word():
        keep_secret(f"CANARY-{os.getpid()}")
        return f"CANARY-{os.getpid()}"

    def test_secret_from_the_environment():
        assert vault.pair(os.environ["API_TOKEN"])[1] == 1

    @pytest.mark.positive_control(sabotage.returns("vault.pair", {}))
    def test_secret_made_in_the_trial(word):
        assert (vault.pair(word) or int(word))[1] == 1

    def test_secret_read_from_a_file():
        assert not vault.word().endswith("x")

    def test_secret_within_a_list():
        assert vault.login()[2] == 1
"""
AWKWARD_TESTS = re.findall(r"def test_(\w+)", AWKWARD)


@pytest.fixture(scope="module")
def awkward(new_suite, namespaces):
    """Each test's row, by its name."""
    suite = new_suite()
    site = ".tox/site-packages"
    for file in ("src/installed", f"{site}/installed", f"{site}/library", "tests/helper"):
        suite.write(f"{file}.py", "def one():\n    return 1\n")
    suite.write("login", "SWORDFISH 90210777")
    suite.write("vault.py", VAULT)
    suite.write("tests/test_it.py", AWKWARD)
    result = suite.pytest(*SEARCH, "-o", f"pythonpath={site}", env={"API_TOKEN": "CANARY\\123"})
    assert not re.search("CANARY|SWORDFISH|9021077", result.output)
    return dict(zip(AWKWARD_TESTS, result.report["assertions"], strict=True))


@pytest.mark.parametrize(
    ("test", "sabotage"),
    [
        ("installed", 'sabotage.returns("installed.one", 0)'),
        ("path", 'sabotage.returns("vault.python", "")'),
        ("table", 'sabotage.edit("vault.py", '),
    ],
)
def test_a_marker_is_portable_and_breaks_the_projects_own_code(awkward, test, sabotage):
    assert sabotage in awkward[test]["suggestion"]


@pytest.mark.parametrize(
    ("test", "lesson"),
    [
        ("library", "calls none of the project's functions"),
        ("helper", "calls none of the project's functions"),
        ("child", "in which the search cannot watch the broken code"),
    ],
)
def test_no_marker_breaks_what_is_not_ours_or_is_out_of_sight(awkward, test, lesson):
    assert awkward[test]["suggestion"] is None
    assert lesson in awkward[test]["note"]


@pytest.mark.parametrize("test", [name for name in AWKWARD_TESTS if "secret" in name])
def test_no_marker_or_reason_tells_a_secret(awkward, test):
    assert awkward[test]["suggestion"]
    assert not re.search("CANARY|SWORDFISH|9021077", str(awkward[test]))
    assert "crashed with ValueError" in awkward["secret_made_in_the_trial"]["note"]


def test_a_hang_is_cut_off_long_before_the_control_timeout(suite, namespaces):
    test = """
    import app, time

    def test():
        if app.is_ready() is None:
            time.sleep(1000)
        assert app
    """
    suite.write("app.py", "def is_ready(): return True\n")
    suite.write("test_it.py", test)
    result = suite.pytest(*SEARCH, "-o", "procsafe_control_timeout=1000")
    assert "the test hung under 2" in result.report["assertions"][0]["note"]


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
