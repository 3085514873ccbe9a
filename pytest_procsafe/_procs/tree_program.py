"""The program behind `ProcessTree.argv`. It is run, never imported."""

import json
import os
import signal
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

# A tree that nobody stops ends by itself.
LIFETIME_SECONDS = 600


def spawn_children(node: dict[str, Any], roll_call: int) -> None:
    for child in node["children"]:
        spawner = os.fork()
        if spawner == 0:
            if child["orphan"] and os.fork():
                os._exit(0)
            become(child, roll_call)
        if child["orphan"]:
            os.waitpid(spawner, 0)
    if node["ignores_term"]:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


def become(node: dict[str, Any], roll_call: int) -> NoReturn:
    if node["own_session"]:
        os.setsid()
    elif node["own_group"]:
        os.setpgid(0, 0)
    spawn_children(node, roll_call)
    os.write(roll_call, b"%d %d\n" % (os.getpid(), node["stopped"]))
    # The exec closes the roll call.
    environment = {} if node["empty_environment"] else os.environ
    os.execvpe("sleep", ["sleep", str(LIFETIME_SECONDS)], environment)


def stop(pid: int) -> None:
    """Returns once it has. Only then does the death of its parent hang up on it."""
    os.kill(pid, signal.SIGSTOP)
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:
        while os.pread(status.fileno(), 512, 0).rpartition(b") ")[2][:1] not in b"TtZ":
            time.sleep(0.001)


def main(root: dict[str, Any]) -> None:
    answers, roll_call = os.pipe()
    spawn_children(root, roll_call)
    os.close(roll_call)
    with open(answers) as lines:
        descendants = [tuple(map(int, line.split())) for line in lines]
    for pid, stopped in descendants:
        if stopped:
            stop(pid)
    print("ready", os.getpid(), *(pid for pid, _ in descendants), flush=True)
    time.sleep(LIFETIME_SECONDS)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
