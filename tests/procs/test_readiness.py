import os
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from pytest_procsafe import Procs, expect_could_not_grade
from pytest_procsafe._procs import readiness
from pytest_procsafe._system import listeners

SERVER = """
import socket, sys
listener = socket.create_server((sys.argv[1], int(sys.argv[2])))
for status in sys.argv[3:] + sys.argv[-1:] * 10**5:
    with listener.accept()[0] as client:
        print(client.recv(4096).decode().splitlines()[0], status, flush=True)
        client.sendall(f"HTTP/1.0 {status} \\r\\n\\r\\n".encode())
"""


def python(code, *args):
    return [sys.executable, "-ISc", code, *map(str, args)]


def server(*statuses, host="127.0.0.1", port=0):
    return python(SERVER, host, port, *statuses)


@pytest.fixture(params=["netlink", "/proc"])
def way_to_read_sockets(request, monkeypatch):
    if request.param == "/proc":
        monkeypatch.setattr(listeners, "in_our_network", lambda port=0: None)


@pytest.mark.usefixtures("way_to_read_sockets")
def test_any_port(procs):
    child = procs.spawn(["sh", "-c", '"$@"; :', "sh", *server(200)], ready_port=0)
    with socket.create_connection(("127.0.0.1", child.port)) as client:
        client.sendall(b"mine\n")
        child.assert_output("^mine")


def test_the_port_of_a_child_that_was_ready_by_another_sign(procs):
    code = "import socket; s = socket.create_server(('', 0)); print(s.getsockname()[1]); input()"
    child = procs.spawn(python(code), tty=True, ready_output=r"\d\n")
    assert child.port == int(child.output)


def test_the_message_tells_which_port_it_took_instead_and_that_the_other_is_taken(procs):
    with socket.create_server(("127.0.0.1", 0)) as stranger, expect_could_not_grade() as caught:
        launcher = "import os, socket, time; s = socket.create_server(('', 0))\n"
        launcher += "os._exit(3) if os.fork() else time.sleep(300)"
        procs.spawn(python(launcher), ready_port=stranger.getsockname()[1])
    assert ", only on " in caught.reason
    assert "another process does" in caught.reason


@pytest.mark.usefixtures("way_to_read_sockets")
@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_a_url_must_answer_2xx_and_no_proxy_is_asked(procs, monkeypatch, host):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{procs.free_port()}")
    child = procs.spawn(server(503, 302, 204, host=host), ready_url="http://localhost:{port}/up?a")
    assert child.output.splitlines() == [f"GET /up?a HTTP/1.1 {each}" for each in (503, 302, 204)]


def test_a_url_with_its_own_port(procs):
    port = procs.free_port()
    assert procs.spawn(server(200, port=port), ready_url=f"http://127.0.0.1:{port}").port == port


def test_an_https_url_needs_no_signed_certificate(procs, scratch):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout key -out certificate"
    procs.run(make.split(), cwd=scratch).assert_passed()
    serve = "openssl s_server -accept 127.0.0.1:0 -www -key key -cert certificate"
    assert procs.spawn(serve.split(), cwd=scratch, ready_url="https://127.0.0.1:{port}/").port


@pytest.mark.parametrize("way", ["_in_the_network_of", "_by_psutil"])
def test_every_way_to_read_sockets_agrees(way):
    with ExitStack() as sockets:
        made = [sockets.enter_context(socket.create_server(("127.0.0.2", 0)))]
        with suppress(OSError):  # a host need not have IPv6
            made += [
                sockets.enter_context(socket.create_server(("::1", 0), family=socket.AF_INET6))
            ]
        expected = {each.getsockname()[:2] for each in made}
        assert {each[:2] for each in listeners.of(os.getpid())} == expected
        assert {each[:2] for each in getattr(listeners, way)(os.getpid())} >= expected


def test_a_url_that_never_gets_well(procs):
    code = SERVER.replace("* 10**5", "* 0") + "    listener.accept()\n    sys.exit(4)"
    with expect_could_not_grade() as caught:
        procs.spawn(python(code, "127.0.0.1", 0, 500), ready_url="http://127.0.0.1:{port}/")
    assert "exited with status 4 before it was ready: http://127.0.0.1:" in caught.reason


