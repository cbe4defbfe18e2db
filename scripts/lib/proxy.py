"""A loopback proxy in front of Postgres that loses a chosen request, or its reply, and cuts the connection."""

import enum
import itertools
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Lose(enum.Enum):
    REQUEST = "request"  # the server never sees it
    REPLY = "reply"  # the server finishes it, committing if it is a commit, and the client never hears


def through(url, port):
    """The same URL by way of another loopback port, unencrypted."""
    parts = urlsplit(url)
    netloc = f"{parts.netloc.rpartition('@')[0]}@127.0.0.1:{port}"
    return parts._replace(netloc=netloc, query="sslmode=disable&gssencmode=disable").geturl()


class Proxy:
    """Connect to `.url`. `.intercept` is shown each statement and its values, and returns a `Lose` or None."""

    def __init__(self, url):
        self._server = ("127.0.0.1", urlsplit(url).port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = {self._listener}
        self.url = through(url, self._listener.getsockname()[1])
        self.intercept = lambda request: None
        self.cuts = 0
        self.refusing = False  # while set, new connections are closed at once

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._close(*self._sockets)

    def cut(self, lose, *, matching=b"", skip=0):
        """Cut once: at the next request that holds `matching`, after letting `skip` of them by."""
        seen = itertools.count()
        self.intercept = lambda request: lose if matching in request and next(seen) == skip else None

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        ends, muted = [client], threading.Event()
        with suppress(OSError, EOFError):
            if self.refusing:
                raise ConnectionRefusedError
            ends.append(server := socket.create_connection(self._server))
            self._sockets.update(ends)
            for end in ends:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self._reply, args=[server, client, muted], daemon=True)
            replies.start()
            request, shown, prepared, sent = b"", b"", {}, _Reader(client)
            server.sendall(sent.sized())  # the first message alone has no type
            while True:
                kind, body = sent.exactly(1), sent.sized()
                request += kind + body
                fields = body[4:].split(b"\0", 2)
                if kind == b"P":
                    prepared[fields[0]] = fields[1]
                elif kind in b"BQ":
                    shown += prepared.get(fields[1], b"") + body if kind == b"B" else body
                if kind in b"PBDEC":  # parts of a request that a Sync will end
                    continue
                lose = self.intercept(shown) if shown else None
                self.cuts += lose is not None
                if lose is Lose.REQUEST:
                    break
                if lose is Lose.REPLY:
                    muted.set()
                server.sendall(request)
                request, shown = b"", b""
                if lose:
                    replies.join()
                    break
        self._close(*ends)

    def _reply(self, server, client, muted):
        replies = _Reader(server)
        with suppress(OSError, EOFError):
            while True:
                messages = [replies.exactly(1) + replies.sized()]
                while replies.waiting:
                    messages.append(replies.exactly(1) + replies.sized())
                if not muted.is_set():
                    client.sendall(b"".join(messages))
                elif any(message.startswith(b"Z") for message in messages):  # ready for the next query
                    break
        self._close(client, server)

    def _close(self, *ends):
        for end in ends:
            self._sockets.discard(end)
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()


class _Reader:
    """Reads ahead, since a system call for each message would cost more than the query."""

    def __init__(self, end):
        self._end, self.waiting = end, bytearray()

    def sized(self):
        size = self.exactly(4)
        return size + self.exactly(int.from_bytes(size) - 4)

    def exactly(self, count):
        while len(self.waiting) < count:
            if not (data := self._end.recv(1 << 16)):
                raise EOFError
            self.waiting += data
        data = bytes(self.waiting[:count])
        del self.waiting[:count]
        return data
