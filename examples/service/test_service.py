import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest
import redis
import redis.asyncio


def get(web, path):
    with closing(HTTPConnection("127.0.0.1", web.port, timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_keeps_notes(web):
    assert get(web, "/add/milk") == (200, "milk")
    assert get(web, "/notes") == (200, "milk")


def test_logs_why_it_refuses_a_note(web):
    get(web, "/add/milk")
    before = web.mark()
    assert get(web, "/add/milk")[0] == 500
    assert web.assert_output(r"Key \(text\)=\((\w+)\) already exists", since=before)[1] == "milk"


def test_reloads_on_hup(web, web_home, procs):
    get(web, "/")
    old_workers, before = web.descendants(), web.mark()
    (web_home / "greeting").write_text("good morning")

    web.signal(signal.SIGHUP)

    web.assert_output("Hang up", since=before)
    for worker in old_workers:
        procs.assert_gone(worker, within=40)
    assert get(web, "/") == (200, "good morning")


def test_finishes_a_request_on_term(web, redis_server):
    before = web.mark()
    with ThreadPoolExecutor() as clients, redis.Redis("127.0.0.1", redis_server.port) as jobs:
        request = clients.submit(get, web, "/job/slow")
        web.assert_output("waiting for a job in slow", since=before)

        web.signal(signal.SIGTERM)
        web.assert_output("Handling signal: term")
        jobs.rpush("slow", "done")

        assert request.result() == (200, "done")
    web.assert_stops(within=40)
    web.restart()  # for the other tests


def test_outlasts_a_restart_of_the_database(web, postgres):
    get(web, "/add/milk")
    with postgres.stopped():
        assert get(web, "/notes")[0] == 500
    assert get(web, "/notes") == (200, "milk")


def test_a_note_typed_into_psql_is_served(web, database_address, procs):
    psql = procs.spawn(["psql", "-Xn", database_address], tty=True, ready_output="postgres=# ")
    psql.send("insert into notes values ('tea');\n")
    psql.assert_output("^INSERT 0 1$")
    psql.send("\\q\n")
    assert psql.wait() == 0
    assert get(web, "/notes") == (200, "tea")


@pytest.mark.asyncio
async def test_hands_a_job_to_a_waiting_client(web, redis_server):
    before = web.mark()
    request = asyncio.create_task(asyncio.to_thread(get, web, "/job/mail"))
    await asyncio.to_thread(web.assert_output, "waiting for a job in mail", since=before)
    async with redis.asyncio.Redis(host="127.0.0.1", port=redis_server.port) as jobs:
        await jobs.rpush("mail", "send it")
    assert await request == (200, "send it")
