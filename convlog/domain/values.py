"""What may be stored: JSON values, names and times, within stated limits."""

import math
import reprlib
from collections.abc import Collection, Mapping
from datetime import UTC, datetime, timedelta
from enum import Enum
from typing import Any

import msgspec

from convlog.errors import InvalidInputError

MASK = "[redacted]"  # what stands where text was redacted

MAX_VALUE_BYTES = 32 * 2**20
MAX_WRITE_BYTES = 256 * 2**20
MAX_WRITE_MESSAGES = 100_000
MAX_WRITE_FACTS = 10_000
MAX_VALUES = 2_000_000  # in one JSON text from outside; parsed, each can take 20 times its bytes
MAX_DEPTH = 128
MAX_NAME_LENGTH = 256
MAX_TITLE_LENGTH = 4096
MAX_NUMBER = 2**63 - 1  # for versions, sizes and limits
MAX_INTEGER = 10**4000  # Python refuses to parse integers of more than 4,300 digits

TOO_MANY_VALUES = f"goes over the limit of {MAX_VALUES:,} JSON values"

_SLICE_BYTES = 2**16
_TOO_LARGE = f"goes over the limit of {MAX_VALUE_BYTES >> 20} MiB"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_EARLIEST, _LATEST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
_brief = reprlib.Repr()
_brief.maxlevel, _brief.maxstring, _brief.maxother = 2, 80, 80


class _Unfit(Exception):
    """Collects the path to a bad value while the stack unwinds, so that good values pay nothing for it."""

    def __init__(self, cause: str) -> None:
        self.cause = cause
        self.path: list[str | int] = []


def to_json(value: object, what: str) -> bytes:
    """Encode a value so that it decodes to an equal one, or refuse it with its path.

    msgspec alone would turn NaN into null, and bytes, dates and integer keys into strings.
    """
    try:
        encoded = msgspec.json.encode(_Copier().plain(value, 1))
    except _Unfit as unfit:
        path = "".join(f"[{shown(step):.40}]" for step in unfit.path[:-13:-1])
        raise InvalidInputError(f"{what}{path} {unfit.cause}; nothing was written") from None
    if len(encoded) > MAX_VALUE_BYTES:
        raise InvalidInputError(f"{what} {_TOO_LARGE}; nothing was written")
    return encoded


def checked(value: object, what: str) -> Any:
    """A private copy of a value, as it will be read back."""
    return msgspec.json.decode(to_json(value, what))


def has_too_many_values(text: bytes | bytearray) -> bool:
    """Whether a JSON text in UTF-8 holds more than `MAX_VALUES` values, found without building any.

    It counts the commas and opening brackets outside strings, a slice at a time, so that other threads keep running.
    """
    if len(text) <= MAX_VALUES:
        return False
    count, in_string, escape = 0, False, b""
    for start in range(0, len(text), _SLICE_BYTES):
        piece = (escape + text[start : start + _SLICE_BYTES]).replace(b"\\\\", b"")
        escape = b"\\" if piece.endswith(b"\\") else b""  # it escapes the first byte of the next slice
        parts = piece.replace(b'\\"', b"").split(b'"')
        outside = b"".join(parts[in_string::2])
        count += len(outside) - len(outside.translate(None, b",[{"))
        if count >= MAX_VALUES:
            return True
        in_string ^= len(parts) % 2 == 0
    return False


