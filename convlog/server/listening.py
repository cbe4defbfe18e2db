"""Opens the socket, works out the host names to answer to, and runs uvicorn."""

import socket
from collections.abc import Iterable
from ipaddress import ip_address

import uvicorn
from litestar import Litestar

from convlog import UnavailableError

_LOCAL = ("127.0.0.1", "localhost", "[::1]")
_GRACE_SECONDS = 5


def listen(host: str, port: int) -> socket.socket:
    """A socket that already listens, so that a client can connect as soon as the address is printed."""
    try:
        family, _, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        bound = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise UnavailableError(f"cannot listen on {host!r}, port {port}: {error}; try --host or --port") from None
    # asyncio turns Nagle's delay off only if the socket says that it is TCP, which `create_server` leaves out.
    return socket.socket(proto=protocol, fileno=bound.detach())


def is_loopback(listener: socket.socket) -> bool:
    return ip_address(listener.getsockname()[0]).is_loopback


def host_names(host: str, port: int, others: Iterable[str] = ()) -> list[str]:
    """The values of `Host` to answer to, the main one first. Refusing the others stops DNS rebinding."""
    own = [] if host in ("0.0.0.0", "::") else [f"[{host}]" if ":" in host else host]
    return [form for name in (*own, *_LOCAL, *others) for form in (f"{name.lower()}:{port}", name.lower())]


def run(app: Litestar, listener: socket.socket) -> None:
    """Serve until SIGTERM or Ctrl-C, and then give the requests under way five seconds to finish.

    There is no access log, since URLs name sessions and users, and no erasure would reach such a log.
    """
    config = uvicorn.Config(
        app,
        access_log=False,
        log_config=None,
        log_level="warning",
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    uvicorn.Server(config).run([listener])
