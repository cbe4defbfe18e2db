"""A client that answers from the record, with no network."""

from __future__ import annotations

import difflib
import hashlib
import json
import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec

from convlog.domain import values
from convlog.errors import InvalidInputError, PlaybackError
from convlog.recording import apis, clients, wire
from convlog.recording.calls import Call
from convlog.recording.clients.http import Detour
from convlog.recording.requests import ModelRequest
from convlog.recording.transports import FixedStream, Transport, library_of, respond, unwrapped_errors
from convlog.recording.withholding import withheld

if TYPE_CHECKING:
    from httpx2 import Request, Response

_BASE_URL = "http://playback.invalid/v1"
_DIFF_LINES, _DIFF_WIDTH = 60, 200

_RequestKey = tuple[str, str, bytes]  # the API, the model, and a digest of the body


def client(calls: Sequence[Call], like: object, asynchronous: bool | None, session: str | None) -> Any:
    """A copy of the client `like`, or else an `openai` client, that answers from the calls and never retries."""
    return answering(Player(session, calls), like, asynchronous)


def answering(player: Any, like: object, asynchronous: bool | None) -> Any:
    """A client whose transport is a `Player`."""
    if like is not None:
        if asynchronous is not None:
            raise InvalidInputError("give playback a client or `asynchronous`, not both: the client is sync or async")
        return clients.rerouted(like, Detour(lambda _transport, _owner: player, retries=False))
    from convlog.recording.sdk import httpx2, openai

    if asynchronous is not None and values.flag(asynchronous, "asynchronous"):
        later = httpx2.AsyncClient(transport=player, trust_env=False)
        return openai.AsyncOpenAI(api_key="playback", base_url=_BASE_URL, max_retries=0, http_client=later)
    now = httpx2.Client(transport=player, trust_env=False)
    return openai.OpenAI(api_key="playback", base_url=_BASE_URL, max_retries=0, http_client=now)


class Player(Transport):
    """Plays each call once, in any order, since calls that ran side by side may not come in the same order again.

    Equal requests get their answers in the recorded order.
    """

    def __init__(self, session: str | None, calls: Sequence[Call]) -> None:
        self._session, self._lock = session, threading.Lock()
        self._left = dict.fromkeys(last_attempts(calls))
        self._unread = iter(list(self._left))  # putting a request together is slow, so it waits until needed
        self._waiting: dict[_RequestKey, deque[Call]] = defaultdict(deque)

    def handle_request(self, request: Request) -> Response:
        route = apis.route(request.url.path) if request.method == "POST" else None
        with unwrapped_errors(request, route):
            if route is None:
                raise PlaybackError(f"only model calls are recorded, so there is no answer to {request.url.path}")
            return self._play(request, route)

    def _play(self, request: Request, route: apis.ApiRoute) -> Response:
        api, library = route.api, library_of(request)
        sent, _ = withheld(api, request.read())
        with self._lock:
            call = self._take(api.name, ModelRequest(route, sent).model, sent)
        if call.status is None:
            failure = library.ReadTimeout if "Timeout" in (call.error or "") else library.ConnectError
            raise failure(call.error or "the recorded call was never answered")
        response = call.response
        if call.streamed:
            body = b"".join(api.stream(response or {}, not call.interrupted))
        elif isinstance(response, str | bytes | None):
            body = response.encode() if isinstance(response, str) else response or b""
        else:
            body = msgspec.json.encode(response)
        broke = library.ReadError(call.error) if call.error and call.interrupted and not api.error(response) else None
        headers = {"content-type": api.stream_type if call.streamed else "application/json"}
        if call.status >= 400 and (kind := api.error_body(call.status, "").get("__type")):
            headers["x-amzn-errortype"] = wire.text(wire.field(response, "__type")) or kind  # headers are not stored
        return respond(library, call.status, headers, FixedStream(body, broke))

    async def handle_async_request(self, request: Request) -> Response:
        await request.aread()
        return self.handle_request(request)

    def _take(self, api: str, model: str, sent: bytes) -> Call:
        matches = self._waiting[key(api, model, sent)]
        while not matches:
            if (call := next(self._unread, None)) is None:
                raise PlaybackError(self._difference(api, model, sent))
            self._waiting[key(call.api, call.model, call.request)].append(call)
        del self._left[call := matches.popleft()]
        return call

    def _difference(self, api: str, model: str, sent: bytes) -> str:
        if not self._left:
            whose = "the playback" if self._session is None else f"session {self._session!r}"
            return f"{whose} has no recorded call left to answer this request"
        call = next(iter(self._left))
        note = "" if call.exact else ", whose record is not exact"
        place = f"call {call.version} of session {self._session or call.session!r}"
        return f"the request differs from {place}{note}:\n" + difference(call, api, model, sent)


def difference(call: Call, api: str, model: str, sent: bytes) -> str:
    """The start of a unified diff from a call's request to another."""
    sides = lines(call.api, call.model, call.request), lines(api, model, sent)
    return "\n".join(islice(difflib.unified_diff(*sides, "recorded", "sent", lineterm=""), _DIFF_LINES))


def last_attempts(calls: Sequence[Call]) -> list[Call]:
    """The calls without the attempts that the client redirected or retried by itself, which its caller never saw."""
    seen = dict.fromkeys(call for call in calls if not 300 <= (call.status or 0) < 400)
    failed: dict[tuple[_RequestKey, int], list[Call]] = defaultdict(list)
    for call in [call for call in seen if call.error or call.retry]:
        request = key(call.api, call.model, call.request)
        if earlier := failed[request, call.retry - 1]:
            del seen[earlier.pop()]
        if call.error:
            failed[request, call.retry].append(call)
    return list(seen)


def key(api: str, model: str, body: bytes) -> _RequestKey:
    return api, model, hashlib.sha256(_comparable(body)).digest()


def _comparable(body: bytes) -> bytes:
    """Spacing and the order of keys may change with the client's version, so they do not count as a difference."""
    parsed = wire.parse(body)
    return body if parsed is None else json.dumps(parsed, sort_keys=True).encode()


def lines(api: str, model: str, body: bytes) -> list[str]:
    """All that `key` compares, so that two requests that differ never have the same lines."""
    if (parsed := wire.parse(body)) is None:
        lines = list(map(repr, body.splitlines(keepends=True)))
    else:
        lines = json.dumps(parsed, indent=1, ensure_ascii=False, sort_keys=True).split("\n")
    return [
        f"POST /{api}",
        f"model {model}",
        *(line[at : at + _DIFF_WIDTH] for line in lines for at in range(0, len(line), _DIFF_WIDTH)),
    ]
