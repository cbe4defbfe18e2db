"""Masks a piece of text wherever it stands in an event's payload, however deeply it was quoted as JSON or base64."""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec

from convlog.domain.values import mend

MASK = "[redacted]"

# Masking these would break the session or its messages. They are names, which erasure removes.
_STRUCTURE = frozenset({"id", "user", "parent", "kind", "digests", "api", "parts", "usage", "approval", "trace"})
_PROTOCOL_VALUES = frozenset({"role", "type", "$type", "value"})
_PROTOCOL_KEYS = _PROTOCOL_VALUES | set(
    "content contents text name id arguments function output result tool_calls tool_call_id call_id "
    "input tool_use_id".split()
)
_PROTOCOL_WORDS = (
    "system developer user assistant tool function message text input_text output_text reasoning text_reasoning "
    "function_call function_call_output function_result tool_use tool_result"
).split()

_TOKEN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[\w.+-]++', re.DOTALL)
_LOGPROBS = "logprobs"  # these spell a reply out a token at a time, and again in bytes
_LOGPROBS_KEY = re.compile(rf'"{_LOGPROBS}"\s*+:\s*+(?=[\[{{])')
_PUNCTUATION = frozenset('"{}[],:')
_SHORT_ESCAPES = dict(zip('"/\b\f\n\r\t', '"/bfnrt', strict=True))

_DIGIT = "[A-Za-z0-9+/_-]"  # of base64, in either alphabet
_WRAPPED = rf"(?:{_DIGIT}{{64}}(?:{_DIGIT}{{12}})?\r?\n)++{_DIGIT}*+"  # in lines, as PEM and MIME have it
_BASE64 = re.compile(rf"(?<!{_DIGIT})(?:{_WRAPPED}|{_DIGIT}{{16,}}+|(?<=;base64,){_DIGIT}++)={{0,2}}")
_BEYOND_CHANCE = 8  # bytes. A shorter text turns up by accident in an image, or in its base64
_RARE_LETTERS = "".join(f"(?={_DIGIT}*?{letter})" for letter in "jqxzJQXZ")  # noise has them all, and words do not
_NOISE = rf"""(?<=;base64,){_DIGIT}{{64,}}+|(?<![^"])(?={_DIGIT}{{256,}}+=*+(?![^"\\])){_RARE_LETTERS}{_DIGIT}++"""


