"""The manual's examples run, its messages are real, its links hold and its reference is complete.

A block that begins with a comment such as `# test_x.py` is a file of that page's project. A
`console` block is run among the files above it, and must print what it shows. Test files that no
such block names must pass.
"""

import json
import os
import re
import shutil
import sys
import sysconfig
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from suites import PROCSAFE, as_pid_1

import pytest_procsafe
from pytest_procsafe import Child, Procs

PROJECT = Path(__file__).parent.parent
README = PROJECT / "README.md"
REFERENCE = PROJECT / "docs/reference.md"
PAGES = [README, PROJECT / "CHANGELOG.md", PROJECT / "examples/README.md"]
PAGES += sorted(PROJECT.glob("docs/*.md"))
# Autoload is off in our suites, so a plugin is loaded if an example has its word.
PLUGINS = {"--timeout=": "pytest_timeout", "mark.asyncio": "pytest_asyncio.plugin"}
# What differs from run to run, and the pattern that takes its place.
VARIES = {
    r"\b[0-9a-f]{8}\b": r"[0-9a-f]{8}",  # an id or a date
    r"/src/app/\.venv/bin/python": r"/.*?python[\d.]*",
    r"sleeping(?=,)": r"[a-z]+",
    r"\b\d+ [hd]  ": r"\d+[a-z]",  # an age in a list
    r"\b(?:\d+\.\d+|\d{3,})": r"[\d.]+",  # a measure, a pid or a port
}


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    text: str

    @property
    def file(self):
        if self.language == "toml":
            return "pyproject.toml"
        named = re.match(r"# ([\w/]+\.\w+)\n", self.text)
        return named and named[1]

    @property
    def commands(self):
        return re.findall(r"^\$ (.*)", self.text, re.M) if self.language == "console" else []


def read(page):
    return page.read_text(encoding="utf-8")


def blocks_of(page):
    text = read(page)
    return [
        Block(page, text.count("\n", 0, found.start()) + 1, *found.groups())
        for found in re.finditer(r"^```(\w*)\n(.*?)^```", text, re.M | re.S)
    ]


BLOCKS = [block for page in PAGES for block in blocks_of(page)]


def each(is_wanted):
    blocks = [*filter(is_wanted, BLOCKS)]
    names = [f"{block.page.name}:{block.line}" for block in blocks]
    return pytest.mark.parametrize("block", blocks, ids=names)


def install(suite, files, commands=""):
    """Make the suite look like a reader's project, with the plugin merely installed."""
    (suite.path / "pytest.ini").unlink()
    suite.write("pyproject.toml", "[tool.pytest.ini_options]\n")
    for block in files:
        suite.write(block.file, block.text)
    text = commands + "".join(block.text for block in files)
    plugins = ["pytest_procsafe", *(PLUGINS[word] for word in PLUGINS if word in text)]
    suite.env |= {
        "PYTEST_ADDOPTS": "--strict-config " + " ".join(f"-p {name}" for name in plugins),
        "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
        "COLUMNS": "80",
    }


def plain(text):
    """Lines wrap, columns move and rules stretch with the length of a pid."""
    return re.sub(r"[\s()]|[-=_]{3,}", "", text)


def assert_shows(output, shown):
    """Between its `...`, what is shown must stand in the output, in that order."""
    rest = plain(output)
    for passage in re.split(r"^ *\.\.\.$", shown, flags=re.M):
        pieces = re.split("|".join(f"({varies})" for varies in VARIES), passage)
        stand_ins = [None, *VARIES.values()] * len(pieces)
        pattern = "".join(
            stand_in or re.escape(plain(piece))
            for piece, stand_in in zip(pieces, stand_ins, strict=False)
            if piece
        )
        found = re.search(pattern, rest)
        assert found, f"the manual shows what was not printed:\n{passage}"
        rest = rest[found.end() :]


# Examples that pass


