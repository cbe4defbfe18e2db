"""A token estimate that needs no tokenizer's tables."""

import binascii
import re
from typing import Any

import msgspec

from convlog.domain import dialects
from convlog.domain.dialects import Attachment, Message

# The keys under which a message or a part holds more parts. A call's arguments are never among them.
HOLDERS = frozenset(
    "content contents parts output outputs items images audio source screenshot toolResult functionResponse "
    "function_response".split()
)
_IMAGE_TOKENS = 1600  # a large image. No attachment counts less, and one of unknown size counts this much
_PAGE_TOKENS = 3000  # providers read a page of a PDF both as text and as an image
_PDF_PAGE = re.compile(rb"/Type\s*/Page\b")
_COMPRESSED_AUDIO = re.compile(rb"ID3|\xff[\xe2-\xfb]|OggS|fLaC|\x1aE\xdf\xa3|....ftyp", re.DOTALL)
# Bytes for each token, from about 32 tokens for a second of audio and 300 for one of video, at low bit rates.
_RAW_AUDIO_BYTES, _COMPRESSED_AUDIO_BYTES, _VIDEO_BYTES, _DOCUMENT_BYTES = 500, 125, 200, 16
_ASCII = bytes(range(128))


def estimate_tokens(message: Message) -> int:
    """A message's tokens, erring on the high side, with no tokenizer.

    It counts one for three ASCII characters of the message's JSON, and one for two other bytes, which is 1.5 for a
    Chinese character. An attached text counts the same way. An image or a linked file counts 1,600, a page of a PDF
    3,000, and any other file by its size.
    """
    if len(message) == 2 and "role" in message and isinstance(message.get("content"), str):
        return _text_tokens(msgspec.json.encode(message))
    attachments: list[Attachment] = []
    rest = _without_attachments(message, attachments)
    return _text_tokens(msgspec.json.encode(rest)) + sum(map(_attachment_tokens, attachments))


def _without_attachments(value: Any, found: list[Attachment]) -> Any:
    """A copy of a message or a part, whose attachments are moved to `found`."""
    if isinstance(value, list):
        return [_without_attachments(item, found) for item in value]
    if not isinstance(value, dict):
        return value
    if "role" not in value and (attachment := dialects.attachment(value)):
        found.append(attachment)
        return None
    return {key: _without_attachments(item, found) if key in HOLDERS else item for key, item in value.items()}


def _text_tokens(text: bytes) -> int:
    wide = len(text.translate(None, _ASCII))
    return (len(text) - wide + 2) // 3 + (wide + 1) // 2


def _attachment_tokens(attachment: Attachment) -> int:
    media_type, data = attachment
    if data.startswith("data:"):
        media_type, _, data = data.removeprefix("data:").partition(",")
    elif "://" in data[:16]:
        data = ""
    return _IMAGE_TOKENS if media_type.startswith("image") else max(_file_tokens(media_type, data), _IMAGE_TOKENS)


def _file_tokens(media_type: str, data: str) -> int:
    try:
        file = binascii.a2b_base64(data.replace("-", "+").replace("_", "/") + "==")  # Gemini's SDK writes those two
    except ValueError:
        return _text_tokens(data.encode(errors="replace"))
    if media_type.startswith("audio"):
        return len(file) // (_COMPRESSED_AUDIO_BYTES if _COMPRESSED_AUDIO.match(file) else _RAW_AUDIO_BYTES)
    if media_type.startswith("video"):
        return len(file) // _VIDEO_BYTES
    if file.startswith(b"%PDF"):  # a compressed PDF hides its pages
        return len(_PDF_PAGE.findall(file)) * _PAGE_TOKENS or len(file) // _DOCUMENT_BYTES
    is_text = media_type.startswith("text") or b"\0" not in file[:4096]
    return _text_tokens(file) if is_text else len(file) // _DOCUMENT_BYTES
