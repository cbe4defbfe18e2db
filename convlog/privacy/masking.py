"""Masks text, however it was escaped or encoded in base64. `said` decides where in a payload to look."""

import base64
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec

from convlog.domain.values import MASK, mend
from convlog.privacy import documents, said, spellings
from convlog.privacy.said import Place

_TOKEN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[\w.+-]++', re.DOTALL)
_LITERALS = ("true", "false", "null")
_COLON = re.compile(r"\s*+:")
_KEY_OR_BRACE = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*+")(\s*+:)?|[{}]', re.DOTALL)
_JSON_START = re.compile(r'\s*+[\[{"]')
_FIELD_NAME, _WORD = re.compile("[a-z][A-Za-z0-9_]{0,63}"), re.compile("[A-Z]?[a-z]+")
_LOGPROBS = "logprobs"  # these spell a reply out a token at a time, and again in bytes
_LOGPROBS_KEY = re.compile(rf'"{_LOGPROBS}(?:Result)?"\s*+:\s*+(?=[\[{{])')
_PUNCTUATION = frozenset('"{}[],:')

_DIGIT = "[A-Za-z0-9+/_-]"  # of base64, in either alphabet
_WRAPPED = rf"(?:{_DIGIT}{{64}}(?:{_DIGIT}{{12}})?\r?\n)++{_DIGIT}*+"  # in lines, as PEM and MIME have it
_BASE64 = re.compile(rf"(?<!{_DIGIT})(?:{_WRAPPED}|{_DIGIT}{{16,}}+|(?<=;base64,){_DIGIT}++)={{0,2}}")
_BEYOND_CHANCE = 8  # bytes. A shorter text turns up by accident in an image, or in its base64
_READABLE = re.compile(rf"[^\x00-\x08\x0b\x0c\x0e-\x1f\udc80-\udcff]{{{_BEYOND_CHANCE},}}+")
_RARE_LETTERS = "".join(f"(?={_DIGIT}*?{letter})" for letter in "jqxzJQXZ")  # noise has them all, and words do not
NOISE = rf"""(?<=;base64,){_DIGIT}{{64,}}+|(?<![^"])(?={_DIGIT}{{256,}}+=*+(?![^"\\])){_RARE_LETTERS}{_DIGIT}++"""
_MEDIA_TYPE = r"(?<![\w.+/:;=-])data:(?:application|audio|font|image|text|video)/[\w.+-]++(?:;charset=[\w-]++)?(?=[;,])"
_URL_HEAD = re.compile(r"[\w.+/:;=-]*+,?")  # a text that can lie wholly before the data of a `data:` URL


