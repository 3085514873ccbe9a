"""Says what litter there is, and makes it a part of the run's result."""

import shutil

from pytest_procsafe._containment.litter import Litter
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._files import tree
from pytest_procsafe._keeper.enclosure import LateResult
from pytest_procsafe._report import outputs
from pytest_procsafe._report.run_report import Finding

_MOST_SHOWN = 20


def judge(found: list[Litter], fails: bool) -> LateResult:
    rows = [{"path": each.path, "bytes": each.bytes, "test": each.test} for each in found]
    text = _describe(found)
    if fails:
        finding = Finding("litter", Verdict.FAIL, f"{text}\nprocsafe_litter is set to fail.")
        return LateResult([finding], {"litter": rows})
    heading = " procsafe: litter ".center(shutil.get_terminal_size().columns, "=")
    outputs.say(f"\n{heading}\n{text}")
    return LateResult([], {"litter": rows})


def _describe(found: list[Litter]) -> str:
    things = "1 thing was" if len(found) == 1 else f"{len(found)} things were"
    total = tree.in_units(sum(each.bytes for each in found))
    lines = [f"{things} left in the temporary directories, {total} in all, and thrown away"]
    largest = {*sorted(found, key=lambda each: -each.bytes)[:_MOST_SHOWN]}
    for each in filter(largest.__contains__, found):
        maker = f"by {each.test}" if each.test else "outside any test"
        lines.append(f"  {tree.in_units(each.bytes):>8}  {each.path}  {maker}")
        lines += [f"{'':12}{remark}" for remark in each.remarks]
    if len(found) > len(largest):
        lines.append(f"  and {len(found) - len(largest)} smaller ones, which the JSON report lists")
    return "\n".join(lines)
