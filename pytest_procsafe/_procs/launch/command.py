"""A command, with all that is needed to start it the same way again."""

import _signal  # type: ignore[import-not-found]  # without the enums, which cost 100 times more
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

from pytest_procsafe._core import redact
from pytest_procsafe._core.unpatched import fcntl, os, signal, subprocess
from pytest_procsafe._keeper.secrets import keep_secret
from pytest_procsafe._procs.arguments import Arguments, Argv, Path
from pytest_procsafe._procs.launch.stopping import signals_named
from pytest_procsafe._procs.output.stream import Output
from pytest_procsafe._system.will import anonymous_file
from pytest_procsafe._tracking import marks, spawns

__tracebackhide__ = True

_TERMINAL_SIZE = (24, 80)
# Python itself ignores the first two, and Popen restores them.
_SIGNALS = _signal.valid_signals() - signals_named("PIPE", "XFSZ")


class Command(NamedTuple):
    """What to start, and how: checked once, and started again at each restart."""

    argv: list[str]
    cwd: str | None
    env: dict[str, str]  # as it was when the command was given, if it is inherited
    inherits_env: bool
    user: str | int | None
    group: str | int | None
    input: bytes | None = None
    stdin: bool = False
    tty: bool = False

    @classmethod
    def of(
        cls,
        check: Arguments,
        argv: Argv,
        cwd: Path | None,
        env: Mapping[str, str] | None,
        user: str | int | None,
        group: str | int | None,
    ) -> "Command":
        return cls(
            check.argv(argv),
            None if cwd is None else check.text("cwd", cwd),
            os.environ.copy() if env is None else check.environment(env),
            env is None,
            check.account("user", user),
            check.account("group", group),
        )

    def keep_its_secrets(self) -> None:
        """The test may put our environment back long before the command's output is shown."""
        for secret in redact.secrets_of(self.argv, None if self.inherits_env else self.env):
            keep_secret(secret)

    def from_here(self) -> "Command":
        """For a later start, by which time the test may have changed directory."""
        with suppress(OSError):
            cwd = os.path.abspath(self.cwd or "")
            if os.access(cwd, os.X_OK):  # a process may be in a directory that it cannot enter
                return self._replace(cwd=cwd)
        return self

    def path_hint(self, error: Exception) -> str:
        program = self.argv[0]
        if not isinstance(error, FileNotFoundError) or error.filename != program or "/" in program:
            return ""
        if not self.inherits_env and "PATH" not in self.env:
            return "\nenv= replaces the whole environment, and has no PATH."
        return f"\nIt is not on PATH, which is {os.pathsep.join(os.get_exec_path(self.env))}"

    def start(
        self, outputs: list[Output], mark: int, mark_variable: str
    ) -> tuple["subprocess.Popen[bytes]", int | None]:
        """Gives the process, and the descriptor to type into. KeyError: no such user or group."""
        options = self._identity()
        # An environment that the user spelt out is left alone, if the limit can carry the mark.
        if self.inherits_env or not marks.in_limit:
            options["env"] = options["env"] | {marks.VARIABLE: mark_variable}
        steps = _default_signals()
        if self.tty:
            import termios

            steps.append(partial(fcntl.ioctl, 0, termios.TIOCSCTTY, 0))
        is_alone = spawns.only_spawner()
        if not is_alone and marks.in_limit:  # or another thread's child might get the mark
            steps.append(partial(marks.give, 0, mark))
        with ExitStack() as on_failure, ExitStack() as meanwhile:
            streams, keyboard = self._streams(outputs, meanwhile)
            if keyboard is not None:
                on_failure.callback(os.close, keyboard)
            if "extra_groups" in options:  # or the user could not open /dev/stderr
                for descriptor in {*streams.values()} - {subprocess.DEVNULL}:
                    with suppress(OSError):
                        os.fchown(descriptor, options["user"], -1)
            meanwhile.enter_context(spawns.marked_by_caller())
            if is_alone:
                meanwhile.enter_context(marks.wearing(mark))
            process = subprocess.Popen(
                self.argv,
                cwd=self.cwd,
                start_new_session=True,  # so that its `kill 0` cannot reach the tests
                preexec_fn=partial(_take, steps) if steps else None,  # slower: it rules out vfork
                **streams,
                **options,
            )
            on_failure.pop_all()
        return process, keyboard

    def _identity(self) -> dict[str, Any]:
        options: dict[str, Any] = {"env": self.env, "user": self.user, "group": self.group}
        if self.user is None or os.geteuid() != 0:
            return options
        import pwd

        options["extra_groups"] = []  # left to itself, Popen would keep all of root's
        try:
            user = self.user
            account = pwd.getpwnam(user) if isinstance(user, str) else pwd.getpwuid(user)
        except KeyError:
            if self.group is None or isinstance(self.user, str):
                raise
            return options
        options["user"] = account.pw_uid
        if self.group is None:
            options["group"] = account.pw_gid
        own = {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
        options["env"] = self.env | {
            name: value
            for name, value in own.items()
            if self.inherits_env or self.env.get(name, "") == os.environ.get(name)
        }
        return options

    def _streams(
        self, outputs: list[Output], its_ends: ExitStack
    ) -> tuple[dict[str, Any], int | None]:
        def its(descriptor: int) -> int:
            its_ends.callback(os.close, descriptor)
            return descriptor

        if self.tty:
            screen, device = os.openpty()
            outputs[0].attach(screen, is_terminal=True)
            _set_up_terminal(its(device))
            return {"stdin": device, "stdout": device, "stderr": device}, os.dup(screen)
        writers = []
        for output in outputs:
            reader, writer = os.pipe()
            output.attach(reader)
            writers.append(its(writer))
        stdin, keyboard = subprocess.DEVNULL, None
        if self.input is not None:  # a file, so that a child which does not read it blocks nothing
            stdin, written = its(anonymous_file()), 0
            while written < len(self.input):
                written += os.pwrite(stdin, self.input[written:], written)
        elif self.stdin:
            stdin, keyboard = os.pipe()
            os.set_blocking(keyboard, False)
            its(stdin)
        return {"stdin": stdin, "stdout": writers[0], "stderr": writers[-1]}, keyboard


def _set_up_terminal(device: int) -> None:
    import termios

    attributes = termios.tcgetattr(device)
    attributes[1] &= ~termios.ONLCR  # `$` does not match before "\r\n"
    termios.tcsetattr(device, termios.TCSANOW, attributes)
    termios.tcsetwinsize(device, _TERMINAL_SIZE)


def _default_signals() -> list[Callable[[], object]]:
    """A signal stays ignored or blocked across exec. A shell's `&` ignores INT, and nohup HUP."""
    ignored = [each for each in _SIGNALS if _signal.getsignal(each) == _signal.SIG_IGN]
    steps: list[Callable[[], object]] = [
        partial(_signal.signal, each, _signal.SIG_DFL) for each in ignored
    ]
    if _signal.pthread_sigmask(signal.SIG_BLOCK, ()):
        steps.append(partial(_signal.pthread_sigmask, signal.SIG_SETMASK, ()))
    return steps


def _take(steps: list[Callable[[], object]]) -> None:
    for step in steps:
        step()