class _Copier:
    """Copies a value into JSON's own types. It counts a lower bound of the size, to refuse a huge one early."""

    def __init__(self) -> None:
        self._size = 0
        # A large container that occurs twice is copied once, or a few shared ones could stand for billions of items.
        self._large: dict[tuple[int, int], tuple[Any, int, object]] = {}

    def plain(self, value: Any, depth: int) -> Any:
        if isinstance(value, str):
            self._count(len(value))
            return value if type(value) is str and value.isascii() else mend(value)
        if value is None or value is True or value is False:
            return value
        if isinstance(value, (dict, list, tuple)):
            return self._container(value, depth)
        if isinstance(value, int):
            if abs(value) >= MAX_INTEGER:
                raise _Unfit("has more than 4,000 digits")
            self._count(value.bit_length() // 4)
            return int(value)
        if isinstance(value, float):
            if not math.isfinite(value):
                raise _Unfit(f"is {value}, which JSON cannot hold")
            return float(value)
        if isinstance(value, Mapping):
            return self._container(value, depth)
        if isinstance(value, Enum):
            return self.plain(value.value, depth)
        if hasattr(value, "model_dump") and not isinstance(value, type):  # pydantic
            return self.plain(_dumped(value), depth)
        raise _Unfit(f"is of type {type(value).__name__}, which JSON cannot hold")

    def _container(self, value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise _Unfit(f"is nested more than {MAX_DEPTH} levels deep")
        if self._large and (known := self._large.get((id(value), depth))):
            self._count(known[1])
            return known[0]
        before = self._size
        copy = self._list(value, depth + 1) if isinstance(value, (list, tuple)) else self._dict(value, depth + 1)
        if self._size - before > 1024:
            self._large[id(value), depth] = (copy, self._size - before, value)  # held, so that its id stays its own
        return copy

    def _list(self, value: Collection[Any], depth: int) -> list[Any]:
        self._count(2 * len(value))
        items: list[Any] = []
        try:
            for item in value:
                items.append(self.plain(item, depth))
        except _Unfit as unfit:
            unfit.path.append(len(items))
            raise
        return items

    def _dict(self, value: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for key, item in value.items():
            if type(key) is type(item) is str and key.isascii() and item.isascii() and key not in fields:  # most fields
                fields[key] = item
                self._count(len(key) + len(item) + 5)
                continue
            try:
                if not isinstance(key, str):
                    raise _Unfit(f"has a key of type {type(key).__name__}, and JSON keys are strings")
                self._size += len('"":0,')
                if (name := self.plain(key, depth)) in fields:
                    raise _Unfit("repeats a key once lone surrogates are replaced")
                fields[name] = self.plain(item, depth)
            except _Unfit as unfit:
                unfit.path.append(key)
                raise
        return fields

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > MAX_VALUE_BYTES:
            raise _Unfit(_TOO_LARGE)


def _dumped(model: Any) -> Any:
    """A provider's own object becomes what its SDK would send. Any other keeps its defaults, which are meant."""
    modules = [cls.__module__ for cls in type(model).__mro__]
    if any(module.startswith(("openai.", "anthropic.")) for module in modules):
        local = getattr(model, "__api_exclude__", None)  # what the SDK added, such as `parsed_arguments`
        return model.model_dump(by_alias=True, exclude_unset=True, exclude=local, warnings=False)
    if any(module.startswith("google.genai.") for module in modules):
        return model.model_dump(by_alias=True, exclude_none=True, mode="json", warnings=False)  # bytes become base64
    return model.model_dump(by_alias=True, exclude_unset=False, warnings=False)


def mend(text: str) -> str:
    """Replace each lone surrogate with U+FFFD: UTF-8 cannot hold one, and no provider accepts one."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def shown(value: object) -> str:
    """A bad value, short enough for an error's message."""
    try:
        return f"{_brief.repr(value[:80] if isinstance(value, bytes) else value):.80}"
    except ValueError:  # Python refuses to print an integer of thousands of digits
        return f"<{type(value).__name__}>"


def name(value: object, what: str) -> str:
    """Check an id. Ids are matched exactly, so a lone surrogate is refused rather than replaced."""
    if not isinstance(value, str) or not value:
        raise InvalidInputError(f"{what} must be a non-empty string, not {shown(value)}")
    if len(value) > MAX_NAME_LENGTH:
        raise InvalidInputError(f"{what} has {len(value):,} characters; the limit is {MAX_NAME_LENGTH}")
    if type(value) is str and value.isascii():
        return value
    if (plain := mend(value)) != value:
        raise InvalidInputError(f"{what} holds a lone surrogate: {value!r}")
    return plain


def optional_name(value: object, what: str) -> str | None:
    return None if value is None else name(value, what)


def whole(value: object, what: str, least: int = 0) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise InvalidInputError(f"{what} must be a whole number of at least {least}, not {shown(value)}")
    if value > MAX_NUMBER:
        raise InvalidInputError(f"{what} must be at most {MAX_NUMBER}")
    return value


def optional_whole(value: object, what: str) -> int | None:
    return None if value is None else whole(value, what)


def to_micros(moment: object, what: str) -> int:
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise InvalidInputError(f"{what} must be a datetime with a time zone, not {shown(moment)}")
    if not _EARLIEST <= moment <= _LATEST:
        raise InvalidInputError(f"{what} must lie within the years 1 to 9999 in UTC, not at {moment}")
    return (moment - _EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    return _EPOCH + _MICROSECOND * micros


def period(since: object, until: object) -> tuple[int, int]:
    """The microseconds of two optional instants. One that is None sets no limit."""
    first = -(2**63) if since is None else to_micros(since, "since")
    return first, 2**63 - 1 if until is None else to_micros(until, "until")


def flag(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidInputError(f"{what} must be True or False, not {shown(value)}")
    return value


def is_names(value: object) -> bool:
    if type(value) is tuple and not value:  # every default, and far quicker to tell than a `Collection`
        return True
    return isinstance(value, Collection) and not isinstance(value, str) and all(isinstance(v, str) for v in value)
