"""`procsafe_known_leaks` and the `leaves_processes` marker: the excuses for a leak."""

from collections import defaultdict
from typing import NamedTuple

import pytest

from pytest_procsafe._core.test_ids import parse_id
from pytest_procsafe._session.run_state import RunState
from pytest_procsafe._tracking.owners import Owner

MARKER = "leaves_processes"


class Excuse(NamedTuple):
    name: str
    tests: list[str]  # all that it covers: if they pass and none leaks, it is no longer needed


def excuses_for(owner: Owner, item: pytest.Item | None, listed: frozenset[str]) -> tuple[str, ...]:
    excuses = [owner.fixture] if owner.fixture and owner.fixture in listed else []
    return (*excuses, *(_of_test(owner.test, item, listed) if owner.test else ()))


def _of_test(test: str, item: pytest.Item | None, listed: frozenset[str]) -> list[str]:
    parts = parse_id(test)
    excuses = [*listed.intersection([parts.function, parts.without_group])]
    if item and item.get_closest_marker(MARKER):
        excuses.append(f"the {MARKER} marker on {parse_id(item.nodeid).function}")
    return excuses


def note_excuses(run: RunState, items: list[pytest.Item]) -> None:
    """Before any test is deselected, since a case that does not run may be the one that leaks."""
    config, listed = run.config, run.settings.known_leaks
    if "::" in "".join(config.args) or config.getoption("lf", False):
        return
    covered = defaultdict(list)
    for item in (each for each in items if listed or MARKER in each.keywords):
        fixtures = listed.intersection(getattr(item, "fixturenames", ()))
        for name in (*_of_test(item.nodeid, item, listed), *fixtures):
            covered[name].append(parse_id(item.nodeid).without_group)
    files = {parse_id(item.nodeid).file for item in items if listed}
    for entry in listed.difference(covered):
        file, test, *_ = parse_id(entry)
        if test and (file in files or not (config.rootpath / file).exists()):
            covered[entry] = []  # the test is gone
    for name, tests in covered.items():
        run.add(Excuse(name, tests))


def stale(run: RunState) -> list[str]:
    """A test that was skipped, or failed, may not have got as far as its leak."""
    needed = {name for leak in (*run.report.leaks, *run.report.shared) for name in leak.excuses}
    excuses = {name: tests for name, tests in run.notes(Excuse) if name not in needed}
    calls = (each for each in run.logged if excuses and each.when == "call" and each.passed)
    passed = {parse_id(each.nodeid).without_group for each in calls}
    return [name for name, tests in excuses.items() if passed.issuperset(tests)]