class BaseMasker(ABC):
    """Leads through JSON, its escapes and base64 to each plain string. A subclass says what to mask in one."""

    _is_short = False  # what it masks can turn up in base64 by chance
    _may_span_tokens = False  # what it masks can reach from one token of JSON into the next

    @abstractmethod
    def finds(self, string: str) -> bool:
        """Whether the string holds something to mask, as it is or escaped."""

    @abstractmethod
    def _may_hold(self, string: str) -> bool:
        """False only if the string has nothing to mask, in any encoding."""

    @abstractmethod
    def _plain(self, string: str, label: str = "") -> str:
        """Masks a string that is not JSON. `label` is the key that it stands under."""

    @abstractmethod
    def _overwritten(self, data: bytes) -> bytes:
        """Masks a binary file with asterisks, which keep its length."""

    def _binary(self, body: bytes) -> bytes:
        return self._overwritten(body)

    def _is_inside_word_of(self, key: str) -> bool:
        return False

    def payload(self, payload: bytes, spared: Collection[str] = ()) -> bytes | None:
        """An event's payload with the text masked in all that was said, or None if the text is not there.

        Only the keys, strings and numbers that held the text are written anew. `spared` names fields to leave.
        """
        if b'"binary":true' in payload and (fields := msgspec.json.decode(payload)).get("binary"):
            return self._binary_payload(fields, spared)
        before = payload.decode()
        if "\\" not in before and not self._may_hold(before):
            return None
        text = self._without_logprobs(before)
        after = self._json(text, said.in_payload(text, spared))
        return None if after == before else after.encode()

    def _binary_payload(self, fields: dict[str, Any], spared: Collection[str]) -> bytes | None:
        """Masks a recorded body that is not UTF-8, and so is stored in base64, and the event's other fields."""
        bodies = (documents.in_frames(base64.b64decode(text), self._file, self._binary) for text in fields["texts"])
        texts = [base64.b64encode(body).decode() for body in bodies]
        others = msgspec.json.encode(fields | {"texts": [], "binary": False})
        masked = msgspec.json.decode(self.payload(others, spared) or others) | {"texts": texts, "binary": True}
        return None if masked == fields else msgspec.json.encode(masked)

    def string(self, string: str, label: str = "") -> str:
        """The string with the text masked. A string that is JSON, as tool arguments are, stays JSON."""
        if not self._may_hold(string):
            return string
        string = self._without_logprobs(string)
        if not _is_json(string):
            return self._plain(_BASE64.sub(self._base64, string), label)
        string = self._json(string, [Place(0, len(string))])
        if not self._may_span_tokens:
            return string
        masked = self._plain(string)
        return masked if _is_json(masked) else _quoted(masked)

    def _json(self, text: str, places: Iterable[Place]) -> str:
        """Masks each token in these places of JSON, or of a piece of it. Every other byte stays."""
        kept, copied, keys_changed = list[str](), 0, False
        for place in places:
            if text.find("\\", place.start, place.end) < 0 and not self._may_hold(text[place.start : place.end]):
                continue
            known, label = dict[tuple[str, str], str](), ""  # keys and common values recur
            for match in _TOKEN.finditer(text, place.start, place.end):
                if (masked := known.get((label, token := match[0]))) is None:
                    masked = known[label, token] = self._token(token, place, label)
                label = token[1:-1] if text.startswith(":", match.end()) else ""
                if masked != token:
                    kept += [text[copied : match.start()], masked]
                    copied = match.end()
                    keys_changed = keys_changed or bool(_COLON.match(text, copied))
        text = "".join(kept) + text[copied:]
        return _with_distinct_keys(text) if keys_changed else text

    def _token(self, token: str, place: Place, label: str) -> str:
        if token in _LITERALS:
            return token
        inner = token if token[0] != '"' else mend(json.loads(token)) if "\\" in token else token[1:-1]
        if not self._may_hold(inner):
            return token
        if place.field and self._is_inside_word_of(inner):
            return token
        if place.within and (places := place.within(emptied := self._without_logprobs(inner))) is not None:
            masked = self._json(emptied, places)
        elif place.file and self._is_short and (encoded := _BASE64.fullmatch(inner)):
            masked = self._base64(encoded)
        else:
            masked = self.string(inner, label)
        return token if masked == inner else _quoted(masked)

    def _base64(self, match: re.Match[str]) -> str:
        """Masks the decoded bytes, and encodes them again in the same style. A run without the text stays as it is."""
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
        """Masks a file. A binary file keeps its length, since a format such as PDF finds its parts by offset."""
        try:
            text = data.decode()
        except UnicodeDecodeError:
            return self._overwritten(data)
        return self.string(text).encode()

    def _is_spelled_by(self, logprobs: Any) -> bool:
        return any(map(self.finds, _joined_tokens(logprobs)))

    def _without_logprobs(self, text: str) -> str:
        """Empties the logprobs that spell the text, in JSON or a piece of it. Every other byte stays."""
        if _LOGPROBS not in text:
            return text
        kept, copied, place = list[str](), 0, 0
        with suppress(ValueError, RecursionError):
            while key := _LOGPROBS_KEY.search(text, place):
                logprobs, place = json.JSONDecoder().raw_decode(text, key.end())
                if self._is_spelled_by(logprobs):
                    kept += [text[copied : key.end()], json.dumps(type(logprobs)())]
                    copied = place
        return "".join(kept) + text[copied:]


