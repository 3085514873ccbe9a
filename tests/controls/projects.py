"""What the tests of controls share: a small application, git, and reading the results."""

import subprocess

PROVE = ("--procsafe-gate=main", "--procsafe-prove")

HEADER = """
import pytest
from pytest_procsafe import sabotage

import app

control = pytest.mark.positive_control
"""

APP = """
import functools
import warnings


def add(a, b=0):
    return a + b


def double(n):
    return add(n, n)


def unused():
    return 1


def parse(text):
    if not text.isdigit():
        raise ValueError("not a number")
    return int(text)


def checked(n):
    assert add(n) > 0
    return n


def old():
    warnings.warn("old", DeprecationWarning)


def notify(callback):
    callback("done")


def count(n):
    yield from range(n)


async def fetch(n):
    import asyncio

    await asyncio.sleep(0)
    return n


@functools.cache
def cached(n):
    return add(n, 1)


def zero_for_none(function):
    @functools.wraps(function)
    def wrapper(n):
        return 0 if n is None else function(n)

    return wrapper


@zero_for_none
def guarded(n):
    return n


class Server:
    def __init__(self):
        self.alive = True

    def stop(self):
        self.alive = False

    @property
    def port(self):
        return 80
"""


def write_tests(suite, text, name="test_it.py", header=HEADER):
    suite.write("app.py", APP)
    path = suite.write(name, text)
    path.write_text(header.lstrip("\n") + path.read_text())
    return path


def controls(result):
    """Each control's row in the report, by its test's name. Further ones get -2, -3."""
    rows = {}
    for row in result.report["tests"]:
        test, is_control, _ = row["id"].split("::", 1)[-1].partition("[control:")
        if is_control:
            number = sum(name.partition("-")[0] == test for name in rows) + 1
            rows[test if number == 1 else f"{test}-{number}"] = row
    return rows


def verdicts(result):
    return {name: row["verdict"] for name, row in controls(result).items()}


def rows(result):
    """The gate's, by their assertions."""
    return {row["source"]: row for row in result.report["assertions"]}


def statuses(result):
    return {row["source"]: row["status"] for row in result.report["assertions"]}


def git(directory, *arguments):
    settings = ["user.name=Test", "user.email=test@example.invalid", "commit.gpgsign=false"]
    settings += ["core.hooksPath=", "gc.auto=0", "maintenance.auto=false"]
    options = [word for setting in settings for word in ("-c", setting)]
    return subprocess.run(
        ["git", *options, *arguments], cwd=directory, check=True, capture_output=True, text=True
    ).stdout


def commit(directory):
    """Everything there, on the branch `main` of a repository that is made if need be."""
    if not (directory / ".git").exists():
        git(directory, "init", "--quiet", "--initial-branch=main")
        (directory / ".gitignore").write_text("__pycache__\n")
    git(directory, "add", "--all")
    git(directory, "commit", "--quiet", "--allow-empty", "--message=change")
