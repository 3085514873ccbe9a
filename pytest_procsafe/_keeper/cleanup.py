"""What a keeper does once the runner has gone: it judges what is left, and stops it."""

from collections.abc import Callable

from pytest_procsafe._core import redact
from pytest_procsafe._core.scope import Scope
from pytest_procsafe._core.unpatched import os, signal, time
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._keeper.briefing import Briefing
from pytest_procsafe._keeper.keeper import Keeper
from pytest_procsafe._report import leak_text
from pytest_procsafe._report.leak import SHARED_SECONDS, Description, Leak, LeakStatus
from pytest_procsafe._report.postponed import Postponed
from pytest_procsafe._report.run_report import THE_RUN, Entry, Finding
from pytest_procsafe._system import signals, tree, waiting
from pytest_procsafe._system.process import Process
from pytest_procsafe._tracking import describe, survivors

_HELPER_SECONDS = 5.0  # for a resource tracker to finish its own clean-up
_WORKER_SECONDS = 600.0  # for a worker's keeper, whose own waits are bounded


def _wait(keeper: Keeper, find: Callable[[], list[Process]], seconds: float) -> None:
    waiting.wait_until_none(lambda: [] if keeper.is_hurried() else find(), seconds)


def _wait_gone(keeper: Keeper, processes: list[Process], seconds: float) -> None:
    _wait(keeper, lambda: [*filter(tree.still_alive, processes)], seconds)


def end_workers(keeper: Keeper, briefing: Briefing, timed_out: bool) -> None:
    """Leave each xdist worker to its own keeper, which knows its test and its secrets."""
    for worker in briefing.workers:
        if timed_out:
            signals.send(worker.keeper, signal.SIGALRM)
        else:
            signals.send(worker.front, signal.SIGKILL)
    _wait_gone(keeper, [each for worker in briefing.workers for each in worker], _WORKER_SECONDS)


def _stop_by_their_rules(keeper: Keeper, briefing: Briefing, left: list[Process]) -> None:
    """All are asked at once, and each gets its own time."""
    began, identities = time.monotonic(), {process.identity for process in left}
    rules = [rule for rule in briefing.stop_rules if rule.leader.identity in identities]
    asked = [(rule.seconds, signals.ask_to_stop(rule.leader, rule.signal)) for rule in rules]
    for seconds, processes in sorted(asked):
        _wait_gone(keeper, processes, began + seconds - time.monotonic())
        for process in processes:
            signals.send(process, signal.SIGKILL)


def clear_up(keeper: Keeper, briefing: Briefing, cut_short: bool, waits: bool) -> list[Entry]:
    terms = briefing.terms
    helping = {helper.identity for helper in briefing.helpers}

    def is_spared(process: Process) -> bool:
        return process.identity in briefing.spared or survivors.is_spared(
            process, terms.may_outlive
        )

    def left() -> list[Process]:
        return [each for each in keeper.remaining(is_spared) if each.identity not in helping]

    def unreported(processes: list[Process]) -> list[Process]:
        return [each for each in processes if each.identity not in briefing.reported]

    found: list[Process] = []

    def look() -> list[Process]:
        found[:] = unreported(left())
        return found

    if look() and waits:
        _wait(keeper, look, max(terms.grace, SHARED_SECONDS * bool(briefing.postponed.shared)))
    described = _describe(found, keeper, briefing)
    _stop_by_their_rules(keeper, briefing, found)
    signals.stop(left, is_hurried=keeper.is_hurried)
    # A helper ends by itself once the last process that holds its pipe has.
    _wait_gone(keeper, briefing.helpers, _HELPER_SECONDS)
    stuck = unreported(signals.stop(lambda: keeper.remaining(is_spared), seconds=0))

    postponed = Postponed() if cut_short else briefing.postponed
    entries: list[Entry] = [*postponed.sort_out(described, _leak(briefing, cut_short))]
    if stuck:
        text = leak_text.unstoppable(_describe(stuck, keeper, briefing))
        entries.append(Finding(THE_RUN, Verdict.COULD_NOT_GRADE, text))
    return entries


def _leak(briefing: Briefing, cut_short: bool) -> Leak:
    test, terms = briefing.channel.running(), briefing.terms
    scope = Scope.FUNCTION if test else Scope.RUN if briefing.progress else Scope.COMMAND
    status = LeakStatus.WARN if terms.warn else LeakStatus.FAIL
    status = LeakStatus.CUT_SHORT if cut_short else status
    return Leak(scope, test, None, [], status, terms.grace, stopped=True)


def describe_all(keeper: Keeper, briefing: Briefing) -> list[Description]:
    helping = {helper.identity for helper in briefing.helpers}
    found = [each for each in keeper.remaining() if each.identity not in helping]
    return _describe(found, keeper, briefing)


def _describe(found: list[Process], keeper: Keeper, briefing: Briefing) -> list[Description]:
    described = []
    for process, each in zip(found, describe.processes(found, {}), strict=True):
        each = each._replace(orphan=process.parent == os.getpid() and process.pid != keeper.runner)
        if known := briefing.known.get(process.identity):
            each = known._replace(
                depth=each.depth, state=each.state, age=each.age, ports=each.ports
            )
        elif briefing.has_redact_hook:  # it went with the runner, so show nothing it might hide
            each = each._replace(command=redact.escape(f"{process.name} {redact.HIDDEN}"))
        described.append(each)
    return described