class Masker:
    def __init__(self, text: str) -> None:
        self.text, self._bytes = text, text.encode()

    @cached_property
    def _spelled(self) -> re.Pattern[str]:
        return re.compile(_spellings(self.text))

    @cached_property
    def _spared(self) -> re.Pattern[str]:
        """Earlier masks and, from a short text, base64 that fills a `data:` URL or a whole string."""
        return re.compile(f"({re.escape(MASK)}{f'|{_NOISE}' if len(self._bytes) < _BEYOND_CHANCE else ''})")

    def finds(self, string: str) -> bool:
        return bool(self._spelled.search(string)) if "\\" in string else self.text in string

    def payload(self, payload: bytes) -> bytes | None:
        """None if the text is not in it."""
        if b"\\" not in payload and b'"binary":true' not in payload and not self._may_hold(payload.decode()):
            return None
        fields: dict[str, Any] = msgspec.json.decode(payload)
        if fields.pop("binary", False):  # a recorded body that is not UTF-8; its stand-in is
            fields["texts"] = [base64.b64decode(text).decode(errors="replace") for text in fields["texts"]]
        masked = {name: self._field(name, value) for name, value in fields.items()}
        return None if masked == fields else msgspec.json.encode(masked)

    def _field(self, name: str, value: Any) -> Any:
        """A payload's own numbers are versions and sizes. Only those in a user's values are masked."""
        if name in _STRUCTURE or (isinstance(value, int | float) and name not in ("value", "data")):
            return value
        return [self._piece(text) for text in value] if name == "texts" else self.value(value)

    def _piece(self, text: str) -> str:
        """A piece of a recorded body is cut between JSON's tokens, and the body should stay JSON."""
        if text[:1] in _PUNCTUATION and self._may_hold(text):
            text = _TOKEN.sub(self._token, self._without_logprobs(text))
        return self.string(text)

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.string(value)
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, dict):
            masked: dict[str, Any] = {}
            for key, item in value.items():
                name = key if key in _PROTOCOL_KEYS else self.string(key)
                while name != key and (name in value or name in masked):  # two keys must not become one
                    name += "_"
                if key == _LOGPROBS and self._is_spelled_by(item):
                    masked[name] = type(item)()
                else:
                    masked[name] = item if key in _PROTOCOL_VALUES and item in _PROTOCOL_WORDS else self.value(item)
            return masked
        if isinstance(value, int | float) and not isinstance(value, bool) and self.text in repr(value):
            return self.string(repr(value))
        return value

    def string(self, string: str) -> str:
        """A string that is JSON, as tool arguments are, stays JSON."""
        if not self._may_hold(string):
            return string
        string = self._without_logprobs(string)
        if not _is_json(string):
            return self._plain(_BASE64.sub(self._base64, string))
        string = _TOKEN.sub(self._token, string)
        if _PUNCTUATION.isdisjoint(self.text):  # then it cannot reach from one token into the next
            return string
        masked = self._plain(string)
        return masked if _is_json(masked) else json.dumps(masked, ensure_ascii=False)

    def _plain(self, string: str) -> str:
        if not self.finds(string):
            return string
        pieces = self._spared.split(string)  # every second one is spared
        pieces[::2] = [
            self._spelled.sub(MASK, piece) if "\\" in piece else piece.replace(self.text, MASK) for piece in pieces[::2]
        ]
        return "".join(pieces)

    def _base64(self, match: re.Match[str]) -> str:
        """It is encoded again in the same way. What only looks like base64 decodes to noise, and so stays."""
        encoded = match[0]
        digits = "".join(encoded.rstrip("=").split())
        alphabet = b"-_" if "-" in digits or "_" in digits else b"+/"
        try:
            data = base64.b64decode(digits + "==", alphabet)
        except ValueError:
            return encoded
        if (masked := self._file(data)) == data:
            return encoded
        again = base64.b64encode(masked, alphabet).decode()
        if not encoded.endswith("=") and (len(digits) % 4 or alphabet == b"-_"):
            again = again.rstrip("=")
        if "\n" in encoded:
            again = "\n".join(re.findall(".{1,64}", again)) + encoded[len(encoded.rstrip()) :]
        return again

    def _file(self, data: bytes) -> bytes:
        """Anything but UTF-8 keeps its length, since a format such as PDF points to its parts by their offsets."""
        try:
            text = data.decode()
        except UnicodeDecodeError:
            return data.replace(self._bytes, b"*" * len(self._bytes)) if len(self._bytes) >= _BEYOND_CHANCE else data
        return self.string(text).encode()

    def _token(self, match: re.Match[str]) -> str:
        token = match[0]
        if not self._may_hold(token):
            return token
        inner = mend(json.loads(token)) if token[0] == '"' and _is_json(token) else token
        masked = self.string(inner)
        return token if masked == inner else json.dumps(masked, ensure_ascii=False)

    def _may_hold(self, string: str) -> bool:
        return _LOGPROBS in string or self.finds(string) or bool(_BASE64.search(string))

    def _is_spelled_by(self, logprobs: Any) -> bool:
        return any(map(self.finds, _joined_tokens(logprobs)))

    def _without_logprobs(self, text: str) -> str:
        """Empties those that spell the text, in JSON or a piece of it. Every other byte stays."""
        kept, copied, place = list[str](), 0, 0
        with suppress(ValueError, RecursionError):
            while key := _LOGPROBS_KEY.search(text, place):
                logprobs, place = json.JSONDecoder().raw_decode(text, key.end())
                if self._is_spelled_by(logprobs):
                    kept += [text[copied : key.end()], json.dumps(type(logprobs)())]
                    copied = place
        return "".join(kept) + text[copied:]


def may_be_respelled(text: str) -> bool:
    """Whether masking can change more of it than the letters that it hides."""
    return "\\" in text or _LOGPROBS in text or bool(_BASE64.search(text))


def _joined_tokens(logprobs: Any) -> Iterator[str]:
    """What each list in them spells: by its tokens, and by their bytes, since a token may end inside a character."""
    pending = [logprobs]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list):
            pending += value
            entries = [item if isinstance(item, dict) else {"token": item} for item in value]
            yield "".join(entry["token"] for entry in entries if isinstance(entry.get("token"), str))
            with suppress(TypeError, ValueError):
                yield bytes(byte for entry in entries for byte in entry.get("bytes") or ()).decode(errors="replace")


def _is_json(string: str) -> bool:
    try:
        return isinstance(json.loads(string), dict | list | str)
    except (ValueError, RecursionError):
        return False


def _spellings(text: str) -> str:
    """A pattern for the text, each of whose characters may be JSON-escaped any number of times."""
    parts: list[str] = []
    escape = r"(?<!\\)\\++"  # a run of backslashes is only entered at its start, which keeps this linear
    for character in re.sub(r"\\+", r"\\", text):
        if character == "\\":
            parts.append(r"(?:\\++(?:u005[cC])?)++" if parts else rf"(?:{escape}(?:u005[cC])?)++")
            escape = ""
            continue
        units = character.encode("utf-16-be").hex(" ", 2).split()
        forms = [re.escape(character), escape + r"\\++".join(f"u(?i:{unit})" for unit in units)]
        forms += [escape + _SHORT_ESCAPES[character]] if character in _SHORT_ESCAPES else []
        parts.append(f"(?>{'|'.join(forms)})")
        escape = r"\\++"
    return "".join(parts)
