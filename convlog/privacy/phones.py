"""Finds phone numbers. They have no check digit, so a number counts by its numbering plan, its layout or its label."""

import re
from collections.abc import Iterator

from convlog.domain.fragments import Stretch

_RUN = re.compile(r"[0-9](?<![0-9]{2})(?:[ ().-]{0,3}+[0-9]){6}(?:[ ().-]{0,3}+[0-9]++)*+")
_AREA_SLASH = re.compile(r"(?<![\w/.-])((?:\+\d{2,3} ?(?:\(0\) ?)?|0)[1-9]\d{1,3} ?)/(?= ?\d{3})")  # as in 030/1234567
_OPENING = re.compile(r"(?:\((?=\+?[0-9]{1,5}\)))?(?:\+ ?)?(?=[0-9])")
_LONGEST = 64  # characters. A longer run is a table of figures
_DATE = re.compile(r"(?:(?:19|20)\d\d[.-][01]?\d[.-][0-3]?\d|[0-3]?\d[.-][0-3]?\d[.-](?:19|20)\d\d)(?!\d)|\d+\.\d+\Z")
_CODE_BEFORE = re.compile(r"(?:[A-Za-z_]|[0-9A-Za-z][_-]|[0-9][:/])\Z")
_CODE_AFTER = re.compile(r"(?!x\d|ext)[A-Za-z_]|-[0-9A-Za-z]*[0-9]|:[0-9]")
_LABEL = re.compile(
    r"(?:(?:(?<!\bi)phone|tel[eé]fon[eo]?|телефон|电话|電話|手机|手機|携帯|전화"
    r"|(?<![a-z])(?:mobile?|cell|tel|fax|whatsapp|handy|m[oó]vil|celular|my (?:number|#))(?![a-z]))"
    r"(?:[\W_]|number|nummer|no|is|'s|at|on|value|号码|号|是|为|番号|は|번호){0,12}"
    r"|(?<![a-z_])(?:call|text|reach|ring|dial)(?: (?:me|us|him|her|them|back|at|on))* )\Z",
    re.IGNORECASE,
)
_OTHER_LABEL = re.compile(r"(?:order|invoice|tracking|(?<![a-z])id|#|单号|订单|编号)[^\d,]{0,12}\Z", re.IGNORECASE)

# How people write a number without its country's code, and the countries in which to look it up.
_WITH_ZERO = ("GB", "FR", "DE", "CN", "JP", "IN", "AU")
_LAYOUTS = (
    (re.compile(r"(?:1[ .-]?)?(?:\(\d{3}\)[ -]?|\d{3}[ .-])\d{3}[ .-]?\d{4}"), ("US",)),
    (re.compile(r"(?:86[ -]?)?1[3-9]\d[ -]?\d{4}[ -]?\d{4}"), ("CN",)),
    (re.compile(r"(?=.{11})\(?0[1-9]\d{0,4}\)?(?:(?: - |[ .-])\d{2,8}){1,4}"), _WITH_ZERO),
    (re.compile(r"07\d{9}"), ("GB",)),
)
_INTERNATIONAL = re.compile(r"\(?\+|00[1-9]\d{0,2}[ .-]")


def find(text: str) -> Iterator[Stretch]:
    text, last = _AREA_SLASH.sub(r"\1-", text) if "/" in text else text, -2  # where the last number ended
    for digits in _RUN.finditer(text):
        first, end = digits.span()
        if end - first > _LONGEST or _DATE.match(digits[0]):
            continue
        openings = (_OPENING.match(text, at) for at in range(max(first - 3, 0), first + 1))
        start = next(opening.start() for opening in openings if opening and opening.end() == first)
        run = text[start:end]
        before = text[max(start - 40, 0) : start]
        labelled = _LABEL.search(before)
        announced = labelled or run[0] in "+(" or start == last + 1
        if not announced and (_CODE_BEFORE.search(before[-2:]) or _OTHER_LABEL.search(before)):
            continue
        if _CODE_AFTER.match(text, end, end + 16):
            continue
        found = _numbers(run)
        if labelled and not found and sum(map(str.isdigit, run)) <= 15:
            found = ((0, end - start),)
        for opens, closes in found:
            yield start + opens, (last := start + closes)


def _numbers(run: str) -> tuple[Stretch, ...]:
    """The numbers in a run of digits, which may also hold a count, a postcode or a second number."""
    edges = [0, *(gap.end() for gap in re.finditer(" ", run)), len(run) + 1]
    found, first = list[Stretch](), 0
    while first < len(edges) - 1:
        stretches = ((last, edges[first], edges[last] - 1) for last in range(min(first + 7, len(edges) - 1), first, -1))
        last, *stretch = next((each for each in stretches if _is_number(run[each[1] : each[2]])), (first + 1,))
        found += [(stretch[0], stretch[1])] if stretch else []
        first = last
        if not stretch and len(edges) > 3 and not run.startswith("(", edges[first]) and "-" not in run:
            break  # among groups that only spaces divide, a number could be read into any table of figures
    if not found and "+" in run and _fits_plan(run, None, strictly=False):
        return ((0, len(run)),)
    return tuple(found)


def _is_number(text: str) -> bool:
    if not text[-1:].isdigit():
        return False
    if _INTERNATIONAL.match(text):
        return _fits_plan(text if "+" in text else f"+{text[2:]}", None)
    regions = next((regions for layout, regions in _LAYOUTS if layout.fullmatch(text)), ())
    return bool(regions) and 10 <= sum(map(str.isdigit, text)) <= 13 and any(_fits_plan(text, at) for at in regions)


def _fits_plan(text: str, region: str | None, strictly: bool = True) -> bool:
    """Whether a number is one that its country gives out or, less strictly, has the length of one."""
    import phonenumbers

    try:
        number = phonenumbers.parse(text, region)
    except phonenumbers.NumberParseException:
        return False
    if strictly:
        return phonenumbers.is_valid_number(number)
    return phonenumbers.is_possible_number_with_reason(number) == phonenumbers.ValidationResult.IS_POSSIBLE
