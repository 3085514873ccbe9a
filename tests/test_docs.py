"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import re
from pathlib import Path

import pytest

PROJECT = Path(__file__).parent.parent
PAGES = [PROJECT / "README.md", PROJECT / "examples/README.md", *sorted(PROJECT.glob("docs/*.md"))]


def examples_in(page):
    """A Python block that begins with a file's name is a file of that page's project."""
    return re.findall(r"^```python\n# (\w+\.py)\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.parametrize("page", [*filter(examples_in, PAGES)], ids=lambda page: page.name)
def test_the_examples_pass(suite, scratch, page):
    for name, code in examples_in(page):
        suite.write(name, code)
    result = suite.pytest("--procsafe-controls", env={"PROCSAFE_ROOT": str(scratch)})
    assert (result.code, set(result.verdicts.values())) == (0, {"pass"})


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    links = [
        (page.parent / file if file else page, anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?!https:)([^)#\s]*)#?([^)\s]*)\)", page.read_text())
    ]
    assert len(links) > 40
    assert [link for link in links if not link[0].exists()] == []
    assert [
        (file, anchor) for file, anchor in links if anchor and anchor not in anchors(file)
    ] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert listed == {page.name for page in PROJECT.glob("docs/*.md")}


def test_the_reference_has_exactly_the_settings_and_options_that_there_are(suite):
    offered = re.findall(r"^  (procsafe_\w+|--procsafe-\w+)", suite.pytest("--help").output, re.M)
    reference = (PROJECT / "docs/reference.md").read_text()
    assert set(re.findall(r"^\| `(procsafe_\w+|--procsafe-\w+)", reference, re.M)) == set(offered)
    assert "procsafe_grace" in offered


def test_ci_calls_the_readmes_test_command():
    command = re.search(r"Run its tests:\n\n```sh\n(.*)\n", PAGES[0].read_text())[1]
    assert f"\n{command} " in (PROJECT / ".ci/run").read_text()
