"""The application under test: it keeps notes in PostgreSQL, and a queue of jobs in Redis."""

import os
import sys
from pathlib import Path

import psycopg
import redis

GREETING = Path("greeting").read_text()  # read once by each worker, as settings often are


def query(statement, *values):
    with psycopg.connect(os.environ["DATABASE"]) as database:
        return database.execute(statement, values).fetchall()


def add_note(text):
    return query("insert into notes values (%s) returning text", text)[0][0]


def list_notes(_):
    return " ".join(text for (text,) in query("select text from notes order by text"))


def next_job(queue):
    print(f"waiting for a job in {queue}", file=sys.stderr, flush=True)
    with redis.Redis("127.0.0.1", int(os.environ["REDIS_PORT"])) as jobs:
        return jobs.blpop(queue)[1].decode()


PAGES = {"": lambda _: GREETING, "add": add_note, "notes": list_notes, "job": next_job}


def application(environ, start_response):
    page, _, argument = environ["PATH_INFO"][1:].partition("/")
    body = PAGES[page](argument).encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
