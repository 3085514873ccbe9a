"""A `redis` fixture for other repositories, with one server for each worker or for the run."""

import socket
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from pytest_procsafe import CouldNotGrade, Procs, could_not_grade, owned_scratch, require

pytest_plugins = ["pytest_procsafe"]

SHARED = pytest.StashKey[dict]()


class Redis:
    """Just enough of a client: commands whose answers are a word, a number or a string."""

    def __init__(self, directory, database=0):
        self.directory = Path(directory)
        self.database = database

    def __call__(self, command):
        __tracebackhide__ = True
        with suppress(OSError):
            return self.send(command)
        # A dead server says nothing about the code under test.
        log = (self.directory / "log").read_text().splitlines()[-10:]
        could_not_grade("\n  ".join(["the Redis server is gone; its log ends with:", *log]))

    def send(self, command):
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile() as answers:
            connection.connect(str(self.directory / "socket"))
            connection.sendall(f"SELECT {self.database}\r\n{command}\r\n".encode())
            answers.readline()
            answer = answers.readline().strip()
            if not answer:
                raise ConnectionResetError
            if answer == "$-1":
                return None
            return answers.readline().strip() if answer[0] == "$" else answer[1:]


@contextmanager
def running_server():
    with owned_scratch() as directory, Procs() as procs:
        procs.spawn(
            [
                *("redis-server", "--port", "0", "--unixsocket", directory / "socket"),
                *("--save", "", "--logfile", "log", "--databases", "1024"),
            ],
            cwd=directory,
            ready=lambda: Redis(directory).send("PING") == "PONG",
        )
        yield str(directory)


def pytest_addoption(parser):
    parser.addoption(
        "--redis-per",
        choices=["worker", "run"],
        default="worker",
        help="Under xdist, start one Redis server for each worker (default) or for the run.",
    )


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """Only xdist's controller outlives every worker, so it owns the run's server."""
    config = node.config
    if config.option.redis_per == "run":
        if SHARED not in config.stash:
            stack = ExitStack()
            config.add_cleanup(stack.close)
            try:
                config.stash[SHARED] = {"directory": stack.enter_context(running_server())}
            except CouldNotGrade as error:
                config.stash[SHARED] = {"error": error.reason}
        node.workerinput["redis"] = config.stash[SHARED]


@pytest.fixture(scope="session")
def redis_server(pytestconfig):
    worker = getattr(pytestconfig, "workerinput", {})
    if shared := worker.get("redis"):
        require("directory" in shared, shared.get("error"))
        yield Redis(shared["directory"], database=int(worker["workerid"].removeprefix("gw")))
    else:
        with running_server() as directory:
            yield Redis(directory)


@pytest.fixture
def redis(redis_server):
    """An empty database: `redis("SET a 1")`."""
    redis_server("FLUSHDB")
    yield redis_server
    redis_server("PING")
