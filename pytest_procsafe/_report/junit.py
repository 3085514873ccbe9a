"""Corrects pytest's JUnit file, so that a fail is a <failure> and could-not-grade an <error>.

pytest chooses the element by phase alone: the call gives <failure>, teardown gives <error>.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from xml.etree import ElementTree

from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._report.run_report import Finding

_TEARDOWN = 'failed on teardown with "'
_OUR_FAILURES = re.compile(
    rf"{_TEARDOWN}([\d,]+ process(es)? outlived |AssertionError: the bystander )"
)


def amend(path: str, findings: Iterable[Finding]) -> None:
    document = ElementTree.parse(path)
    suite = next(document.iter("testsuite"))

    def count(attribute: str, change: int) -> None:
        suite.set(attribute, str(int(suite.get(attribute, 0)) + change))

    for element in [*suite.iter("failure"), *suite.iter("error")]:
        message = element.get("message", "")
        if element.tag == "failure" and message.startswith("could-not-grade: "):
            tag = "error"
        elif element.tag == "error" and _OUR_FAILURES.match(message):
            tag = "failure"
        else:
            continue
        count(f"{element.tag}s", -1)
        count(f"{tag}s", 1)
        element.tag = tag
        element.set("message", message.removeprefix(_TEARDOWN).partition("\n")[0])

    for case in suite.iter("testcase"):
        # An xfail that leaked. Some readers take the first result that they find.
        skipped = case.find("skipped")
        if skipped is not None and case.find("failure") is not None:
            case.remove(skipped)
            case.append(skipped)

    for finding in findings:
        tag = "failure" if finding.verdict is Verdict.FAIL else "error"
        summary = finding.text.partition("\n")[0]
        case = ElementTree.SubElement(
            suite, "testcase", classname="procsafe", name=finding.title, time="0"
        )
        ElementTree.SubElement(
            case, tag, message=f"{finding.verdict}: {summary}"
        ).text = finding.text
        count("tests", 1)
        count(f"{tag}s", 1)
    document.write(path, encoding="utf-8", xml_declaration=True)
