"""A token estimate that needs no tokenizer's tables."""

from typing import Any

import msgspec

from convlog.domain.dialects import Message

_ATTACHMENTS = frozenset(
    "image_url input_image image input_audio file input_file document computer_screenshot data uri".split()
)
_ATTACHMENT_TOKENS = 1600
_ASCII = bytes(range(128))


def estimate_tokens(message: Message) -> int:
    """A message's tokens, erring on the high side, with no tokenizer.

    It counts one for three ASCII characters of the message's JSON, and one for two other bytes, which is 1.5 for a
    Chinese character. An attachment counts as one large image, whether it is inline or a link.
    """
    fields, attachments = _without_attachments(message)
    text = msgspec.json.encode(fields)
    wide = len(text.translate(None, _ASCII))
    return (len(text) - wide + 2) // 3 + (wide + 1) // 2 + attachments * _ATTACHMENT_TOKENS


def _without_attachments(holder: Message) -> tuple[Message, int]:
    """A copy, and how many it lacks. A tool's result is a part that can hold more parts."""
    fields, count = dict(holder), 0
    for name in ("content", "contents", "output", "items"):
        if isinstance(parts := fields.get(name), list | dict):
            fields[name] = kept = []
            for part in parts if isinstance(parts, list) else [parts]:
                if _is_attachment(part):
                    count += 1
                else:
                    rest, within = _without_attachments(part) if isinstance(part, dict) else (part, 0)
                    kept.append(rest)
                    count += within
    return fields, count


def _is_attachment(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("type"), str) and part["type"] in _ATTACHMENTS