class Masker(BaseMasker):
    """Replaces one text with `MASK`."""

    def __init__(self, text: str) -> None:
        self.text, self._bytes, self._signs = text, text.encode(), spellings.signs(text)
        self._is_short, self._may_span_tokens = len(self._bytes) < _BEYOND_CHANCE, not _PUNCTUATION.isdisjoint(text)

    @cached_property
    def _spelled(self) -> re.Pattern[str]:
        return re.compile(spellings.pattern(self.text))

    @cached_property
    def _spared(self) -> re.Pattern[str]:
        """Matches what masking must skip: earlier masks, the head of a `data:` URL and, for a short text, base64."""
        spared = [re.escape(MASK)]
        spared += [_MEDIA_TYPE, ";base64,"] if _URL_HEAD.fullmatch(self.text) else []
        spared += [NOISE] if self._is_short else []
        return re.compile(f"({'|'.join(spared)})")

    def finds(self, string: str) -> bool:
        """Whether the string holds the text, as it is or escaped."""
        return bool(self._spelled.search(string)) if self._may_be_escaped(string) else self.text in string

    def _may_be_escaped(self, string: str) -> bool:
        return any(sign in string for sign in self._signs)

    def _may_hold(self, string: str) -> bool:
        return _LOGPROBS in string or self.finds(string) or bool(_BASE64.search(string))

    def _binary(self, body: bytes) -> bytes:
        """Masks the readable stretches of a binary body. Asterisks keep the length of any file in it."""

        def mask(readable: re.Match[str]) -> str:
            pieces = self._spared.split(readable[0])
            pieces[::2] = [piece.replace(self.text, "*" * len(self._bytes)) for piece in pieces[::2]]
            return self.string("".join(pieces))

        text = self._overwritten(body).decode(errors="surrogateescape")
        return _READABLE.sub(mask, text).encode(errors="surrogateescape")

    def _overwritten(self, data: bytes) -> bytes:
        return data.replace(self._bytes, b"*" * len(self._bytes)) if len(self._bytes) >= _BEYOND_CHANCE else data

    def _is_inside_word_of(self, key: str) -> bool:
        """Whether the text is just some letters of a word in a field's name, as "ted" is in `created_by`."""
        words = _WORD.findall(key) if _FIELD_NAME.fullmatch(key) else []
        return self.text not in words and any(self.text in word for word in words) and self.text.islower()

    def _plain(self, string: str, label: str = "") -> str:
        if not self.finds(string):
            return string
        pieces = self._spared.split(string)  # every second one is spared
        pieces[::2] = [
            self._spelled.sub(MASK, piece) if self._may_be_escaped(piece) else piece.replace(self.text, MASK)
            for piece in pieces[::2]
        ]
        return "".join(pieces)


def may_be_respelled(text: str) -> bool:
    """Whether masking can change more of a text than the letters that it hides."""
    return "\\" in text or _LOGPROBS in text or bool(_BASE64.search(text))


def _joined_tokens(logprobs: Any) -> Iterator[str]:
    """What each list of logprobs spells: by its tokens, and by their bytes, since a token may split a character."""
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


def _with_distinct_keys(text: str) -> str:
    """Numbers the keys of one object that masking has made equal, since a reader would keep only one of them."""
    objects: list[dict[str, int]] = [{}]  # for each open object, how often each masked key has come

    def distinct(match: re.Match[str]) -> str:
        if match[0] == "{":
            objects.append({})
        elif match[0] == "}":
            objects[-1:] = [] if len(objects) > 1 else [{}]  # a piece of a body can close what it did not open
        elif match[2] and MASK in match[1]:
            seen, key = objects[-1], match[1]
            while key in seen:
                seen[match[1]] += 1
                key = f'{match[1][:-1]}_{seen[match[1]]}"'
            seen[key] = 1
            return key + match[2]
        return match[0]

    return _KEY_OR_BRACE.sub(distinct, text)


def _quoted(string: str) -> str:
    return msgspec.json.encode(string).decode()


def _is_json(string: str) -> bool:
    try:
        return bool(_JSON_START.match(string)) and isinstance(json.loads(string), dict | list | str)
    except (ValueError, RecursionError):
        return False
