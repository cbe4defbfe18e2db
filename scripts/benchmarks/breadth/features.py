"""The features that are timed, and the ordinary tenant that they are timed on."""

import io
import random
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import convlog
from benchmarks.harness import Message, Place, conversation, exchange, record, text
from convlog.formats import export_file

USER = CHAT = "ada"  # each user's main session has their name
LEAVER = "leaver"  # is written anew before each erasure
BRANCH = "branch"  # a fork of the main session, with another message half way through
MESSAGES = 200
LAST, LISTED = 20, 25


@dataclass(frozen=True)
class Job:
    """What one round works with."""

    said: list[Message]
    version: int
    message: int  # the version of the message that has an alternative and feedback
    word: str = "refund"


@dataclass(frozen=True)
class Feature:
    """`covers` is what it must read or write in full, whatever the store's design."""

    name: str
    sync: Callable[[convlog.Log, Job], object]
    covers: Literal["nothing", "window", "session", "user", "tenant"] = "nothing"

    def rounds(self, place: Place, slow: int) -> int:
        return place.scaled(40, place.spared(10)) if self.covers in ("nothing", "window") else slow


def _turn(log: convlog.Log, job: Job) -> None:
    chat = log.session(CHAT, user=USER)
    chat.window(last=LAST)
    chat.append(job.said)


# Those that add to the tenant come last, so that the others find it at its stated size.
FEATURES = [
    Feature("List sessions", lambda log, _: list(islice(log.sessions(), LISTED))),
    Feature("A page of entries", lambda log, _: log.session(CHAT).entries(limit=LAST), "window"),
    Feature("`at(v).window()`", lambda log, job: log.session(CHAT).at(job.version).window(last=LAST), "window"),
    Feature("Search a user", lambda log, job: log.search(job.word, user=USER), "user"),
    Feature("Audit view", lambda log, _: log.session(CHAT).view("audit"), "session"),
    Feature("Export a session", lambda log, _: export_file(log, io.BytesIO(), ids=[CHAT]), "session"),
    Feature("Verify", lambda log, _: log.verify(), "tenant"),
    Feature("List conversations", lambda log, _: list(log.conversations(limit=LISTED))),
    Feature("Alternatives", lambda log, job: log.session(CHAT).alternatives(job.message), "window"),
    Feature("A session's feedback", lambda log, _: log.feedback(session=CHAT), "session"),
    Feature("Usage", lambda log, _: log.usage()),
    Feature("Search by role", lambda log, job: log.search(job.word, user=USER, role="user"), "user"),
    Feature("Fixture", lambda log, _: log.fixture(CHAT), "session"),
    Feature("Scan a user", lambda log, _: log.scan(user=USER), "user"),
    Feature("Erase a user", lambda log, _: log.erase(user=LEAVER), "user"),
    Feature("A turn", _turn, "window"),
    Feature("Remember", lambda log, job: log.session(CHAT).remember({"seat": job.version})),
    Feature("Memory", lambda log, _: log.memory(USER)),
    Feature("Give feedback", lambda log, job: log.session(CHAT).feedback(job.message, job.version)),
    Feature("Switch", lambda log, _: log.session(CHAT).switch()),
    Feature("Fork", lambda log, job: log.session(CHAT).fork(at=job.version)),
]
LIST, PAGE, PAST, SEARCH, AUDIT, EXPORT, VERIFY = FEATURES[:7]
CONVERSATIONS, ALTERNATIVES, FEEDBACK, USAGE, FILTERED, FIXTURE, SCAN = FEATURES[7:14]
ERASE, TURN, REMEMBER, MEMORY, RATE, SWITCH, FORK = FEATURES[14:]


def furnish(log: convlog.Log, chance: random.Random) -> int:
    """Record calls in the main session. Give one message feedback and an alternative, and return its version."""
    chat = log.session(CHAT)
    [middle] = chat.entries(before=chat.version // 2, limit=1)
    chat.fork(id=BRANCH, at=middle.version - 1).append(exchange(chance))
    chat.feedback(middle.version, 1)
    for _ in range(2):
        record(chat, {"model": "small", "messages": exchange(chance)[:1]}, text(650, chance), messages=False)
    return middle.version


def add_neighbours(place: Place, log: convlog.Log, chance: random.Random) -> None:
    for number in range(place.spared(50)):
        log.session(f"other-{number}", user=f"other-{number // 5}").append(conversation(40, chance))


def cell(ratio: float) -> str:
    return f"{ratio:,.{0 if ratio >= 10 else 1 if ratio >= 1 else 2}f}"