def test_a_stranger_at_the_url_is_never_asked(procs):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        port = stranger.getsockname()[1]
        launcher = f"import os, socket, time; s = socket.create_server(('127.0.0.2', {port}))\n"
        launcher += "os._exit(3) if os.fork() else time.sleep(300)"
        with expect_could_not_grade() as caught:
            procs.spawn(python(launcher), ready_url=f"http://127.0.0.1:{port}/")
        stranger.setblocking(False)
        with pytest.raises(BlockingIOError):
            stranger.accept()
    assert "leads to no listener in its tree" in caught.reason


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("server.pid", "touch $0; sleep 0.1; echo $$ >$0"),
        ("state", "exec 3>$0; sleep 0.1; echo $$ >&3"),
    ],
    ids=["named so", "held open"],
)
def test_a_pid_file_is_ready_once_it_is_written(procs, scratch, monkeypatch, name, script):
    monkeypatch.setattr(readiness, "_EMPTY_FILE_SECONDS", 0 if "pid" in name else 60)
    argv = ["sh", "-c", f"{script}; exec sleep 300", name]
    assert procs.spawn(argv, cwd=scratch, ready_path=name).pid == int((scratch / name).read_text())


@pytest.mark.parametrize("script", ["touch rapid", "exec 3>rapid"], ids=["closed", "held open"])
def test_an_empty_flag_is_ready(procs, scratch, monkeypatch, script):
    monkeypatch.setattr(readiness, "_EMPTY_FILE_SECONDS", 60 if "touch" in script else 0.05)
    procs.spawn(["sh", "-c", f"{script}; exec sleep 300"], cwd=scratch, ready_path="rapid")
    assert (scratch / "rapid").read_text() == ""


def test_a_unix_socket_is_ready_once_it_listens(procs, scratch):
    code = "import socket, time; s = socket.socket(socket.AF_UNIX); s.bind('s'); time.sleep(0.1)\n"
    procs.spawn(python(code + "s.listen(); time.sleep(300)"), cwd=scratch, ready_path="s")
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(scratch / "s"))


def test_free_ports_differ_between_threads_and_between_procs(procs):
    with Procs() as other, ThreadPoolExecutor(4) as threads:
        ports = list(threads.map(Procs.free_port, [procs, other] * 100))
    assert len(set(ports)) == 200


def test_a_free_port_is_not_one_in_use_nor_one_that_the_kernel_gives_out(procs):
    low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    with Procs() as earlier:
        taken = socket.create_server(("127.0.0.1", earlier.free_port()))
    with taken:
        ports = [procs.free_port() for _ in range(200)]
        assert taken.getsockname()[1] not in ports
    assert high - low > 45_000 or not any(low <= port <= high for port in ports)


def test_processes_with_one_seed_and_different_temporary_directories_share_no_port(procs, tmp_path):
    code = (
        "import pytest_procsafe, random; random.seed(0); procs = pytest_procsafe.Procs()\n"
        "print(*(procs.free_port() for _ in range(250)), flush=True); input()"
    )
    ports = []
    for name in "ab":
        (tmp_path / name).mkdir()
        env = os.environ | {"TMPDIR": str(tmp_path / name)}
        taker = procs.spawn([sys.executable, "-c", code], env=env, stdin=True, ready_output="\n")
        ports += taker.output.split()
    assert len(set(ports)) == len(ports) == 500


def test_a_url_with_any_port_finds_the_one_that_answers(procs):
    other = "import socket, threading; other = socket.create_server(('127.0.0.1', 0))\n"
    other += "other.accept()[0].close()\n"  # so it has been asked, and is still the only one
    other += "threading.Thread(target=lambda: [other.accept() and 0 for _ in range(9999)]).start()"
    child = procs.spawn(
        python(other + SERVER, "127.0.0.1", 0, 200),
        ready_url="http://127.0.0.1:{port}/",
        timeout=10,
    )
    with socket.create_connection(("127.0.0.1", child.port)) as client:
        client.sendall(b"mine\n")
        child.assert_output("^mine")


def test_a_mutant_may_be_slow_to_start_where_a_function_is_the_only_sign(procs, monkeypatch):
    monkeypatch.setattr(readiness, "patience", 0)
    answers = [True, False]
    procs.spawn(["sleep", "300"], ready=answers.pop)
    assert answers == []
