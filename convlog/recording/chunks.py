"""Makes a stream from a whole response: the reverse of `assembly`. Each text comes as one chunk."""

from collections.abc import Iterator

import msgspec

from convlog.recording import wire
from convlog.recording.wire import Json


def stream(api: str, response: Json, complete: bool) -> Iterator[bytes]:
    if api == wire.CHAT:
        yield from (b"data: %s\n\n" % msgspec.json.encode(chunk) for chunk in _chat(response))
        if complete:
            yield b"data: [DONE]\n\n"
        return
    for number, event in enumerate(_responses(response, complete)):
        data = msgspec.json.encode(event | {"sequence_number": number})
        yield b"event: %s\ndata: %s\n\n" % (event.get("type", "error").encode(), data)


def _chat(response: Json) -> Iterator[Json]:
    base = {name: value for name, value in response.items() if name not in ("usage", "error")}
    base["object"] = "chat.completion.chunk"
    for choice in wire.objects(response.get("choices")):
        delta = dict(choice["message"])
        if calls := wire.objects(delta.get("tool_calls")):
            delta["tool_calls"] = [{"index": index, **call} for index, call in enumerate(calls)]
        yield base | {"choices": [{"index": choice["index"], "delta": delta, "finish_reason": None}]}
        if choice.get("finish_reason"):
            yield base | {"choices": [{name: choice[name] for name in choice if name != "message"} | {"delta": {}}]}
    if response.get("usage"):
        yield base | {"choices": [], "usage": response["usage"]}
    if response.get("error"):
        yield {"error": response["error"]}


def _responses(response: Json, complete: bool) -> Iterator[Json]:
    begun: Json = response | {"status": "in_progress", "output": [], "usage": None, "error": None}
    yield {"type": "response.created", "response": begun}
    for index, item in enumerate(wire.objects(response.get("output"))):
        yield from _item(item, index)
    if complete or response.get("status") == "failed":
        status = response.get("status")
        yield {
            "type": f"response.{status if status in ('failed', 'incomplete') else 'completed'}",
            "response": response,
        }
    elif error := response.get("error"):
        yield error if wire.field(error, "type") == "error" else {"error": error}


def _item(item: Json, index: int) -> Iterator[Json]:
    at, kind = {"output_index": index, "item_id": item.get("id")}, item.get("type")
    empty: Json = {"content": []} if kind == "message" else {"arguments": ""} if kind == "function_call" else {}
    yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
    if kind == "function_call":
        yield {"type": "response.function_call_arguments.delta", **at, "delta": item.get("arguments")}
        yield {"type": "response.function_call_arguments.done", **at, "arguments": item.get("arguments")}
    for place, part in enumerate(wire.objects(item.get("content")) if kind == "message" else ()):
        here = at | {"content_index": place}
        name, event = ("refusal", "response.refusal") if "refusal" in part else ("text", "response.output_text")
        yield {"type": "response.content_part.added", **here, "part": part | {name: ""}}
        yield {"type": f"{event}.delta", **here, "delta": part.get(name), "logprobs": []}
        yield {"type": f"{event}.done", **here, name: part.get(name), "logprobs": []}
        yield {"type": "response.content_part.done", **here, "part": part}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}