def must_pass(block):
    commands = [line for other in BLOCKS if other.page == block.page for line in other.commands]
    is_a_test = block.file and Path(block.file).name.startswith("test_")
    return is_a_test and not any(block.file in command for command in commands)


@pytest.fixture(scope="module")
def results_of(new_suite):
    """One pytest for each page."""

    @cache
    def run(page):
        suite = new_suite()
        files = [block for block in blocks_of(page) if block.file and block.language != "toml"]
        install(suite, files)
        tests = [block.file for block in files if must_pass(block)]
        return suite.pytest("--procsafe-controls", *tests)

    return run


@each(must_pass)
def test_the_example_passes(results_of, block):
    result = results_of(block.page)
    rows = [row for row in result.report["tests"] if row["id"].startswith(block.file)]
    assert {row["verdict"] for row in rows} == {"pass"}, result.output
    assert (result.report["findings"], result.report["leaks"]) == ([], [])


@each(lambda block: block.language == "toml")
def test_the_configuration_is_accepted(suite, block):
    install(suite, [block])
    result = suite.pytest("-o", "procsafe_contain=off", guard=False)
    assert result.code == pytest.ExitCode.NO_TESTS_COLLECTED
    assert "configfile: pyproject.toml" in result.output


def test_no_example_escapes_these_tests():
    unnamed = [each for each in BLOCKS if each.language == "python" and not each.file]
    assert unnamed == []


# Commands, and what they print

# So that a busy machine cannot use up a deadline before the test has begun.
STARTS_THE_CLOCK_WITH_THE_TEST = """
def pytest_sessionstart(session):
    session.config.hook.pytest_enter_pdb(config=session.config, pdb=None)

def pytest_runtest_call(item):
    item.config.hook.pytest_leave_pdb(config=item.config, pdb=None)
"""
BEFORE_THE_DISCOUNT = """
git init -q
blob=$(sed /100/,/10/d shop.py | git hash-object -w --stdin)
git update-index --add --cacheinfo 100644 $blob shop.py
git add pyproject.toml
git -c user.name=nobody -c user.email=nobody@example.org commit -qm Begin
git update-ref refs/remotes/origin/main HEAD
"""
NO_GIT_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
KILLED_RUN = """
import os
from pytest_procsafe import owned_scratch
with owned_scratch() as path:
    (path / "dump.sql").write_bytes(bytes(2_500_000))
    os._exit(0)
"""


def set_the_scene(suite, commands):
    """What a page tells in words. Returns the command that the shell must run under."""
    if "--procsafe-timeout" in commands:
        suite.write("conftest.py", STARTS_THE_CLOCK_WITH_THE_TEST)
    if "origin/main" in commands:
        suite.run(["sh", "-ec", BEFORE_THE_DISCOUNT], env=NO_GIT_SETTINGS)
    if "procsafe reap" in commands:
        suite.run([sys.executable, "-c", KILLED_RUN])
    if "procsafe sweep" in commands:
        for name, size in {"pg-test-8k2/PG_VERSION": 2_500_000, "pg-test-doc/notes": 4000}.items():
            suite.write(f"{suite.env['TMPDIR']}/{name}", "x" * size)
        return as_pid_1()  # out of sight of this pytest
    if re.search("--procsafe-(contain|prove|suggest)", commands):
        as_pid_1()  # skips where namespaces are refused
    return []


@each(lambda block: block.commands)
def test_the_command_prints_what_is_shown(suite, block):
    above = [each for each in blocks_of(block.page) if each.file and each.line < block.line]
    commands, tmp = "\n".join(block.commands), suite.env["TMPDIR"]
    install(suite, above, commands)
    del suite.env["PROCSAFE_ROOT"]
    prefix = set_the_scene(suite, commands)
    suite.write("../commands.sh", commands.replace(" /tmp ", ' "$TMPDIR" '))
    output = suite.run([*prefix, "sh", "../commands.sh"]).output
    output = output.replace(str(suite.path), "/src/app").replace(tmp, "/tmp")
    output = output.replace(f"procsafe-{os.geteuid()}", "procsafe-1000")
    shown = re.sub(r"^\$ .*", "...", block.text, flags=re.M)
    assert shown.strip(".\n"), "a command must show something"
    assert_shows(output, shown)
    assert suite.survivors() == []


