"""Runs the pytest lines of docs/ci.md on a pull request that adds a blind assertion."""

import re
import sys
from pathlib import Path

import pytest
from projects import commit, git, write_tests

PAGE = (Path(__file__).parents[2] / "docs/ci.md").read_text(encoding="utf-8")
COMMANDS = re.findall(r"(?:commands =|run:) (pytest .*)", PAGE)


def test_the_page_has_both_jobs_for_both_systems():
    assert ["--procsafe-gate" in command for command in COMMANDS] == [True, False, True, False]
    assert "fetch-depth: 0" in PAGE


@pytest.mark.parametrize("command", dict.fromkeys(COMMANDS))
def test_the_job_goes_red(suite, tmp_path, command):
    write_tests(suite, "")
    commit(suite.path)
    git(suite.path, "switch", "--create", "topic")
    write_tests(suite, '@control(sabotage.returns("app.add", 5))\ndef test(): assert app.add(1)\n')
    commit(suite.path)
    checkout = tmp_path / "checkout"
    git(tmp_path, "clone", suite.path.as_uri(), checkout.name)
    git(checkout, "switch", "--detach", "origin/main")
    git(checkout, "merge", "--no-ff", "--no-edit", "origin/topic")
    line = '"$0" -m ' + re.sub(r"\{posargs:(.*)\}", r"\1", command)
    env = {"GITHUB_BASE_REF": "main"}
    result = suite.run(["sh", "-c", line, sys.executable], cwd=checkout, env=env)
    assert result.code == 1
    assert "the assertion is blind to this" in result.output


def test_no_recipe_installs_the_plugin_by_a_name_that_anyone_could_register():
    assert not re.search(r"(deps =|pip install).*pytest-procsafe", PAGE)
