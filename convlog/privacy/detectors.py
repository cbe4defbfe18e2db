"""The detectors that come with convlog. Each takes text that `unescaping.folded` has made plain, and yields stretches.

Every pattern starts only at the edge of a run and never backtracks far, so each detector is linear in its text.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache

from convlog.domain.fragments import Stretch
from convlog.privacy import phones

# The prefixes and lengths that the card networks issue. A check digit alone would pass one order number in ten.
_ISSUED = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})"  # Visa
    r"|(?:5[1-5]|2[2-7])\d{14}"  # Mastercard and Mir
    r"|3[47]\d{13}|3(?:0[0-5]|[689]\d)\d{11}(?:\d\d)?|35\d{14,17}"  # American Express, Diners Club and JCB
    r"|(?:5[06-8]|6\d|8[12])\d{14,17}|9792\d{12}"  # Maestro, Discover, UnionPay, RuPay and Troy
)
_DIGITS = re.compile(r"[0-9](?:[\s-]{0,3}+[0-9]){12}(?:[\s-]{0,3}+[0-9]++)*+")
_GAP = r"(?:[\s-]{1,3}|_| ?[./] ?)"
_GROUPED = re.compile(  # a look-ahead, since a card may start at any group of a longer run
    rf"(?<!\d)(?:(?=(\d{{13,19}}|[2-9]\d{{3}}(?:\d{{4}}{_GAP}\d{{8}}|{_GAP}\d{{6}}{_GAP}\d{{4,5}}"
    rf"|{_GAP}\d{{4}}{_GAP}\d{{4}}{_GAP}\d{{1,4}}))(?!\d)({_GAP}\d{{1,3}}(?!\d))?)"
    r"|\d{20,}+)",  # too long for a card, and passed in one step
    re.ASCII,
)
_NOT_DIGITS = re.compile("[^0-9]+")
_CODE_BEFORE = re.compile(r"[0-9](?:\.|[A-Za-z]{1,12}|[a-f]{1,7}-)\Z")  # a fraction, a hash or a UUID
_CODE_AFTER = re.compile(  # likewise, unless it is the card's date or security code
    r"\.(?!0(?![0-9])|[01]?[0-9]/)[0-9]|(?!(?i:exp|cv[cv]))[A-Za-z]{1,12}[0-9]|-[0-9]{0,11}[a-f][0-9a-f]{3}"
)

_CHECK_DIGITS = re.compile(r"[0-9](?:(?<=[A-Za-z]{2}[0-9])|(?<=[A-Za-z]{2}[ -][0-9]))[0-9]")  # a digit is quick to seek
_COUNTRY = re.compile(r"(?:(?<![A-Za-z0-9])|(?<=iban)|(?<=IBAN))([A-Za-z]{2})[ -]?\Z")

_LETTER = r"A-Za-z\u00c0-\u024f\u0370-\u052f"  # not Chinese, whose text runs up to an address with no space
_LOCAL = rf"[{_LETTER}0-9._%+'-]"
_EMAIL = re.compile(  # git@ starts a repository's address
    rf"(?<!{_LOCAL})['.-]*+(?!git@)({_LOCAL}++@(?:[{_LETTER}0-9-]++\.)+(xn--[a-z0-9]++|[{_LETTER}]{{2,}}+))"
)
_FILE_TYPES = frozenset(("png", "jpg", "jpeg", "gif", "svg", "webp"))  # as in logo@2x.png

_KEY = re.compile(
    r"(?<![A-Za-z0-9_-])(?:("
    r"sk-(?=[\w-]{0,200}?[0-9A-Z])(?=[\w-]{0,200}?\w{12})[\w-]{20,}+"  # OpenAI, Anthropic, OpenRouter and DeepSeek
    r"|[sr]k_(?:live|test|prod)_\w{16,}+|whsec_[\w+/=]{24,}+"  # Stripe
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Za-z0-9])|ABSK[A-Za-z0-9+/=]{60,}+"  # AWS
    r"|AIza[\w-]{35,}+|ya29\.[\w.-]{30,}+|GOCSPX-[\w-]{24,}+"  # Google
    r"|gh[pousr]_\w{30,}+|github_pat_\w{40,}+"  # GitHub
    r"|gl(?:pat|dt|rt|ft|ptt|cbt|imt|oas|soat|ffct|agent)-[\w.-]{20,}+"  # GitLab
    r"|(?:xox[abeprs]|xapp)-[\w-]{16,}+|hooks\.slack\.com/(?:services|workflows|triggers)/[\w/]{40,}+"  # Slack
    r"|(?:hf|gsk|npm|r8|shp(?:at|ca|pa|ss)|do[opr]_v1|lin_api|ntn|rubygems|sntryu|pnu)_[A-Za-z0-9]{30,}+"
    r"|(?:xai|pplx|pul)-[A-Za-z0-9]{40,}+|pypi-AgE[\w-]{50,}+|(?:dapi|SK)[0-9a-fA-F]{32}(?!\w)"
    r"|(?:glsa_|pscale_(?:tkn|pw|oauth)_|PMAK-|HRKU-|xkeysib-|AGE-SECRET-KEY-1|hv[bs]\.|dp\.pt\.)[\w-]{32,}+"
    r"|(?:glc_|sntrys_eyJ|ops_eyJ)[\w+/=]{32,}+"  # Grafana, Sentry and 1Password
    r"|SG\.[\w-]{20,24}\.[\w-]{40,}+"  # SendGrid
    r"|eyJ[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]{16,}+"  # a signed JSON Web Token
    r")|[\w-]{64,}+)",  # any other long word is passed in one step
    re.ASCII,
)
_NAMED_KEY = re.compile(  # AWS's secret keys and Azure's storage keys have no prefix
    r"(?:(?i:secret[_ ]?access[_ ]?key|aws[_ ]?secret(?:[_ ]?key)?)\W{1,8}|(?:AKIA|ASIA)[A-Z0-9]{16}[\s,:]{1,3}"
    r"|AccountKey=)([A-Za-z0-9+/]{86}==|[A-Za-z0-9+/]{40})(?![A-Za-z0-9+/])"
)
_KEY_NAMES = ("ecret", "ECRET", "AKIA", "ASIA", "AccountKey")
_URL_PASSWORD = re.compile(r"://[^\s:/@\"]{0,64}+:(?![$<{*])([^\s/@\"]{1,256}+)@")  # but not a placeholder
_PRIVATE_KEY = re.compile(  # one that was cut short ends with its last line of base64
    r"-----BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:[^-]|-(?!----))++-----END [A-Z0-9 ]{1,48}-----"
    r"|(?:\s*+(?:[A-Za-z-]++: [^\n]{0,80}+|[A-Za-z0-9+/=]{16,}+))++)"
)


def card(text: str) -> Iterator[Stretch]:
    """Payment cards, by their network's prefix and length and their check digit."""
    for run in _DIGITS.finditer(text):  # a run of a card's length may be grouped in any way
        if len(run[0]) < 80 and _is_card(text, *run.span()):
            yield run.span()
    for found in _GROUPED.finditer(text):
        start, end = found.span(1)
        if found[1] and _is_card(text, start, end):
            yield start, end
        elif found[2] and _is_card(text, start, found.end(2)):
            yield start, found.end(2)


