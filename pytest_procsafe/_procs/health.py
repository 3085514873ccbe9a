"""Asks a URL whether a child is ready. It connects only to a socket that the child's tree holds."""

import socket
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from ipaddress import ip_address
from urllib.parse import SplitResult, urlsplit

from pytest_procsafe._procs.arguments import port_of
from pytest_procsafe._system import listeners
from pytest_procsafe._system.listeners import Listener

_LONGEST_BODY = 2**20


def why_not_healthy(url: str, ours: list[Listener], seconds: float) -> str | None:
    parts, port = urlsplit(url), port_of(url)
    try:
        found = socket.getaddrinfo(parts.hostname, port, type=socket.SOCK_STREAM)
        for host in (str(each[4][0]) for each in found):
            if _leads_to_one_of(ours, host, port):
                status = _status(parts, host, port, seconds)
                return None if 200 <= status < 300 else f"answers {status}"
    except (OSError, HTTPException) as error:
        return f"gives {error!r}"
    return "leads to no listener in its tree"


def _leads_to_one_of(ours: list[Listener], host: str, port: int) -> bool:
    """The kernel prefers a listener at that very address to one at any, and IPv4 to IPv6."""
    everyones = [*ours, *(listeners.in_our_network(port) or ())]
    is_ipv4 = ip_address(host).version == 4
    for address in [host, f"::ffff:{host}", "0.0.0.0", "::"] if is_ipv4 else [host, "::"]:
        if takers := {each for each in everyones if (each.host, each.port) == (address, port)}:
            return takers <= set(ours) and _is_this_machine(host)
    return False


def _is_this_machine(host: str) -> bool:
    with suppress(OSError), socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as s:
        s.bind((host, 0))
        return True
    return False


def _status(parts: SplitResult, host: str, port: int, seconds: float) -> int:
    with closing(HTTPConnection(host, port, timeout=seconds)) as connection:
        connection.connect()
        if parts.scheme == "https":
            import ssl

            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            # We know whose socket it is, and a test server's certificate is seldom signed.
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            connection.sock = context.wrap_socket(connection.sock, server_hostname=parts.hostname)
        target = (parts.path or "/") + f"?{parts.query}" * bool(parts.query)
        connection.request("GET", target, headers={"Host": parts.netloc, "Connection": "close"})
        with connection.getresponse() as response, suppress(OSError, HTTPException):
            # A server logs an error if we hang up on it. But a stream may never end.
            if response.length:
                response.read(_LONGEST_BODY)
        return response.status
