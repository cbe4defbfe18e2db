"""Masks whatever a log's detectors find. It is redaction's walk over a payload, with detectors in place of one text."""

import re
from binascii import Error as NotBase64
from binascii import a2b_base64
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import count

import msgspec
from msgspec.structs import replace

from convlog.domain import fragments, window
from convlog.domain.events import Administered, Claimed, Event, FactWithdrawn, MessageAppended, ProfileUpdated, Recorded
from convlog.domain.fragments import Stretch
from convlog.domain.values import MASK
from convlog.privacy import detectors, documents, splits
from convlog.privacy.finding import Finder, Found
from convlog.privacy.masking import NOISE, BaseMasker
from convlog.repository import admin
from convlog.sealing import kinds

_IDS = ("actor", "approver", "author", "idempotency_key")  # besides those that redaction spares too
_SPARED = re.compile(f"({re.escape(MASK)}|{NOISE})")
_READABLE = re.compile(rb"[\t\n\r -~]{12,}+")  # a shorter run turns up by chance in any image
_TEXT_KEY = re.compile(rb'(?:text|content|thinking)\\?": ?\\?"')
_LIST_OR_STREAM = re.compile(rb'(?:contents?|parts|text)\\?": ?\[\\?"|\}(?:\\r)?\\n|"binary":true')
_ENCODED = (";base64,", "\\/", '"binary":true')
_LOGPROBS = re.compile(r'logprobs(?:Result)?\\*"\s*:\s*(?:\{|\[[^\]])')
_HARMLESS = re.compile(r"[a-z_ ]*+|[A-Za-z_ ]{0,15}+|[0-9A-Za-z.]{0,6}+")  # to the supplied detectors
_STANDARD_BASE64 = bytes.maketrans(b"-_", b"+/")


