"""Puts pytest, an xdist worker or the command of `procsafe run` under a keeper."""

import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple, NoReturn

from pytest_procsafe._core.unpatched import os, signal
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._keeper import channel, front
from pytest_procsafe._keeper.channel import Channel
from pytest_procsafe._keeper.enclosure import Enclosure
from pytest_procsafe._keeper.keeper import Keeper, fork_keeper, undisturbed
from pytest_procsafe._keeper.messages import Helper, Spared, Terms, WorkerStarted
from pytest_procsafe._system import signals, subreaper, table, tree
from pytest_procsafe._tracking import marks


class Request(NamedTuple):
    """What `procsafe run` is asked to do."""

    argv: Sequence[str]
    terms: Terms
    report: str | None


def _split(
    conclude: Callable[[Keeper, Channel, Enclosure | None], int],
    enclosure: Enclosure | None,
    announce: Callable[[int], None] = lambda _: None,
    finish: Callable[[int], None] = lambda _: None,
) -> Channel:
    """Become a front, a keeper and a runner. This returns only in the runner.

    Each `conclude` imports what it needs only in the keeper, so that the runner need not wait.
    The front calls `announce` with the keeper's pid, and `finish` with the result.
    """
    for stream in (sys.stdout, sys.stderr):
        if stream:
            stream.flush()
    made = Channel.create()
    is_alone = not tree.children_reader()(os.getpid())
    with undisturbed(), ExitStack() as if_it_fails:
        witness = front.Witness()
        if_it_fails.callback(witness.dismiss)
        if_it_fails.callback(subreaper.become_one, subreaper.adopts_orphans())
        subreaper.become_one()
        fork = enclosure.fork_keeper if enclosure else fork_keeper
        link = fork(lambda keeper: b"%d" % conclude(keeper, made, enclosure))
        if_it_fails.pop_all()
        if link:
            announce(link.pid)
            returncode = front.stand_in(link, witness)
            if returncode is None:
                if enclosure:  # those processes have gone, and out here their pids are strangers'
                    told = made.receive()
                    made.send(*(m for m in told if not isinstance(m, WorkerStarted | Helper)))
                returncode = conclude(_stand_in_keeper(is_alone), made, None)
            finish(returncode)
            signals.exit_as(returncode)
    made.leads_to(os.getppid())
    channel.inherited = made
    return made


def _stand_in_keeper(is_alone: bool) -> Keeper:
    """The keeper was killed, and all that was below it is the front's now."""
    keeper = Keeper(runner=0, group=0, requests=None)
    keeper.returncode = -signal.SIGKILL
    if not is_alone:  # whoever exec'd us had children, and we have adopted their orphans too
        keeper.strangers = lambda process: marks.of(process.pid) in (marks.own(), marks.UNMARKED)
    return keeper


def go_under_keeper(enclosure: Enclosure | None) -> None:
    def conclude(keeper: Keeper, to_keeper: Channel, within: Enclosure | None) -> int:
        from pytest_procsafe._keeper import conclusion

        return conclusion.of_pytest(keeper, to_keeper, within)

    _split(conclude, enclosure)


def run_command(
    command: Request,
    prepare: Callable[[], None],
    finish: Callable[[int], None],
    enclosure: Enclosure | None = None,
) -> NoReturn:
    """The runner calls `prepare` before the command, and the front `finish` with its result."""

    def conclude(keeper: Keeper, to_keeper: Channel, within: Enclosure | None) -> int:
        from pytest_procsafe._keeper import conclusion

        return conclusion.of_command(keeper, to_keeper, within, *command[1:])

    to_keeper = _split(conclude, enclosure, finish=finish)
    prepare()
    _become(command.argv, to_keeper)


def _become(argv: Sequence[str], to_keeper: Channel) -> NoReturn:
    """Replace the runner with `argv`, and tell it where its keeper is."""
    os.environ[channel.VARIABLE] = to_keeper.address
    # In the C locale, Python has changed this one for itself.
    os.environ.pop("LC_CTYPE", None)
    if (original := table.environ(os.getpid()).get("LC_CTYPE")) is not None:
        os.environ["LC_CTYPE"] = original
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(argv[0], list(argv))
    except (OSError, ValueError) as error:
        from pytest_procsafe._core.redact import command_line

        cause = error.strerror if isinstance(error, OSError) else error
        text = f"procsafe: could-not-grade: cannot start {command_line(argv[:1])}: {cause}\n"
        os.write(2, text.encode())
    signals.exit_now(Verdict.COULD_NOT_GRADE.exit_code)


def worker_interpreter(python: str | None, controller: Channel, enclosure: Enclosure | None) -> str:
    """What execnet should run in place of `python`."""
    home = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    module = type(enclosure).__module__ if enclosure else __name__
    code = f"import sys; sys.path.append({home!r}); import {module} as m; m.run_worker()"
    # -S spares it site-packages' start-up hooks, such as coverage's.
    launcher = [sys.executable, "-S", "-P", "-c", code, controller.address]
    return f"{shlex.join(launcher)} {python or shlex.quote(sys.executable)}"


def run_worker(enclosure: Enclosure | None = None) -> NoReturn:
    """A worker cannot fork a keeper of its own, for execnet has started a thread by then."""
    address, *argv = sys.argv[1:]
    controller = Channel.open(address)

    def conclude(keeper: Keeper, to_keeper: Channel, within: Enclosure | None) -> int:
        from pytest_procsafe._keeper import conclusion

        return conclusion.of_worker(keeper, to_keeper, within, controller)

    def announce(keeper: int) -> None:
        its_front, its_keeper = tree.look(os.getpid()), tree.look(keeper)
        if controller and its_front and its_keeper:
            controller.send(WorkerStarted(its_front, its_keeper))
            if enclosure:  # it outlasts its keeper a little, and ends with the controller's at last
                controller.send(Spared(its_front.identity))

    _become(argv, _split(conclude, enclosure, announce))