def _is_card(text: str, start: int, end: int) -> bool:
    if not _ISSUED.fullmatch(digits := _NOT_DIGITS.sub("", text[start:end])):
        return False
    from stdnum import luhn

    in_code = len(digits) == end - start or "-" in text[start:end]
    if in_code and (_CODE_BEFORE.search(text, max(start - 13, 0), start) or _CODE_AFTER.match(text, end)):
        return False
    return luhn.is_valid(digits)


def iban(text: str) -> Iterator[Stretch]:
    """International bank account numbers, by their country's form and their check digits."""
    for check in _CHECK_DIGITS.finditer(text):
        start = _COUNTRY.search(text, max(check.start() - 3, 0), check.start())
        if start and (account := _account(start[1].upper())) and (rest := account.match(text, check.end())):
            from stdnum import iban as numbers

            if numbers.is_valid("".join(text[start.start() : rest.end()].split()), check_country=False):
                yield start.start(), rest.end()


@cache
def _account(country: str) -> re.Pattern[str] | None:
    """Matches what follows the check digits in a country's IBAN."""
    from stdnum import numdb

    form = numdb.get("iban").info(country)[0][1].get("bban", "")
    length = sum(map(int, re.findall("[0-9]+", form)))
    return re.compile(rf"(?:[\s.-]{{0,3}}+[A-Za-z0-9]){{{length}}}(?![0-9])") if length else None


