"""The ASGI application. It admits a request, stores it if it is a model call, and hands it to a `Relay`."""

import asyncio
import hashlib
import json
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import aiohttp
from yarl import URL

import convlog
from convlog import CallRecorder, telemetry
from convlog.proxy import client, refusals
from convlog.proxy.encodings import Decoder
from convlog.proxy.headers import RequestHeaders
from convlog.proxy.refusals import ProxyError
from convlog.proxy.relay import ClientGoneError, Relay, Send
from convlog.proxy.upstreams import MAX_PATH, Upstreams
from convlog.waiting import Workers

Receive = Callable[[], Awaitable[dict[str, Any]]]

_THREADS = 10  # a log's default pool of connections
_MAX_ADMITTED = 10_000  # tokens
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_STOPPED = "the proxy was stopped before the call ended"


class Proxy:
    """Use it within `async with`, on the loop that serves it."""

    _client: aiohttp.ClientSession

    def __init__(self, log: convlog.Log, upstreams: Upstreams, max_body: int = 128 << 20) -> None:
        self._log, self._upstreams, self._max_body = log, upstreams, max_body
        self._threads = Workers(_THREADS, "convlog-proxy")
        self._admitted: set[bytes] = set()  # the hashes of tokens that were good when last checked
        self._open: set[Relay] = set()

    async def __aenter__(self) -> None:
        self._client = client.connect()

    async def __aexit__(self, *exception: object) -> None:
        await self._client.close()
        self._threads.shutdown(wait=False)

    @property
    def open_calls(self) -> int:
        return len(self._open)

    def cut_off(self) -> None:
        """End the calls that are still open. Each gets an outcome."""
        for relay in self._open:
            relay.stop(ProxyError(503, _STOPPED))

    async def __call__(self, scope: dict[str, Any], receive: Receive, send: Send) -> None:
        send = _measured(send) if telemetry.meter else send
        relay, headers = Relay(send, self._hop), RequestHeaders(scope["headers"])
        self._open.add(relay)
        try:
            await self._serve(scope, headers, receive, relay)
        except ClientGoneError:
            pass
        except (Exception, asyncio.CancelledError) as error:  # a server that stops cancels the calls that are left
            refusal = refusals.describe(error) if isinstance(error, Exception) else ProxyError(503, _STOPPED)
            telemetry.measure("errors", 1, refusals.code(error, refusal.status))
            if not relay.started:  # otherwise the server drops the connection, so the client sees a broken stream
                await _refuse(scope["path"][-MAX_PATH:], headers, refusal, send)
        finally:
            self._open.discard(relay)

    async def _serve(self, scope: dict[str, Any], headers: RequestHeaders, receive: Receive, relay: Relay) -> None:
        method, secret = scope["method"], headers.get("convlog-token")
        if not secret:
            raise ProxyError(401, "send the header `Convlog-Token: TOKEN`; `convlog grant NAME --role write` makes one")
        if _hash(secret) not in self._admitted:  # so that no stranger's body is read
            await self._hop(partial(self._check, secret))
        if method not in _METHODS:
            raise ProxyError(405, f"the proxy does not pass on {method}; use it as a base URL")
        if any(name == b"upgrade" and value.lower() == b"websocket" for name, value in scope["headers"]):
            raise ProxyError(426, "the proxy cannot record a WebSocket; make the call over HTTP")
        url = self._upstreams.target(scope["raw_path"].decode(), scope["query_string"].decode())
        sent = headers.for_upstream()
        body = await self._read(headers, receive)
        gone = asyncio.ensure_future(receive())  # after the body, the only message is a disconnection
        gone.add_done_callback(lambda _: relay.stop(ClientGoneError()))
        try:
            await self._hop(partial(self._admit, method, url, headers, body, relay))
            await relay.run(
                partial(self._client.request, method, url, headers=sent, data=body or None, allow_redirects=False)
            )
        finally:
            gone.cancel()

    async def _read(self, headers: RequestHeaders, receive: Receive) -> bytes:
        parts, size, declared = [], 0, int(headers.get("content-length") or 0)
        while max(size, declared) <= self._max_body:
            if (message := await receive())["type"] == "http.disconnect":
                raise ClientGoneError
            parts.append(message["body"])
            size += len(message["body"])
            if not message["more_body"] and size <= self._max_body:
                return b"".join(parts)
        raise ProxyError(413, f"the request holds more than {self._max_body >> 20} MiB")

    def _admit(self, method: str, url: URL, headers: RequestHeaders, body: bytes, relay: Relay) -> None:
        """Check the token, and store the request if it is a model call. Both wait for the store, on one thread."""
        token = self._check(headers.get("convlog-token"))
        if method != "POST" or not CallRecorder.is_model_call(str(url)):
            return
        options = headers.options()
        decoder = Decoder(headers.get("content-encoding"), self._max_body, request=True)
        plain = decoder.decode(body)
        decoder.end()
        chat = _session(self._log.for_tenant(token.tenant), token, headers)
        recorder = CallRecorder(chat, str(url), plain, headers.pairs, actor=token.name, **options)
        relay.call, relay.recorder = recorder.begin(), recorder

    def _check(self, secret: str) -> convlog.Token:
        """Ask the store on every call, so that a revocation holds at once."""
        if (token := self._log.authenticate(secret)) is None:
            self._admitted.discard(_hash(secret))
            raise ProxyError(401, "the Convlog-Token is unknown, has expired or was revoked; `convlog grant` makes one")
        if not token.may("write"):
            raise ProxyError(403, f"the Convlog-Token needs the role write, and has {token.role}")
        if len(self._admitted) >= _MAX_ADMITTED:
            self._admitted.clear()
        self._admitted.add(_hash(secret))
        return token

    def _hop(self, work: Callable[[], Any]) -> Awaitable[Any]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work)


def _measured(send: Send) -> Send:
    """A path is the client's to choose, so every request counts under one route."""
    arrived = time.monotonic()

    async def measure(message: dict[str, Any]) -> None:
        if message["type"] == "http.response.start":
            telemetry.measure("requests", 1, "proxy", str(message["status"]))
            telemetry.measure("request_seconds", time.monotonic() - arrived, "proxy")
        await send(message)

    return measure


def _session(log: convlog.Log, token: convlog.Token, headers: RequestHeaders) -> convlog.Session:
    """The session to record in. A new one needs a user, which a child agent's may take from its parent."""
    (id, parent), user = headers.session(), headers.get("convlog-user") or None
    if token.user is not None:
        if user not in (None, token.user):
            raise ProxyError(403, "the Convlog-Token is limited to one user, and Convlog-User names another")
        return log.for_user(token.user).session(id)
    chat = log.session(id, user=user)
    if user or chat.exists:
        return chat
    if parent and (above := log.session(parent)).exists and above.user:
        return log.session(id, user=above.user)
    raise ProxyError(400, f"session {id!r} is new, so send the header `Convlog-User: ID`, which names its user")


async def _refuse(path: str, headers: RequestHeaders, refusal: ProxyError, send: Send) -> None:
    body = json.dumps(CallRecorder.error_body(path, headers.pairs, refusal.status, f"convlog: {refusal}")).encode()
    sent = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": refusal.status, "headers": sent})
    await send({"type": "http.response.body", "body": body})


def _hash(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
