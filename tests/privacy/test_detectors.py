"""What the supplied detectors find and leave, and what a log makes of an application's own."""

import base64
import json
import random
import re
import traceback
from types import SimpleNamespace
from urllib.parse import quote, quote_plus

import pytest

import convlog
from convlog import commands
from lib import planted
from support.messages import user

ALL = ["card", "iban", "email", "phone", "secret"]
CARD, MASK = "4111 1111 1111 1111", "[redacted]"


@pytest.fixture
def url(sqlite_url):
    return sqlite_url


@pytest.fixture
def masked(open_log):
    chat = open_log(mask=ALL).session()
    return lambda content: chat.masked(commands.append(user(content))).drafts[0].message["content"]


def test_each_detector_finds_its_secrets_however_they_are_typed(open_log):
    chats, missed = {name: open_log(mask=[name]).session() for name in ALL}, []
    for name, secret in planted.secrets(random.Random(1)):
        for sentence in planted.SENTENCES:
            [draft] = chats[name].masked(commands.append(user(sentence.format(secret)))).drafts
            missed += [] if draft.message["content"] == sentence.format(MASK) else [(secret, draft.message["content"])]
    assert missed == []


@pytest.mark.parametrize(
    "text",
    [
        "Order 4111111111111112 and 1234567890123452, invoice 4155552671, 订单号13800138000",
        "112-4155552-6711111 on 2024-05-15 10:30:00, or 15.05.2024 at 1715769000",
        "p=0.4111111111111111, id 7f3a4111111111111111c9, from 192.168.100.200",
        "DE88 3704 0044 0532 0130 00 has wrong check digits",
        "logo@2x.png, @ann, lodash@4.17.21, sk-learn-is-not-the-name-of-it, task-A1b2C3d4E5f6G7h8I9j0K1",
        "git@github.com:ann/shop.git, sk-fading-circle-Large-spinner, iPhone 15 128 256 512",
        "postgres://app:${PASSWORD}@localhost/shop, http://localhost:8080/@ann, case 012/2024, on 05/15/2024",
        "scores 212 555 10 20 30 40, +12345678 points, $1,212,555.0100",
    ],
)
def test_look_alikes_stay(masked, text):
    assert masked(text) == text


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        (f"No 7 {CARD} 12 27 123", f"No 7 {MASK} 12 27 123"),
        (f"{CARD} 5555 5555 5555 4444", f"{MASK} {MASK}"),
        ("4111111111111111cvv123, 4111111111111111exp1227", f"{MASK}cvv123, {MASK}exp1227"),
        ("4111111111111111.12/27, 4111/1111/1111/1111, 41111111 11111111 12 27", f"{MASK}.12/27, {MASK}, {MASK} 12 27"),
        ("0171/1234567, +49 30/12345678 or 030 / 12345678", f"{MASK}, {MASK} or {MASK}"),
        ("my number is 4155552671, teléfono 612 345 678", f"my number is {MASK}, teléfono {MASK}"),
        ("415-555-2671/415-555-2672, 07911123456", f"{MASK}/{MASK}, {MASK}"),
        ("ann@xn--e1afmkfd.xn--p1ai", MASK),
        ("redis://:hunter2@cache", f"redis://:{MASK}@cache"),
        (f"aws_secret_key = {'Ab1/' * 10}", f"aws_secret_key = {MASK}"),
        (f"AKIA{'A1' * 8},{'Ab1/' * 10};AccountKey={'A1' * 43}==;", f"{MASK},{MASK};AccountKey={MASK};"),
        (f"glrt-{'Ab1' * 7} hvs.{'Ab1' * 30} dapi{'a1' * 16}", f"{MASK} {MASK} {MASK}"),
        ("4111\u200b1111\u200b1111\u200b1111!", f"{MASK}!"),
        ("٤١١١١١١١١١١١١١١١", MASK),
        ("IBAN be68 5390 0754 7034 then", f"IBAN {MASK} then"),
        ("Phone: 4155552671 or call me at 555-0100", f"Phone: {MASK} or call me at {MASK}"),
        ("+1 415 555 2671 2 times, 212-555-0100 212-555-0101", f"{MASK} 2 times, {MASK} {MASK}"),
        (f"/pay?to={quote('ann@example.com')}&card={quote(CARD)}", f"/pay?to={MASK}&card={MASK}"),
        (f"card={quote_plus(CARD)}", f"card={MASK}"),
        ("<b>ann&#64;example.com</b>", f"<b>{MASK}</b>"),
        ('{"cut": "a\\nann@example.com\\n\\uff14111111111111111', f'{{"cut": "a\\n{MASK}\\n{MASK}'),
        ('{"card": 4111111111111111, "n": 4155552671}', f'{{"card": "{MASK}", "n": 4155552671}}'),
        ('{"mobile": 4155552671}', f'{{"mobile": "{MASK}"}}'),
        (json.dumps([json.dumps({"a": "４111111111111111"})]), json.dumps([json.dumps({"a": MASK})])),
        (base64.b64encode(f"pay {CARD}".encode()).decode(), base64.b64encode(f"pay {MASK}".encode()).decode()),
    ],
)
def test_a_secret_is_masked_in_its_setting_and_the_rest_stays(masked, text, stored):
    assert masked(text) == stored
    assert masked(stored) == stored


