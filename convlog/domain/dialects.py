"""Finds role, text and tool pairing in the messages of Chat Completions, Responses, Agent Framework and Anthropic.

Messages are stored untranslated, so these readers must accept any JSON object and never raise.
"""

from typing import Any

import msgspec

Message = dict[str, Any]


class ToolCall(msgspec.Struct, frozen=True):
    id: str  # not a key: providers repeat ids, or leave them empty
    name: str
    arguments: str


class ToolResult(msgspec.Struct, frozen=True):
    id: str
    output: str


class Reading(msgspec.Struct, frozen=True):
    """A message, whatever its dialect."""

    role: str
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    results: tuple[ToolResult, ...] = ()
    reasoning: bool = False  # holds only reasoning, and is invalid without the item that follows it
    partial: bool = False  # one item of a reply that may go on in the next
    hosted: bool = False  # a step that the provider ran itself, such as a search; the reply after it rests on it
    refused: bool = False  # no provider takes it: reasoning with no reply, or a call that has no id


def read(message: Message) -> Reading:
    """A message's role, text, tool calls and results, whatever its dialect."""
    if "contents" in message:
        return _agent_framework(message)
    if isinstance(message.get("content"), list) and (reading := _anthropic(message)):
        return reading
    if isinstance(message.get("type"), str) and (message["type"] == "message" or "role" not in message):
        return _responses(message)
    return _chat(message)


def is_message(value: object) -> bool:
    return isinstance(value, dict) and bool(_role(value) or _string(value.get("type")))


def is_instruction(message: Message) -> bool:
    return _role(message) in ("system", "developer")


def user_message(text: str, like: Message) -> Message:
    """A user's message in the dialect of another message."""
    if "contents" in like:
        return {"role": "user", "contents": [{"type": "text", "text": text}]}
    return {"role": "user", "content": text}


def _chat(message: Message) -> Reading:
    role, text = _role(message), _text(message.get("content")) or _string(message.get("refusal"))
    if role in ("tool", "function"):
        return Reading("tool", text, results=(ToolResult(_string(message.get("tool_call_id")), text),))
    if not message.get("tool_calls") and not message.get("function_call"):
        reply = role == "assistant"  # Responses takes such a message as an item too, so it may be partial
        mute = reply and message.get("content") is None and not text and bool(message.get("reasoning_content"))
        return Reading(role, text, partial=reply, refused=mute)
    calls = [
        _call(call.get("id"), call.get("function") or call.get("custom"))
        for call in _objects(message.get("tool_calls"))
    ]
    if message.get("function_call"):
        calls.append(_call("", message["function_call"]))
    nameless = any(call.get("id") is None for call in _objects(message.get("tool_calls")))
    return Reading(role, text, tuple(calls), refused=nameless)


def _anthropic(message: Message) -> Reading | None:
    """Its calls and results are blocks of a message's content. None if there are none."""
    blocks = _objects(message["content"])
    calls = tuple(_call(block.get("id"), block) for block in blocks if block.get("type") == "tool_use")
    results = tuple(
        ToolResult(_string(block.get("tool_use_id")), _text(block.get("content")))
        for block in blocks
        if block.get("type") == "tool_result"
    )
    if results and len(results) == len(blocks):  # it has the user's role, but the user said none of it
        return Reading("tool", "\n".join(result.output for result in results), results=results)
    return Reading(_role(message), _text(blocks), calls, results) if calls or results else None


# Calls that the application runs and must answer. The provider runs the others, and their item holds the result.
_ANSWERED_CALLS = frozenset(
    {"function_call", "custom_tool_call", "computer_call", "local_shell_call", "shell_call", "apply_patch_call"}
)


def _responses(item: Message) -> Reading:
    kind = item["type"]
    if kind == "message":
        role = _role(item)
        return Reading(role, _text(item.get("content")), partial=role == "assistant")
    if kind == "reasoning":
        return Reading("assistant", reasoning=True, partial=True)
    if kind in _ANSWERED_CALLS:
        call = _call(item.get("call_id"), {"name": kind, "input": item.get("action") or item.get("operation"), **item})
        return Reading("assistant", calls=(call,), partial=True, refused=item.get("call_id") is None)
    if kind.removesuffix("_output") in _ANSWERED_CALLS:
        output = _text(item.get("output")) or _json(item.get("output"))
        return Reading("tool", output, results=(ToolResult(_string(item.get("call_id") or item.get("id")), output),))
    if kind == "mcp_approval_request":
        return Reading("assistant", calls=(_call(item.get("id"), item),), partial=True)
    if kind == "mcp_approval_response":
        verdict = "approved" if item.get("approve") else "declined"
        return Reading("tool", verdict, results=(ToolResult(_string(item.get("approval_request_id")), verdict),))
    hosted = kind.endswith(("_call", "_output")) or kind == "mcp_list_tools"
    return Reading("assistant", _text(item.get("content")), partial=hosted, hosted=hosted)


def _agent_framework(message: Message) -> Reading:
    texts, calls, results, thoughts, nameless = [], [], [], 0, False
    contents = _objects(message["contents"])
    for part in contents:
        kind, call_id = part.get("type") or part.get("$type"), part.get("call_id", part.get("callId"))
        if kind == "text":
            texts.append(_string(part.get("text")))
        elif kind in ("function_call", "functionCall"):
            calls.append(_call(call_id, part))
            nameless |= call_id is None
        elif kind in ("function_result", "functionResult"):
            results.append(ToolResult(_string(call_id), _json(part.get("result"))))
        elif kind in ("text_reasoning", "reasoning"):
            thoughts += 1
    role, reasoning = _role(message), 0 < thoughts == len(contents)
    partial = role == "assistant" and not calls and not results
    text = "\n".join(texts or [result.output for result in results])
    return Reading(role, text, tuple(calls), tuple(results), reasoning, partial, refused=nameless)


def _role(message: Message) -> str:
    role = message.get("role")
    return role if isinstance(role, str) else _string(role.get("value") if isinstance(role, dict) else None)


def _call(call_id: object, function: object) -> ToolCall:
    fields = function if isinstance(function, dict) else {}
    return ToolCall(_string(call_id), _string(fields.get("name")), _json(fields.get("arguments", fields.get("input"))))


def _text(content: object) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(filter(None, (_string(part.get("text") or part.get("refusal")) for part in _objects(content))))


def _objects(value: object) -> list[Message]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _string(value: object) -> str:
    return value if isinstance(value, str) else ""


def _json(value: object) -> str:
    return _string(value) if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()
