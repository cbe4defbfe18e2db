"""What every dialect provides, and the helpers that their readers share."""

import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import msgspec

from convlog.domain.shapes import Fields, Slot, fields, one_of, type_of

Message = dict[str, Any]

ROLE = one_of("system developer user assistant tool function model human ai critic unknown")

# Vendors add these to the messages and parts of several dialects.
CACHING = fields(cache_control=fields(words="type ttl scope"), prompt_cache_breakpoint=fields(words="mode ttl"))
LOGPROBS = fields("token tokens", numbers="logprob bytes token_id token_ids token_logprobs")
LOGPROBS |= {"top_logprobs": LOGPROBS, "content": LOGPROBS, "refusal": LOGPROBS}

TEXT_MESSAGE = fields(role=ROLE, content=Slot.PART) | CACHING

JOINT = "\n\n"  # between the texts of two messages that are sent as one

_THOUGHTS = frozenset({"thinking", "redacted_thinking", "reasoning", "text_reasoning"})
_TEXTS = frozenset({"text", "output_text", "refusal"})
_PLUMBING = re.compile(r"\$?type|(part_)?kind|cache_control|encrypted_\w+|(thought_?)?[sS]ignature")
_ENCODED = re.compile(r"data:[\w.+-]+/[\w.+=;-]+,\S*|[\w+/=-]{200,}", re.ASCII)
_check_json = msgspec.json.Decoder(msgspec.Raw).decode


class ToolCall(msgspec.Struct, frozen=True):
    id: str  # not a key: providers repeat ids, or leave them empty
    name: str
    arguments: str


class ToolResult(msgspec.Struct, frozen=True):
    id: str
    output: str
    name: str = ""  # the tool's, in a dialect that pairs results with calls by name


class Reading(msgspec.Struct, frozen=True):
    """A message, whatever its dialect."""

    role: str
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    results: tuple[ToolResult, ...] = ()
    reasoning: bool = False  # holds only reasoning, and is invalid without the item that follows it
    partial: bool = False  # one item of a reply that may go on in the next
    hosted: bool = False  # a step that the provider ran itself, such as a search; the reply after it rests on it
    refused: bool = False  # providers refuse it: a reply with no content, or a call that has no id
    cut_off: bool = False  # the arguments of one of its calls are not whole JSON
    optional: tuple[str, ...] = ()  # the ids of those of its calls that may be sent without a result
    by_name: bool = False  # calls and results pair by the tool's name, since either may lack an id
    opens: str | None = None  # the id of a program or tool search, which is invalid unless a later item `needs` it
    needs: str | None = None  # the id of the program or tool search that it is invalid without
    final: bool = False  # valid only as the last item of a request
    approval: bool = False  # has the user's role, but holds only answers to requests for approval

    @property
    def from_person(self) -> bool:
        """Whether a conversation can start with this message. A tool's result cannot, even in the user's role."""
        return self.role == "user" and not (self.results or self.calls or self.approval)


class MessagePart(msgspec.Struct, frozen=True):
    """One thing that a message holds, as a person is shown it."""

    kind: Literal["text", "instructions", "reasoning", "call", "result", "file", "other"]
    text: str = ""  # for a call its arguments, and for a file what is known of it. Encrypted reasoning has none
    name: str = ""  # the tool's if the message gives it, a file's media type, or an unknown part's type
    id: str = ""  # of the call
    hosted: bool = False  # the provider ran the tool itself
    failed: bool = False

    @property
    def label(self) -> str:
        """The words that go before `name`, where the part is shown."""
        if self.kind == "call":
            return "provider ran" if self.hosted else "calls"
        if self.kind == "result":
            return "failed result" if self.failed else "result"
        return "" if self.kind in ("text", "other") else self.kind


class Attachment(NamedTuple):
    """An image, recording or other file in a message."""

    media_type: str = ""  # as much of it as is known, such as "image" or "text/csv"
    data: str = ""  # base64 or a URL. It is empty if the provider holds the file


