"""What a person is shown of a message, in each dialect."""

import base64
import json

import pytest

import convlog
from convlog import message_parts

PNG = base64.b64encode(bytes(300)).decode()
ENCODED = "(400 characters of encoded data)"

CASES = {
    "a result beside text": (
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": "No", "is_error": True},
                {"type": "text", "text": "Why?"},
            ],
        },
        [("failed result", "", "No"), ("", "", "Why?")],
    ),
    "Anthropic's own search": (
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Look", "signature": "s"},
                {"type": "server_tool_use", "id": "a", "name": "web_search", "input": {"query": "rain"}},
                {
                    "type": "web_search_tool_result",
                    "tool_use_id": "a",
                    "content": [{"title": "Wet", "encrypted_content": "x"}],
                },
                {"type": "text", "text": "Yes"},
            ],
        },
        [
            ("reasoning", "", "Look"),
            ("provider ran", "web_search", "query: rain"),
            ("result", "web_search", "title: Wet"),
            ("", "", "Yes"),
        ],
    ),
    "a Responses code run": (
        {"type": "code_interpreter_call", "id": "a", "code": "1+1", "outputs": [{"type": "logs", "logs": "2"}]},
        [("provider ran", "code_interpreter", "code: 1+1"), ("result", "code_interpreter", "logs: 2")],
    ),
    "a sentence that a citation cuts": (
        {
            "role": "assistant",
            "content": [{"type": "text", "text": "Wet", "citations": [{}]}, {"type": "text", "text": "."}],
        },
        [("", "", "Wet.")],
    ),
    "Responses reasoning": ({"type": "reasoning", "summary": [{"text": "Hm"}]}, [("reasoning", "", "Hm")]),
    "a Gemini code run": (
        {
            "role": "model",
            "parts": [
                {"executableCode": {"code": "1/0"}},
                {"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "No"}},
            ],
        },
        [("provider ran", "code_execution", "1/0"), ("failed result", "code_execution", "No")],
    ),
    "an ADK file": (
        {"role": "user", "parts": [{"text": "See"}, {"inline_data": {"mime_type": "image/png", "data": PNG}}]},
        [("", "", "See"), ("file", "image/png", f"mime_type: image/png\ndata: {ENCODED}")],
    ),
    "a Bedrock error": (
        {
            "role": "user",
            "content": [
                {"toolResult": {"toolUseId": "a", "status": "error", "content": [{"text": "No"}]}},
                {"cachePoint": {}},
            ],
        },
        [("failed result", "", "No")],
    ),
    "a Pydantic AI request": (
        {
            "role": "user",
            "kind": "request",
            "parts": [
                {"part_kind": "system-prompt", "content": "Be brief"},
                {
                    "part_kind": "user-prompt",
                    "content": ["See", {"kind": "binary", "media_type": "image/png", "data": PNG}],
                },
            ],
        },
        [
            ("instructions", "", "Be brief"),
            ("", "", "See"),
            ("file", "image/png", f"media_type: image/png\ndata: {ENCODED}"),
        ],
    ),
    "Agent Framework": (
        {
            "role": "assistant",
            "contents": [
                {"type": "text_reasoning", "text": "Hm"},
                {"type": "mcp_server_tool_call", "call_id": "a", "tool_name": "wiki", "arguments": "{}"},
                {"type": "function_call", "call_id": "b", "name": "pay", "arguments": "{}"},
            ],
        },
        [("reasoning", "", "Hm"), ("provider ran", "wiki", "arguments: {}"), ("calls", "pay", "{}")],
    ),
    "LangChain's blocks beside its calls": (
        {
            "role": "assistant",
            "content": ["Paying", {"type": "tool_call", "name": "pay"}],
            "tool_calls": [{"id": "a", "function": {"name": "pay", "arguments": "{}"}}],
        },
        [("", "", "Paying"), ("calls", "pay", "{}")],
    ),
    "an unknown part": ({"role": "user", "content": [{"type": "poll", "ask": "Tea?"}]}, [("", "poll", "ask: Tea?")]),
}


@pytest.mark.parametrize("case", CASES)
def test_a_message_shows_all_of_its_parts_in_order(case):
    message, expected = CASES[case]
    assert [(part.label, part.name, part.text) for part in message_parts(message)] == expected


def spoiled(value):
    """Copies of a value, each with one thing in it of the wrong type."""
    yield from (None, 7, "x", [[]], {"type": []})
    if isinstance(value, dict):
        yield from (value | {key: other} for key, item in value.items() for other in spoiled(item))
    elif isinstance(value, list):
        yield from ([other] for item in value for other in spoiled(item))


def test_any_object_has_parts_that_are_text():
    for message in (each for case, _ in CASES.values() for each in spoiled(case) if isinstance(each, dict)):
        assert all(type(part.text) is type(part.name) is type(part.id) is str for part in message_parts(message))


def test_real_traffic_loses_no_text_call_or_result_and_has_no_unknown_part(corpus):
    unknown, count = set(), 0
    for path in [*corpus.glob("providers/*/*.json"), *corpus.glob("exchanges/*/*.json")]:
        for exchange in json.loads(path.read_bytes()):
            request = exchange["request"] or {}
            sent = request.get("messages") or request.get("contents") or request.get("input")
            for message in sent if isinstance(sent, list) else ():
                parts, reading, count = message_parts(message), convlog.read_message(message), count + 1
                own = [(part.kind, part.text) for part in parts if not part.hosted]
                assert [text for kind, text in own if kind == "call"] == [each.arguments for each in reading.calls]
                assert [text for kind, text in own if kind == "result"] == [each.output for each in reading.results]
                said = "".join(text for kind, text in own if kind == "text")
                assert reading.results or said.replace("\n", "") == reading.text.replace("\n", "")
                unknown |= {part.name for part in parts if part.kind == "other"}
    assert count > 200 and unknown <= {"compaction"}
