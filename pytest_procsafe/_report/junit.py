"""Puts the run's verdicts into JUnit: a fail is a <failure>, and could-not-grade an <error>.

pytest chooses the element by phase alone, and gives a test two cases if two phases fail.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, ElementTree, SubElement, parse

from pytest_procsafe._core.redact import escape
from pytest_procsafe._core.test_ids import parse_id
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._report.run_report import GradedTest, RunReport

_FINDINGS = "procsafe"  # the class of their cases
_TAGS = {Verdict.FAIL: "failure", Verdict.COULD_NOT_GRADE: "error", None: "skipped"}


def regrade(path: str, report: RunReport, ids: Sequence[str], ours: Mapping[str, str]) -> None:
    """In pytest's file, whose cases have `ids`. `ours` has tests, with any text that it lacks."""
    document = parse(path)
    suite = next(document.iter("testsuite"))
    cases = defaultdict(list)
    for test, case in zip(ids, suite.findall("testcase"), strict=False):
        cases[test].append(case)
    merged_away = set()
    for test, missing in ours.items():
        tried = [case for case in cases[test] if _results(case)] or cases[test][-1:]
        if tried:
            _merge(tried, report.tests[test], missing)
            merged_away.update(tried[1:])
    suite[:] = [each for each in suite if each not in merged_away]
    _save(document.getroot(), path, report)


def add_findings(path: str, report: RunReport) -> None:
    _save(parse(path).getroot(), path, report)


def write(path: str, report: RunReport) -> None:
    """For a run that ended before pytest could write the file."""
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="pytest", time="0")
    for test, verdict, reason in report.tests.values():
        parts = parse_id(escape(test))
        *classes, name = parts.name.split("::")
        module = parts.file.removesuffix(".py").replace("/", ".")
        case = _new_case(suite, ".".join([module, *classes]), name + parts.case or module)
        if verdict is not Verdict.PASS:
            _new_result(case, verdict, reason or "", reason or "")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    _save(root, path, report)


def _results(case: Element) -> list[Element]:
    return [each for each in case if each.tag in _TAGS.values()]


def _merge(cases: list[Element], graded: GradedTest, missing: str) -> None:
    """Into the first case, with one result: CI servers show only one, and not always the worst."""
    results = [result for case in cases for result in _results(case)]
    if (
        len(cases) == 1
        and not missing
        and [each.tag for each in results] == [_TAGS[graded.verdict]]
    ):
        return
    texts = [each.text for each in results if each.tag != "skipped"]
    first = cases[0]
    first[:] = [each for case in cases for each in case if each not in results]
    text = "\n\n".join(filter(None, [*texts, missing]))
    _new_result(first, graded.verdict, graded.reason or "", text)


def _new_case(suite: Element, classname: str, name: str) -> Element:
    return SubElement(suite, "testcase", classname=classname, name=name, time="0")


def _new_result(case: Element, verdict: Verdict | None, reason: str, text: str) -> None:
    prefix = f"{verdict}: " if verdict is Verdict.COULD_NOT_GRADE else ""
    result = Element(_TAGS[verdict], message=prefix + reason.partition("\n")[0])
    result.text = text
    case.insert(len(case.findall("properties")), result)


def _save(root: Element, path: str, report: RunReport) -> None:
    suite = next(root.iter("testsuite"))
    titles = {finding.title for finding in report.findings}

    def is_outdated(case: Element) -> bool:
        """An interrupted test's, which has no name; or a finding's from an earlier call."""
        title = case.get("name", "").split(" #")[0]
        return not title or (case.get("classname") == _FINDINGS and title in titles)

    suite[:] = [each for each in suite if each.tag != "testcase" or not is_outdated(each)]
    seen: Counter[str] = Counter()
    for title, verdict, text, _ in report.findings:
        seen[title] += 1
        name = f"{title} #{seen[title]}" if seen[title] > 1 else title
        _new_result(_new_case(suite, _FINDINGS, name), verdict, text, text)
    counted = {"tests": "", "failures": "/failure", "errors": "/error", "skipped": "/skipped"}
    for attribute, element in counted.items():
        suite.set(attribute, str(len(suite.findall(f"testcase{element}"))))
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