class Dialect:
    """One form of message. Every method accepts any JSON object, and by default passes it over as another dialect's."""

    # The fields of content parts, by their type. Parts that have no type are under "".
    media: ClassVar[Mapping[str, Fields]] = {}  # text and files, which a tool may return too
    steps: ClassVar[Mapping[str, Fields]] = {}  # calls, results, reasoning and all other parts

    def read(self, message: Message) -> Reading | None:
        """The message's role, text, calls and results."""
        return None

    def fields(self, message: Message) -> Fields | None:
        """The message's own fields, which tell masking what to spare."""
        return None

    def user_message(self, text: str, like: Message) -> Message | None:
        """A user's message, if `like` is in this dialect."""
        return None

    def joined(self, earlier: Message, later: Message) -> Message | None:
        """Two neighbours of one role as one message, if both are in this dialect and can be joined."""
        return None

    def attachment(self, part: Message) -> Attachment | None:
        """The file that a content part or an item stands for."""
        return None

    def asides(self, part: Message) -> list[MessagePart]:
        """What `read` leaves out of a message or of one part: reasoning, and the steps that the provider ran itself."""
        return []

    def failed(self, part: Message) -> bool:
        """Whether a part holds a tool's result that is marked as an error."""
        return False

    def without_signed_reasoning(self, message: Message, holding: str) -> Message | None:
        """The message less its signed reasoning, if that reasoning's text has `holding` in it. None if nothing is left.

        A provider checks a reply's reasoning as one sequence, so all of it goes together.
        """
        return message

    def detached(self, message: Message) -> Message | None:
        """The message as it can be sent without the reasoning that led to it, or None if it cannot be."""
        return message


def without_parts(message: Message, key: str, unwanted: Callable[[Message], object]) -> Message | None:
    """The message less some of the parts that it lists under `key`. None if no part is left."""
    kept = [part for part in message[key] if not (isinstance(part, dict) and unwanted(part))]
    return message | {key: kept} if kept else None


def joined_parts(earlier: Message, later: Message, key: str) -> Message | None:
    """One message with the parts that both list under `key`. None unless both do."""
    if not isinstance(earlier.get(key), list) or not isinstance(later.get(key), list):
        return None
    return earlier | later | {key: earlier[key] + later[key]}


def is_blank(content: object) -> bool:
    """Whether a reply's content holds nothing besides reasoning and white space."""
    if isinstance(content, list):
        return all(map(is_blank, content))
    if isinstance(content, dict):
        kind = type_of(content)
        return kind in _THOUGHTS or (kind in _TEXTS and is_blank(content.get("text") or content.get("refusal")))
    return content is None or (isinstance(content, str) and not content.strip())


def is_cut_off(function: object) -> bool:
    """Whether a function call's arguments are text that is not JSON. Some providers write "" for no arguments."""
    arguments = as_object(function).get("arguments")
    if not isinstance(arguments, str) or not arguments.strip():
        return False
    try:
        _check_json(arguments)
    except (ValueError, RecursionError):
        return True
    return False


def without_keys(value: Message, *keys: str) -> Message:
    return {key: item for key, item in value.items() if key not in keys}


def role_of(message: Message) -> str:
    role = message.get("role")
    return role if isinstance(role, str) else string(role.get("value") if isinstance(role, dict) else None)


def tool_call(call_id: object, function: object) -> ToolCall:
    given = as_object(function)
    return ToolCall(string(call_id), string(given.get("name")), as_json(given.get("arguments", given.get("input"))))


def text_of(content: object) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(filter(None, (string(part.get("text") or part.get("refusal")) for part in objects(content))))


def hosted_call(name: object, given: object, call_id: object = "") -> MessagePart:
    return MessagePart("call", in_words(given), string(name), string(call_id), hosted=True)


def hosted_result(name: object, output: object, call_id: object = "", *, failed: bool = False) -> MessagePart:
    return MessagePart("result", in_words(output), string(name), string(call_id), hosted=True, failed=failed)


def in_words(value: object) -> str:
    """A value as lines to read. Types and signatures are left out, and encoded data is only measured."""
    if isinstance(value, list):
        return "\n".join(filter(None, map(in_words, value)))
    if isinstance(value, dict):
        shown = ((key, item, in_words(item)) for key, item in value.items() if not _PLUMBING.fullmatch(key))
        return "\n".join(
            text if key in ("content", "text") or (isinstance(item, dict) and "\n" in text) else f"{key}: {text}"
            for key, item, text in shown
            if text
        )
    text = as_json(value)
    return f"({len(text):,} characters of encoded data)" if _ENCODED.fullmatch(text) else text


def objects(value: object) -> list[Message]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_object(value: object) -> Message:
    return value if isinstance(value, dict) else {}


def string(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_json(value: object) -> str:
    return string(value) if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()
