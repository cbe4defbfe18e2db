"""Made-up secrets in the ways that people type them, and look-alikes that are none. It shares no code with convlog."""

import random
import string
from collections.abc import Iterator

_FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
_CARDS = [("4", 16), ("51", 16), ("2221", 16), ("37", 15), ("6011", 16), ("62", 19), ("3530", 16), ("36", 14)]
_IBANS = {"DE": "9" * 18, "GB": "A" * 4 + "9" * 14, "NL": "A" * 4 + "9" * 10, "FR": "9" * 23, "NO": "9" * 11}
_PHONES = [
    "+1 415 555 ####",
    "+1415555####",
    "(212) 555-####",
    "212-555-####",
    "212.555.####",
    "+44 20 7946 ####",
    "020 7946 ####",
    "07400 12####",
    "+49 (0)30 9018####",
    "0033 6 12 34 ## ##",
    "06 12 34 ## ##",
    "+86 138 0013 ####",
    "1380013####",
    "138-0013-####",
]
_KEYS = [("sk-proj-", 96), ("sk-ant-api03-", 95), ("ghp_", 36), ("AIza", 35), ("sk_live_", 24), ("xoxb-12-", 40)]
SENTENCES = ["{}", "Mine is {}, thanks.", "Use this:\n{}\nBye", "我的是{}请查收", "({})", 'He wrote "{}".']


def card(chance: random.Random, prefix: str = "4", length: int = 16) -> str:
    body = prefix + "".join(chance.choices(string.digits, k=length - len(prefix) - 1))
    doubled = (sum(divmod(int(digit) * (2 - at % 2), 10)) for at, digit in enumerate(reversed(body)))
    return body + str(-sum(doubled) % 10)


def iban(chance: random.Random, country: str = "DE") -> str:
    account = "".join(chance.choice(string.digits if kind == "9" else "BCDEFG") for kind in _IBANS[country])
    number = int("".join(str(int(character, 36)) for character in f"{account}{country}00"))
    return f"{country}{98 - number % 97:02}{account}"


def grouped(text: str, gap: str) -> str:
    return gap.join(text[start : start + 4] for start in range(0, len(text), 4))


def secrets(chance: random.Random) -> Iterator[tuple[str, str]]:
    """One of each form, with the detector that should find it."""
    for prefix, length in _CARDS:
        number = card(chance, prefix, length)
        forms = [number, *(grouped(number, gap) for gap in (" ", "-", "\xa0", " - ", "\u2013"))]
        yield from (("card", form) for form in [*forms, number.translate(_FULL_WIDTH), " ".join(number)])
    for country in _IBANS:
        number = iban(chance, country)
        forms = [number, grouped(number, " "), grouped(number, "-"), grouped(number.lower(), " ")]
        yield from (("iban", form) for form in [*forms, number.translate(_FULL_WIDTH)])
    for name in ("ann", "Ann.O'Neil+shop", "zoë_7", "13800138000"):
        address = f"{name}@mail{chance.randrange(99)}.example.com"
        yield from (("email", form) for form in (address, address.upper(), address.translate(_FULL_WIDTH)))
    for layout in _PHONES:
        number = "".join(chance.choice(string.digits) if each == "#" else each for each in layout)
        yield from (("phone", form) for form in (number, number.translate(_FULL_WIDTH)))
    letters = string.ascii_letters + string.digits
    yield from (("secret", prefix + "".join(chance.choices(letters, k=length))) for prefix, length in _KEYS)
    yield "secret", "AKIA" + "".join(chance.choices(string.ascii_uppercase, k=16))
    lines = "\n".join("".join(chance.choices(letters, k=64)) for _ in range(4))
    yield "secret", "\n".join(["-----BEGIN RSA PRIVATE " + "KEY-----", lines, "-----END RSA PRIVATE KEY-----"])