def email(text: str) -> Iterator[Stretch]:
    """Email addresses."""
    found = _EMAIL.finditer(text) if "@" in text else ()
    return (each.span(1) for each in found if each[2].lower() not in _FILE_TYPES)


def secret(text: str) -> Iterator[Stretch]:
    """API keys and tokens that have a well-known prefix or name, passwords in URLs, and private keys."""
    yield from (found.span() for found in _KEY.finditer(text) if found[1])
    if any(map(text.__contains__, _KEY_NAMES)):
        yield from (found.span(1) for found in _NAMED_KEY.finditer(text))
    yield from (found.span(1) for found in _URL_PASSWORD.finditer(text))
    yield from (found.span() for found in _PRIVATE_KEY.finditer(text))


SUPPLIED: dict[str, Callable[[str], Iterator[Stretch]]] = {
    "card": card,
    "iban": iban,
    "email": email,
    "phone": phones.find,
    "secret": secret,
}


def _classes(**members: bytes) -> bytes:
    """A table that turns each byte into the name of its class, or else into a space."""
    return bytes(next((ord(name) for name, held in members.items() if byte in held), 32) for byte in range(256))


_ASCII_LETTERS = bytes([*range(65, 91), *range(97, 123)])
_KINDS = _classes(d=b"0123456789", a=_ASCII_LETTERS, m=b"@")
_WORDS = _classes(w=_ASCII_LETTERS + b"0123456789+/_-")
_DATE = re.compile(rb'"20[0-9]{2}-[01][0-9]-[0-3][0-9](?=["T])')  # a tool's JSON is full of them
_LIKE_IBAN = re.compile(b"aadd[ad]{0,20}?ddddd")
_LONG_WORD = re.compile(b"w" * 16 + b"w*")
_SEPARATORS = b" \t\n\r\f\v\x1c\x1d\x1e\x1f-._()/"


def worth_running(text: str) -> list[str]:
    """The detectors that could find something in a text. It takes a few passes in C, and most text needs none."""
    data = text.encode("ascii", "replace")
    kinds, names = data.translate(_KINDS, _SEPARATORS), list[str]()
    if b"d" * 7 in kinds and b"d" * 7 in _DATE.sub(b"x", data).translate(_KINDS, _SEPARATORS):
        names += ["card", "phone"] if b"d" * 13 in kinds else ["phone"]
    if b"d" * 5 in kinds and _LIKE_IBAN.search(kinds):
        names.append("iban")
    if b"m" in kinds:
        names.append("email")
    words = data.translate(_WORDS)
    in_url = "email" in names and b"://" in data
    if in_url or b"w" * 20 in words or b"eyJ" in data or b"SG." in data or b"ya29." in data or b"PRIVATE KEY" in data:
        names.append("secret")
    return names


def long_words(data: bytes) -> Iterator[Stretch]:
    """The runs of letters and digits that are long enough to hold a secret in base64."""
    return (run.span() for run in _LONG_WORD.finditer(data.translate(_WORDS)))
