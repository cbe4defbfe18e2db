"""Shows a detector a text as a person would read it, and leads from what it finds there back to the stored text."""

import html
import re
import unicodedata
from bisect import bisect_left, bisect_right
from contextlib import suppress

from convlog.domain.fragments import Stretch

_UNUSUAL = re.compile(r"[\xa0\u2000-\u200a\u2010-\u2015\u202f\u2212\u3000\uff01-\uff5e]++|[^\D0-9]++")
_INVISIBLE = "\xad\u200b\u200c\u200d\u200e\u200f\u202a\u202c\u202d\u2060\ufeff"
_ESCAPE = re.compile(
    r'\\++(?:u[0-9a-fA-F]{4}|["/nrt])?'
    r"|%(?:25)*+[0-7][0-9a-fA-F]|%[c-dC-D]\w%\w\w|%[eE]\w%\w\w%\w\w"
    r"|&(?:amp;)*+(?:#[0-9]{1,6}|#[xX][0-9a-fA-F]{1,5}|[a-zA-Z]{2,8});"
    rf"|[{_INVISIBLE}]++|\+(?<=[0-9A-Za-z]\+)(?=[0-9]{{2}})"  # a form writes a space as a plus
)
_SHORT = {"n": "\n", "r": "\r", "t": "\t", "": "\\"}


class _Plain(dict[int, str]):
    def __missing__(self, code: int) -> str:
        character = chr(code)
        if character.isdecimal():
            plain = str(unicodedata.decimal(character))
        else:
            plain = " " if character.isspace() else chr(code - 0xFEE0) if code > 0xFF00 else "-"
        self[code] = plain
        return plain


_PLAIN = _Plain()


def folded(text: str) -> str:
    """The text with ASCII for its full-width characters, digits, dashes and spaces. Every offset stays."""
    return text if text.isascii() else _UNUSUAL.sub(lambda run: run[0].translate(_PLAIN), text)


def may_be_escaped(text: str) -> bool:
    if "\\" in text or "%" in text or "&" in text or "+" in text:
        return True
    return not text.isascii() and any(map(text.__contains__, _INVISIBLE))


def unescaped(text: str) -> str:
    """The text without the escapes of JSON, URLs and HTML, however deep, and without invisible characters."""
    return _ESCAPE.sub(lambda escape: _meaning(escape[0]), text)


def escaped_stretches(text: str, stretches: list[Stretch]) -> list[Stretch]:
    """Where stretches of `unescaped(text)` are in the text itself."""
    ends, shifts = [0], [0]  # each escape's end in the unescaped text, and how far the two differ from there on
    for escape in _ESCAPE.finditer(text):
        shifts.append(shifts[-1] + len(escape[0]) - len(_meaning(escape[0])))
        ends.append(escape.end() - shifts[-1])

    def shifted(place: int) -> int:
        return place + shifts[bisect_right(ends, place) - 1]

    def shifted_end(place: int) -> int:
        """An invisible character that follows the stretch stays outside it."""
        at = bisect_left(ends, place)
        return place + shifts[at if at < len(ends) and ends[at] == place else at - 1]

    return [(shifted(start), shifted_end(end)) for start, end in stretches]


def _meaning(escape: str) -> str:
    if escape[0] == "\\":
        code = escape.lstrip("\\")
        meant = chr(int(code[1:], 16)) if len(code) > 1 else _SHORT.get(code, code)
        return "" if meant in _INVISIBLE else "\ufffd" if "\ud800" <= meant <= "\udfff" else meant
    if escape[0] == "%":
        with suppress(ValueError):
            return bytes.fromhex(escape[-2:] if escape.count("%") == 1 else escape.replace("%", "")).decode()
        return escape
    if escape[0] == "&":
        return html.unescape(escape.replace("amp;", "") if escape != "&amp;" else escape)
    return " " if escape == "+" else ""
