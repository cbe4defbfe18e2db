"""The forms of message that convlog understands. Each is one module, with a subclass of `base.Dialect`.

Messages are stored untranslated, so everything here must accept any JSON object and never raise.
"""

from collections.abc import Iterable, Mapping

import msgspec

from convlog.domain.dialects.agent_framework import AgentFramework
from convlog.domain.dialects.anthropic import Anthropic
from convlog.domain.dialects.base import (
    CACHING,
    JOINT,
    Attachment,
    Dialect,
    Message,
    MessagePart,
    Reading,
    ToolCall,
    ToolResult,
    role_of,
    string,
)
from convlog.domain.dialects.bedrock import Bedrock
from convlog.domain.dialects.chat import ChatCompletions
from convlog.domain.dialects.gemini import Gemini, is_content, rejoined
from convlog.domain.dialects.pydantic_ai import PydanticAI
from convlog.domain.dialects.responses import Responses
from convlog.domain.dialects.sending import results_and_rest, sendable
from convlog.domain.shapes import Fields, Shape, Slot, fields, type_of

__all__ = [
    "JOINT",
    "SUMMARY_HEADING",
    "Attachment",
    "Message",
    "MessagePart",
    "Reading",
    "ToolCall",
    "ToolResult",
    "alternating",
    "asides",
    "attachment",
    "detached",
    "failed",
    "is_from_person",
    "is_instruction",
    "is_message",
    "plain_role",
    "read",
    "rejoined",
    "results_and_rest",
    "sendable",
    "shape_of",
    "speaks_beside_results",
    "user_message",
    "without_signed_reasoning",
]

SUMMARY_HEADING = "Summary of the conversation so far:\n"
_OPENING = SUMMARY_HEADING + "The assistant speaks first."  # as a summary, recording takes it for no one's words

# The first dialect that knows a message has it. Chat Completions comes last, since it takes any message.
_DIALECTS: tuple[Dialect, ...] = (
    AgentFramework(),
    PydanticAI(),
    Anthropic(),
    Responses(),
    Gemini(),
    Bedrock(),
    ChatCompletions(),
)
_READERS = tuple(dialect.read for dialect in _DIALECTS if type(dialect).read is not Dialect.read)


class _PlainText(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    role: str
    content: str
    refusal: None = None  # OpenAI's replies have these two
    annotations: msgspec.Raw = msgspec.Raw()


_decode_plain = msgspec.json.Decoder(_PlainText).decode


def plain_role(raw: bytes | msgspec.Raw) -> str:
    """The role of a stored message that holds text and nothing else, or "". It spares most messages a full reading."""
    try:
        plain = _decode_plain(raw)
    except msgspec.ValidationError:
        return ""
    return plain.role if plain.role in ("user", "assistant", "system") and plain.content.strip() else ""


def is_from_person(raw: bytes | msgspec.Raw) -> bool:
    """Whether a stored message holds a person's words, alone or beside tools' results."""
    if role := plain_role(raw):
        return role == "user"
    reading = read(message := msgspec.json.decode(raw))
    return reading.from_person or speaks_beside_results(message, reading)


def speaks_beside_results(message: Message, reading: Reading) -> bool:
    """Whether a message of tools' results would be a person's without them."""
    parted = reading.results and reading.role == "user" and results_and_rest(message)
    return read(parted[1]).from_person if parted else False


def read(message: Message) -> Reading:
    """A message's role, text, tool calls and results, whatever its dialect."""
    for reader in _READERS:
        if (reading := reader(message)) is not None:
            return reading
    raise AssertionError("the last dialect reads every message")


def is_message(value: object) -> bool:
    return isinstance(value, dict) and bool(role_of(value) or string(value.get("type")) or is_content(value))


def is_instruction(message: Message) -> bool:
    return role_of(message) in ("system", "developer")


def user_message(text: str, like: Message) -> Message:
    """A user's message in the dialect of another message."""
    return next(filter(None, (dialect.user_message(text, like) for dialect in _DIALECTS)))


def alternating(messages: Iterable[Message]) -> list[Message]:
    """The instructions and then turns that the user starts, with neighbours of one role joined where that is safe."""
    instructions, turns = list[Message](), list[Message]()
    for message in messages:
        (instructions if is_instruction(message) and type_of(message) in ("", "message") else turns).append(message)
    if turns and _role_as_sent(turns[0]) in ("assistant", "model"):
        turns.insert(0, user_message(_OPENING, like=turns[0]))
    sent: list[Message] = []
    for message in instructions + turns:
        role = _role_as_sent(message)
        joins = (dialect.joined(sent[-1], message) for dialect in _DIALECTS)
        if sent and role and role == _role_as_sent(sent[-1]) and (both := next(filter(None, joins), None)):
            sent[-1] = both
        else:
            sent.append(message)
    return sent


def _role_as_sent(message: Message) -> str:
    return role_of(message) or ("user" if is_content(message) else "")


def attachment(part: Message) -> Attachment | None:
    """The file that a content part or an item stands for, whatever its dialect."""
    return next(filter(None, (dialect.attachment(part) for dialect in _DIALECTS)), None)


def asides(part: Message) -> list[MessagePart]:
    """The reasoning and the provider's own steps in a message or in one part, whatever its dialect."""
    return next(filter(None, (dialect.asides(part) for dialect in _DIALECTS)), [])


def failed(part: Message) -> bool:
    return any(dialect.failed(part) for dialect in _DIALECTS)


def without_signed_reasoning(message: Message, holding: str) -> Message | None:
    """The message less its signed reasoning, if that reasoning's text has `holding` in it. None if nothing is left."""
    for dialect in _DIALECTS:
        if (rest := dialect.without_signed_reasoning(message, holding)) is None:
            return None
        message = rest
    return message


def detached(message: Message) -> Message | None:
    """The message as it can be sent without the reasoning that led to it, or None if it cannot be."""
    for dialect in _DIALECTS:
        if (alone := dialect.detached(message)) is None:
            return None
        message = alone
    return message


def shape_of(slot: Slot, value: Message) -> Shape:
    """The fields of an object that stands where a message, a content part or a tool's result belongs."""
    if slot is Slot.MESSAGE:
        return next(filter(None, (dialect.fields(value) for dialect in _DIALECTS)))
    if slot is Slot.PART:
        return _PARTS.get(type_of(value), _UNKNOWN_PART)
    return _MEDIA.get(type_of(value), Slot.SAID) if type_of(value) else Slot.SAID


def _merged(tables: Iterable[Mapping[str, Fields]]) -> dict[str, Fields]:
    """One table for all dialects: gateways and frameworks put one dialect's parts in another's messages."""
    merged: dict[str, Fields] = {}
    for table in tables:
        for kind, own in table.items():
            merged[kind] = {**merged.get(kind, _ANY_PART), **own}
    return merged


_ANY_PART = fields(words="type $type") | CACHING
_UNKNOWN_PART = _ANY_PART | fields("text content", names="call_id tool_use_id tool_call_id signature encrypted_content")
_MEDIA = _merged(dialect.media for dialect in _DIALECTS)
_PARTS = _merged(table for dialect in _DIALECTS for table in (dialect.media, dialect.steps))