def test_a_secret_that_runs_across_parts_is_masked_in_each(masked):
    def texts(*parts):
        return [part["text"] for part in masked([{"type": "text", "text": text} for text in parts])]

    assert texts("Pay 41", "11 1111 1", "111 1111 now") == [f"Pay {MASK}", MASK, f"{MASK} now"]
    assert texts("To ann@example.com", "Thanks") == [f"To {MASK}", "Thanks"]


def test_an_image_keeps_its_bytes(masked):
    image = "data:image/png;base64," + base64.b64encode(random.Random(1).randbytes(300_000)).decode()
    parts = [{"type": "image_url", "image_url": {"url": image}}]
    assert masked(parts) == parts


@pytest.mark.parametrize(
    "detector",
    [
        re.compile(r"E-\d+").finditer,
        re.compile(r"E-\d+").findall,
        lambda text: [found.span() for found in re.finditer(r"E-\d+", text)],
        lambda text: [SimpleNamespace(start=at.start(), end=at.end()) for at in re.finditer(r"E-\d+", text)],
    ],
)
def test_a_function_may_return_matches_texts_spans_or_results(open_log, detector):
    chat = open_log(mask=[detector]).session("E-1")
    chat.append(user("E-17 and E-9"))
    assert (chat.messages(), chat.id) == ([user(f"{MASK} and {MASK}")], "E-1")


@pytest.mark.parametrize("detector", [int, str, lambda text: None, lambda text: [(0, 99)], lambda text: ["other"]])
def test_a_detector_that_fails_stops_the_write_and_the_error_quotes_nothing(open_log, detector):
    chat, message = open_log(mask=[detector]).session(), user("pay " + CARD)
    with pytest.raises(convlog.DetectorError) as raised:
        chat.append(message)
    assert CARD not in "".join(traceback.format_exception(raised.value))
    assert (raised.value.__context__, chat.exists) == (None, False)


@pytest.mark.parametrize("mask", ["card", ["cards"], [7], 7])
def test_a_wrong_list_of_detectors_is_refused(url, mask):
    with pytest.raises(convlog.InvalidInputError, match="detector"):
        convlog.open(url, mask=mask)


def test_the_environment_names_the_detectors_unless_the_caller_does(open_log, monkeypatch):
    def stored(**options):
        (chat := open_log(**options).session()).append(user(f"{CARD} ann@example.com"))
        return chat.messages()[0]["content"]

    monkeypatch.setenv("CONVLOG_MASK", "card, iban")
    assert (stored(), stored(mask=[])) == (f"{MASK} ann@example.com", f"{CARD} ann@example.com")
    monkeypatch.setenv("CONVLOG_MASK", "shlex:split")
    assert stored() == " ".join([MASK] * 5)
    for setting in ("", "cards", "shlex:missing"):
        monkeypatch.setenv("CONVLOG_MASK", setting)
        with pytest.raises(convlog.InvalidInputError):
            open_log()
