"""Three real servers. Each xdist worker gets its own, once."""

import os
import signal
import sys
from glob import glob
from pathlib import Path

import psycopg
import pytest

from pytest_procsafe import Procs, owned_scratch

# Debian keeps PostgreSQL's own programs off the PATH.
os.environ["PATH"] = os.pathsep.join([os.environ["PATH"], *glob("/usr/lib/postgresql/*/bin")])
DATABASE_USER = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root


@pytest.fixture(scope="session")
def database_home():
    with owned_scratch(user=DATABASE_USER) as directory:
        yield directory


@pytest.fixture(scope="session")
def database_address(database_home):
    return f"host={database_home} user=app dbname=postgres"


@pytest.fixture(scope="session")
def postgres(database_home):
    there = {"user": DATABASE_USER, "cwd": database_home}
    with Procs() as procs:
        procs.run(["initdb", "--no-sync", "-U", "app", "data"], **there).assert_passed()
        yield procs.spawn(
            ["postgres", "-F", "-D", "data", "-h", "", "-k", database_home],
            ready_output="ready to accept connections",
            stop_signal=signal.SIGINT,  # on TERM it would wait for its clients
            **there,
        )


@pytest.fixture(scope="session")
def redis_server():
    with Procs() as procs:
        port = procs.free_port()
        argv = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        yield procs.spawn(argv, ready_port=port)


@pytest.fixture(scope="session")
def web_home():
    with owned_scratch() as directory:
        (directory / "greeting").write_text("hello")
        yield directory


@pytest.fixture(scope="session")
def web(postgres, database_address, redis_server, web_home):
    argv = [sys.executable, "-m", "gunicorn", "--workers=2", "--bind=127.0.0.1:0"]
    argv += ["--no-control-socket", f"--pythonpath={Path(__file__).parent}", "app:application"]
    env = os.environ | {"DATABASE": database_address, "REDIS_PORT": str(redis_server.port)}
    with Procs() as procs:
        yield procs.spawn(
            argv, name="web", cwd=web_home, env=env, ready_url="http://127.0.0.1:{port}/"
        )


@pytest.fixture(autouse=True)
def no_notes(postgres, database_address):
    with psycopg.connect(database_address) as database:
        database.execute("drop table if exists notes; create table notes (text text primary key)")
