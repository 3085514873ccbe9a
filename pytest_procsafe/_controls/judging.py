"""A control's verdict, from its trials."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pytest_procsafe._controls.control import Control
from pytest_procsafe._controls.source.assertions import Key
from pytest_procsafe._controls.trial.trial import End, Result, Runner, Trial, run
from pytest_procsafe._core.verdict import Verdict


@dataclass
class Judgement:
    verdict: Verdict | None  # None if the test is skipped, or expected to fail
    reason: str = ""
    shown: set[Key] = field(default_factory=set)
    # A case that the sabotage never touched says nothing, unless all are like it.
    touched: bool = True


def judge(control: Control, cases: Sequence[Trial], runner: Runner) -> Judgement:
    """One case that shows the assertion failing is enough."""
    judgements = []
    for case in cases:
        judgement = _judge_case(control, case, runner)
        if judgement.verdict is Verdict.PASS:
            return judgement
        judgements.append(judgement)
    return max(
        judgements,
        key=lambda each: (each.verdict is not None, each.touched, each.verdict is not Verdict.FAIL),
    )


def _judge_case(control: Control, trial: Trial, runner: Runner) -> Judgement:
    broken = run(runner, trial)
    if broken.end is End.NOT_RUN:
        return Judgement(Verdict.COULD_NOT_GRADE, broken.account)
    if broken.end is End.HUNG:
        return _ungraded(f"the test {broken.account} (procsafe_control_timeout)")
    if broken.end is End.PASSED:
        if broken.used:
            return Judgement(
                Verdict.FAIL, "the test stayed green, so the assertion is blind to this"
            )
        return _untouched(control, broken)
    # Second, so that a test which fails whenever it is repeated cannot pass for a sabotaged one.
    unbroken = run(runner, replace(trial, sabotage=None, after=None))
    if unbroken.end is End.SKIPPED:
        return Judgement(None, f"the test {unbroken.account}")
    if unbroken.end is not End.PASSED:
        return _ungraded(f"even without the sabotage, run on its own, the test {unbroken.account}")
    if control.fails.key not in broken.failed:
        other = bool(broken.failed)
        advice = (
            "\nName that assertion in fails=, or start the sabotage after= it." if other else ""
        )
        first = "another assertion came first: " if other else ""
        return _ungraded(f"{first}the test {broken.account}{advice}")
    if not broken.used:
        return _untouched(control, broken)
    return Judgement(Verdict.PASS, shown=broken.failed)


def _ungraded(reason: str) -> Judgement:
    return Judgement(Verdict.COULD_NOT_GRADE, reason)


def _untouched(control: Control, result: Result) -> Judgement:
    target, call = getattr(control.sabotage, "target", ""), getattr(control.sabotage, "call", None)
    if not result.started:
        awaited = (
            f"`{control.after.source}` never passed" if control.after else "the test never ran"
        )
        reason = f"{awaited}, so the sabotage never started"
    elif call:
        reason = f"the target {target} was never called {call} times while the sabotage was on"
    else:
        reason = (
            f"the target {target} was never called while the sabotage was on\n"
            'If a fixture calls it, add when="setup". A program that the test starts is out of '
            "its reach: use sabotage.env()."
        )
    return Judgement(Verdict.COULD_NOT_GRADE, reason, touched=False)
