"""boto3's `bedrock-runtime` client. Its requests are put in httpx2's form and back, so the same tap and player serve.

botocore -> _Session -> a tap -> _Sender -> botocore's own session, with its proxies and certificates
"""

import base64
import inspect
import io
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import httpx2
import urllib3
from botocore import exceptions  # type: ignore[import-untyped]
from botocore.awsrequest import AWSResponse  # type: ignore[import-untyped]
from botocore.response import StreamingBody  # type: ignore[import-untyped]

from convlog.errors import InvalidInputError
from convlog.recording.apis import ModelApi
from convlog.recording.clients import http
from convlog.recording.clients.http import Detour
from convlog.recording.wire import Json

_ORIGINAL = "convlog.botocore"  # the extension that carries botocore's own request
_PROBE = object()


def rerouted(client: Any, detour: Detour) -> Any:
    endpoint, session = client._endpoint, client._endpoint.http_session
    if inspect.iscoroutinefunction(session.send):
        raise InvalidInputError("an aiobotocore client cannot be recorded; use boto3's on a thread, or `convlog proxy`")
    twin = http.shallow_copy(client)
    twin._endpoint = http.shallow_copy(endpoint)
    inner = session.transport if isinstance(session, _Session) else _Sender(session)
    twin._endpoint.http_session = _Session(detour.transport(inner, client))
    held = [*vars(twin).values(), *vars(twin._endpoint).values()]
    if any(value is endpoint or value is session for value in held) or twin._endpoint._send(_PROBE) is not _PROBE:
        raise http.unsupported(client)
    twin._emit_api_params = partial(_with_blobs, partial(type(client)._emit_api_params, client))
    if not detour.retries:
        twin._endpoint._needs_retry = lambda *_arguments, **_options: False
    return twin


def _with_blobs(emit: Any, api_params: Json, operation_model: Any, context: Json) -> Any:
    """Decodes the base64 that a window holds in `messages`, which botocore would encode a second time."""
    shape = operation_model.input_shape and operation_model.input_shape.members.get("messages")
    if shape and "messages" in api_params:
        api_params = api_params | {"messages": _decoded(api_params["messages"], shape)}
    return emit(api_params=api_params, operation_model=operation_model, context=context)


def _decoded(value: Any, shape: Any) -> Any:
    """A copy with each blob as bytes. A string that is not base64 stays, and botocore sends it as a file of text."""
    if shape.type_name == "structure" and isinstance(value, dict):
        return {
            key: _decoded(item, shape.members[key]) if key in shape.members else item for key, item in value.items()
        }
    if shape.type_name == "list" and isinstance(value, list | tuple):
        return [_decoded(item, shape.member) for item in value]
    if shape.type_name == "blob" and isinstance(value, str):
        with suppress(ValueError):
            return base64.b64decode(value, validate=True)
    return value


def can_send(client: object, api: ModelApi) -> bool:
    return api.provider == "aws.bedrock"


def send(client: Any, api: ModelApi, model: str, body: Json) -> None:
    """The body goes in just before it is signed, since `converse` would encode its images a second time."""
    client = http.shallow_copy(client)  # other threads may be sending through the same one
    make_request = client._make_request

    def with_body(operation: Any, request: Json, context: Json) -> Any:
        return make_request(operation, request | {"body": json.dumps(body).encode()}, context)

    client._make_request = with_body
    client.converse(modelId=model)


class _Session:
    """Stands for botocore's HTTP session."""

    def __init__(self, transport: Any) -> None:
        self.transport = transport

    def send(self, request: Any) -> Any:
        if request is _PROBE:
            return _PROBE
        body = request.body.read() if hasattr(request.body, "read") else request.body
        request.body = body.encode() if isinstance(body, str) else body and bytes(body)
        ours = httpx2.Request(
            request.method,
            request.url,
            headers=list(request.headers.items()),
            content=request.body,
            extensions={_ORIGINAL: request},
        )
        try:
            response = self.transport.handle_request(ours)
            streams = _streams(ours, response.status_code)
            raw = (
                _Frames(response)
                if streams
                else urllib3.HTTPResponse(io.BytesIO(response.read()), preload_content=False)
            )
        except httpx2.TimeoutException as failure:  # only a player raises httpx2's errors
            raise exceptions.ReadTimeoutError(endpoint_url=request.url, error=failure) from failure
        except httpx2.TransportError as failure:
            raise exceptions.EndpointConnectionError(endpoint_url=request.url, error=failure) from failure
        return AWSResponse(request.url, response.status_code, dict(response.headers), raw)

    def close(self) -> None:
        """The connections belong to the original client."""


class _Frames:
    """What botocore reads an event stream from."""

    def __init__(self, response: httpx2.Response) -> None:
        self._response = response

    def stream(self) -> Iterator[bytes]:
        try:
            yield from self._response.iter_bytes()
        except httpx2.TransportError as failure:
            raise urllib3.exceptions.ProtocolError(str(failure)) from failure

    def close(self) -> None:
        self._response.close()

    __del__ = close


class _Sender:
    """Sends botocore's own request through botocore's own session."""

    def __init__(self, session: Any) -> None:
        self._session = session

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        original = request.extensions[_ORIGINAL]
        response = self._session.send(original)
        status, headers = response.status_code, list(response.headers.items())
        if _streams(request, status):
            return httpx2.Response(status, headers=headers, stream=_Chunks(response.raw))
        unread = original.stream_output and status < 300
        content = (
            StreamingBody(response.raw, response.headers.get("content-length")).read() if unread else response.content
        )
        return httpx2.Response(status, headers=headers, stream=httpx2.ByteStream(content))


class _Chunks(httpx2.SyncByteStream):
    def __init__(self, raw: Any) -> None:
        self._raw = raw

    def __iter__(self) -> Iterator[bytes]:
        yield from self._raw.stream()

    def close(self) -> None:
        self._raw.close()
        self._raw.release_conn()


def _streams(request: httpx2.Request, status: int) -> bool:
    return status < 300 and request.url.path.endswith("-stream")
