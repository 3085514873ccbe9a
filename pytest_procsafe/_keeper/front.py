"""What stays of the launched process: it passes signals on, and ends as the run did."""

from contextlib import suppress

from pytest_procsafe._core.unpatched import os, signal, time
from pytest_procsafe._keeper.keeper import KeeperLink
from pytest_procsafe._system import libc, linux, signals, tree

# timeout(1) signals the pid and then the group, and bare pytest would feel that as one signal.
_SETTLE_SECONDS = 0.02
_EVERY_SIGNAL = b"\xff" * 128  # a sigset_t
_JOB_CONTROL = {getattr(signal, name, 0) for name in ("SIGTSTP", "SIGTTIN", "SIGTTOU")}


class Witness:
    """A process that does nothing but stay in our group, with every signal blocked.

    A signal does not say whether it was sent to us or to the group. If the witness got it too,
    so did the tests, and passing it on would deliver it twice.
    """

    def __init__(self) -> None:
        questions, self._ask = os.pipe()
        self._answers, answer = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                # It must hold open no pipe whose end someone waits for.
                for descriptor in {*linux.own_descriptors()} - {questions, answer}:
                    with suppress(OSError):
                        os.close(descriptor)
                while number := os.read(questions, 1):
                    os.write(answer, b"y" if signal.sigtimedwait(number, 0) else b"n")
            finally:
                signals.exit_now(0)
        os.close(questions)
        os.close(answer)

    def got(self, number: int) -> bool:
        with suppress(BrokenPipeError):
            os.write(self._ask, bytes([number]))
        return os.read(self._answers, 1) == b"y"

    def is_listening(self) -> bool:
        """False after, say, STOP to the group and CONT to us alone."""
        with suppress(ChildProcessError):
            changes = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT
            return not os.waitid(os.P_PID, self._pid, changes)
        return False

    def dismiss(self) -> None:
        signals.signal_child(self._pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)
        os.close(self._ask)
        os.close(self._answers)


def stand_in(link: KeeperLink, witness: Witness) -> int | None:
    """Until the keeper has ended. Gives the run's return code, or None if the keeper was killed."""
    keeper, requests, result = link
    held: set[int] = set()  # of `_JOB_CONTROL`: left pending, until the runner stops or CONT comes
    doorbell = libc.call("signalfd", "signalfd", -1, _EVERY_SIGNAL, 0)  # tells, but takes none
    # These may have reached the witness before there was a keeper or a runner to get them.
    early = signal.sigpending()
    while True:
        number = _next_signal(keeper, doorbell, held)
        # After any signal: one that keeps coming, such as our own SIGPIPE, would starve SIGCHLD.
        if keeper in _reap():
            break
        if number == signal.SIGCHLD:
            continue
        time.sleep(_SETTLE_SECONDS)
        if not witness.is_listening():
            witness.dismiss()
            witness = Witness()
        to_group = witness.got(number)
        if to_group and number not in _JOB_CONTROL:
            signal.sigtimedwait([number], 0)
        if not _was_taken_back(number):
            with suppress(BrokenPipeError):
                os.write(requests, bytes([number, to_group and number not in early]))
        early.discard(number)
    witness.dismiss()
    returncode = os.read(result, 16)
    return int(returncode) if returncode else None


def _next_signal(keeper: int, doorbell: int, held: set[int]) -> int:
    """Meanwhile we stop if the runner does, for the shell watches us.

    Not before: a runner that handles Ctrl-Z needs the terminal until it has tidied that up.
    """
    while True:
        pending = signal.sigpending()
        held &= pending
        for number in sorted(pending - held):
            if number in _JOB_CONTROL:
                held.add(number)
            if number in held or signal.sigtimedwait([number], 0):
                return int(number)
        if not held:
            tree.readable([doorbell], None)
        elif _is_runner_stopped(keeper):
            signal.pthread_sigmask(signal.SIG_UNBLOCK, held)
            signal.pthread_sigmask(signal.SIG_BLOCK, held)
        else:
            time.sleep(_SETTLE_SECONDS)


def _was_taken_back(number: int) -> bool:
    """The kernel lets CONT discard a pending stop, and a stop discard a pending CONT."""
    stops = _JOB_CONTROL & signal.sigpending()
    return bool(stops) if number == signal.SIGCONT else number in _JOB_CONTROL - stops


def _is_runner_stopped(keeper: int) -> bool:
    oldest_child = filter(None, map(tree.look, tree.children_reader()(keeper)[:1]))
    return any(each.state in ("stopped", "traced", "hidden") for each in oldest_child)


def _reap() -> list[int]:
    """Also orphans: we adopt them, to be able to stand in for a keeper that is killed."""
    ended = []
    with suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            ended.append(pid)
    return ended