class DetectingMasker(BaseMasker):
    """`note` is told each detector that finds something, and the text that it finds."""

    def __init__(self, finder: Finder, note: Callable[[str, str], object] | None = None) -> None:
        self.finder, self._note = finder, note

    def mask(self, event: Event) -> bool:
        """Mask an event that is not yet sealed, in place. Returns whether that changed it."""
        if (payload := self.masked(event, msgspec.json.encode(event))) is None:
            return False
        masked = kinds.decode(event.kind, event.schema, payload)
        if isinstance(masked, MessageAppended) and bytes(masked.raw).startswith(b"{"):
            masked = window.as_copy(masked)
        elif isinstance(masked, Recorded) and isinstance(event, Recorded) and masked.texts != event.texts:
            masked = replace(masked, remasked=True)
        for field in event.__struct_fields__:
            setattr(event, field, getattr(masked, field))
        return True

    def masked(self, event: Event, payload: bytes) -> bytes | None:
        """An event's payload with all that the detectors find masked, or None if they find nothing."""
        after = self._without_splits(payload) if event.kind in splits.KINDS and _may_split(payload) else payload
        if self.finder.own or self._is_suspect(after):
            after = self.payload(after, _ids_of(event)) or after
            if type(event) is ProfileUpdated and isinstance(event.value, str | int):
                after = self._under_its_name(after)
        return None if after == payload else after

    def finds(self, string: str) -> bool:
        return bool(self._find(string))

    def _may_hold(self, string: str) -> bool:
        return bool(self.finder.own) or not _HARMLESS.fullmatch(string)

    def _plain(self, string: str, label: str = "") -> str:
        if not (found := self._find(string, label)):
            return string
        kept, copied = list[str](), 0
        for start, end, _ in found:
            kept += [string[copied:start], MASK]
            copied = end
        return "".join(kept) + string[copied:]

    def _overwritten(self, data: bytes) -> bytes:
        def overwrite(readable: re.Match[bytes]) -> bytes:
            text = bytearray(readable[0])
            for start, end, _ in self._find(text.decode()):
                text[start:end] = b"*" * (end - start)
            return bytes(text)

        return _READABLE.sub(overwrite, data)

    def _find(self, string: str, label: str = "") -> list[Found]:
        """Detectors see neither masks nor the base64 of a file, whose letters could spell anything."""
        found, offset = list[Found](), 0
        for index, piece in enumerate(_SPARED.split(string) if len(string) > 64 or MASK in string else [string]):
            if index % 2 == 0 and (here := self.finder.find(piece, "" if index else label)):
                found += [Found(start + offset, end + offset, name) for start, end, name in here]
                self.finder.note_masked(piece, here)
            offset += len(piece)
        if self._note:
            for start, end, name in found:
                self._note(name, string[start:end])
        return found

    def _is_suspect(self, payload: bytes) -> bool:
        """Reads the payload's JSON as one text. For most events that finds nothing, and spares the walk."""
        text = payload.decode()
        if "\\" in text:  # the common escapes go at once, so that most text needs only one reading
            text = text.replace("\\\\", "\\").replace('\\"', '"').replace("\\n", "\n")
        if self.finder.scan(text) or any(map(text.__contains__, _ENCODED)):
            return True
        if "logprobs" in text and _LOGPROBS.search(text):
            return True
        words = payload.replace(b"\\n", b"  ")
        return any(
            end - start >= 64 or _may_encode_text(words[start:end]) for start, end in detectors.long_words(words)
        )

    def _under_its_name(self, payload: bytes) -> bytes:
        """A fact's name labels its value, as a key does."""
        fields = msgspec.json.decode(payload)
        masked = self.string(value := str(fields["value"]), fields["name"])
        return payload if masked == value else msgspec.json.encode(fields | {"value": masked})

    def _without_splits(self, payload: bytes) -> bytes:
        """Masks what runs from one text of a message into the next, or from one event of a stream into the next."""
        stretches: dict[int, dict[int, list[Stretch]]] = {}  # by document and string
        for lane in splits.lanes(payload):
            texts = [fragment.text for _, fragment in lane]
            for shares in fragments.shares(texts, (found[:2] for found in self._find("".join(texts)))):
                parts = [texts[index][start:end] for index, start, end in shares]
                # An address that is whole in one text would otherwise take in the first word of the next.
                if len(shares) > 1 and not any("@" in part and self.finds(part) for part in parts):
                    for index, start, end in shares:
                        document, fragment = lane[index]
                        stretches.setdefault(document, {}).setdefault(fragment.number, []).append((start, end))
        if not stretches:
            return payload
        numbers = count()
        return documents.changed(payload, lambda _, __, text: fragments.masked(text, stretches.get(next(numbers), {})))


def _ids_of(event: Event) -> Collection[str]:
    """The fields of an event that other events, or the store's own rules, find it by."""
    if isinstance(event, Administered):
        return (*_IDS, "meta", *(["data"] if event.action in (admin.CREATE_TOKEN, admin.REVOKE_TOKEN) else []))
    if isinstance(event, FactWithdrawn):  # it repeats a stored name, and the value that it hands on is not stored
        return (*_IDS, "name", "value", "source")
    # A fact is forgotten only under a name that is already stored, and that name must match.
    named = isinstance(event, Claimed) or (isinstance(event, ProfileUpdated) and event.forgotten)
    return (*_IDS, "name") if named else _IDS


def _may_split(payload: bytes) -> bool:
    return (b"[" in payload or b"\\n" in payload) and (
        len(_TEXT_KEY.findall(payload)) > 1 or bool(_LIST_OR_STREAM.search(payload))
    )


def _may_encode_text(word: bytes) -> bool:
    if word.islower() or word.isdigit():  # an id, since the base64 of a text has capitals
        return False
    with suppress(NotBase64):
        data = a2b_base64(word.translate(_STANDARD_BASE64) + b"==")
        return bool(_READABLE.search(data)) or "\ufffd" not in data.decode(errors="replace")
    return False