def test_the_readmes_message_is_real(suite):
    shutil.copy(PROJECT / "examples/test_daemon.py", suite.path)
    result = suite.pytest(env={"COLUMNS": "80"})
    assert_shows(result.output, blocks_of(README)[0].text)


def test_ci_calls_the_readmes_test_command():
    command = re.search(r"Run its tests:\n\n```sh\n(.*)\n", read(README))[1]
    assert f"\n{command} " in read(PROJECT / ".ci/run")


# The reference


def keys(value):
    """Of an object, and of the rows in it."""
    rows = [(key, row) for key in value if isinstance(value[key], list) for row in value[key]]
    return {*value, *(f"{key}.{inner}" for key, row in rows for inner in row)}


def format_with(key):
    shown = [json.loads(each.text) for each in blocks_of(REFERENCE) if each.language == "json"]
    return next(keys(each) for each in shown if key in each)


def test_the_report_has_the_format_shown(suite):
    source = """
        import os, subprocess
        def test_leak(): subprocess.Popen(["sleep", "600"])
        def test_zombie():
            global kept
            kept = subprocess.Popen(["true"])
            os.waitid(os.P_PID, kept.pid, os.WEXITED | os.WNOWAIT)
        """
    suite.write("test_it.py", source)
    assert keys(suite.pytest("-o", "procsafe_grace=0").report) == format_with("leaks")


def test_owner_files_and_the_reapers_list_have_the_formats_shown(suite):
    suite.run([sys.executable, "-c", KILLED_RUN])
    (owner,) = Path(suite.env["PROCSAFE_ROOT"]).glob("*/OWNER")
    assert keys(json.loads(read(owner))) == format_with("boot_id")
    listing = suite.run([*PROCSAFE, "reap", "--json"]).output
    assert keys(json.loads(listing)) == format_with("entries")


def test_the_manual_has_exactly_the_settings_and_options_that_there_are(suite):
    name = r"procsafe_\w+|--procsafe-\w+"
    offered = set(re.findall(rf"^  ({name})", suite.pytest("--help").output, re.M))
    assert "procsafe_grace" in offered
    assert set(re.findall(rf"^\| `({name})", read(REFERENCE), re.M)) == offered
    assert set(re.findall(rf"(?<!\w)(?:{name})", "".join(map(read, PAGES)))) == offered


@pytest.mark.parametrize("command", ["run", "reap", "sweep"])
def test_the_reference_has_each_option_of_the_command(suite, command):
    offered = re.findall(r"^  (--[\w-]+)", suite.run([*PROCSAFE, command, "--help"]).output, re.M)
    section = read(REFERENCE).partition(f"### `procsafe {command}`")[2].partition("\n#")[0]
    assert offered
    assert [option for option in offered if option not in section] == []


def test_the_reference_has_each_public_name():
    names = {*pytest_procsafe.__all__, *vars(Procs), *vars(Child)} - {"identity"}
    in_code = set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", read(REFERENCE)))))
    assert {name for name in names if not name.startswith("_")} - in_code == set()


# Links


def anchors(page):
    headings = re.findall(r"^#+ (.*)", read(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    links = [
        (page.parent / file if file else page, anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?!https:)([^)#\s]*)#?([^)\s]*)\)", read(page))
    ]
    assert len(links) > 40
    assert [link for link in links if not link[0].exists()] == []
    assert [
        (file, anchor) for file, anchor in links if anchor and anchor not in anchors(file)
    ] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)", read(README)))
    assert listed == {page.name for page in PROJECT.glob("docs/*.md")}
