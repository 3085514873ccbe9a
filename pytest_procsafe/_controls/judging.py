"""A control's verdict, from its trials."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from pytest_procsafe._controls.control import Control
from pytest_procsafe._controls.source.assertions import AssertionKey
from pytest_procsafe._controls.trial.trial import Confinement, TrialEnd, TrialRequest, TrialResult
from pytest_procsafe._core.verdict import Verdict

RunTrial = Callable[[TrialRequest], TrialResult]

_TOO_LATE = '\nIf a fixture starts the program that it is meant for, add when="setup".'


@dataclass
class Judgement:
    """What a control showed. The first line of `reason` stands alone."""

    reason: str
    verdict: Verdict | None = Verdict.COULD_NOT_GRADE  # None if the test is skipped or xfail
    shown: set[AssertionKey] = field(default_factory=set)
    # A case that the sabotage never touched says nothing, unless all are like it.
    touched: bool = True
    is_outside: bool = False  # the project: see `TrialResult`


def judge(control: Control, cases: Sequence[TrialRequest], run: RunTrial) -> Judgement:
    """One case that shows the assertion failing is enough."""
    judgements = []
    for case in cases:
        judgement = _judge_case(control, case, run)
        if judgement.verdict is Verdict.PASS:
            return judgement
        judgements.append(judgement)
    return max(
        judgements,
        key=lambda each: (each.verdict is not None, each.touched, each.verdict is not Verdict.FAIL),
    )


def is_ever_reached(control: Control, cases: Sequence[TrialRequest], run: RunTrial) -> bool:
    """False only if the test passes, in each of its cases, without coming to the assertion."""
    plain = (run(replace(case, sabotage=None, after=None, is_recorded=True)) for case in cases)
    return any(
        each.end not in (TrialEnd.PASSED, TrialEnd.SKIPPED)
        or (each.recording and control.fails.key in each.recording.reached)
        for each in plain
    )


def _judge_case(control: Control, trial: TrialRequest, run: RunTrial) -> Judgement:
    broken = run(trial)
    if broken.end is TrialEnd.NOT_RUN:
        return Judgement(broken.account)
    if broken.end is TrialEnd.PASSED:
        if not broken.sabotage_used:
            return _untouched(control, broken)
        # These count as used when they start, so nothing tells that they came too late.
        is_for_programs = getattr(control.sabotage, "kind", "") in ("edit", "env")
        return Judgement(
            "the test stayed green, so the assertion is blind to this\n"
            "Make the assertion see this, or choose a sabotage that it is meant to see."
            + (_TOO_LATE if control.when == "call" and is_for_programs else ""),
            Verdict.FAIL,
        )
    is_sandboxed = broken.confinement is Confinement.NAMESPACES
    hung = Judgement(f"the test {broken.account} (procsafe_control_timeout)")
    if broken.end is TrialEnd.HUNG and not is_sandboxed:
        return hung
    # Second, so that a test which fails whenever it is repeated cannot pass for a sabotaged one.
    plain = replace(trial, sabotage=None, after=None)
    unbroken = run(plain)
    if is_sandboxed and unbroken.end is not TrialEnd.PASSED:
        # The sabotage is let out only for a test that the sandbox alone keeps from passing.
        unbroken = run(replace(plain, is_sandboxed=False))
        if unbroken.end is TrialEnd.PASSED:
            return _judge_case(control, replace(trial, is_sandboxed=False), run)
    if broken.end is TrialEnd.HUNG:
        return hung
    if unbroken.end is TrialEnd.SKIPPED:
        return Judgement(f"the test {unbroken.account}", None)
    if unbroken.end is not TrialEnd.PASSED:
        return Judgement(f"even without the sabotage, run on its own, the test {unbroken.account}")
    if not broken.failed:
        return Judgement(f"the test {broken.account}")
    if control.fails.key not in broken.failed:
        return Judgement(
            f"another assertion came first: the test {broken.account}\n"
            "Name that assertion in fails=, or start the sabotage after= it."
        )
    if not broken.sabotage_used:
        return _untouched(control, broken)
    return Judgement("", Verdict.PASS, broken.failed, is_outside=broken.is_outside)


def _untouched(control: Control, result: TrialResult) -> Judgement:
    target, call = getattr(control.sabotage, "target", ""), getattr(control.sabotage, "call", None)
    if not result.sabotage_started:
        cause = f"`{control.after.source}` never passed" if control.after else "the test never ran"
        reason = f"{cause}, so the sabotage never started"
    elif call:
        reason = f"the target {target} was never called {call} times while the sabotage was on"
    else:
        reason = (
            f"the target {target} was never called while the sabotage was on\n"
            'If a fixture calls it, add when="setup". A program that ignores PYTHONPATH, or is not '
            "Python, is reached by sabotage.edit()."
        )
    return Judgement(reason, touched=False)
