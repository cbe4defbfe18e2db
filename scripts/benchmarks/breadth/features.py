"""The features that are timed, and the ordinary tenant that they are timed on."""

import io
import random
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import convlog
from benchmarks.harness import Message, Place, conversation
from convlog.formats import export_file

USER = CHAT = "ada"  # each user's main session has their name
LEAVER = "leaver"  # is written anew before each erasure
MESSAGES = 200
LAST, LISTED = 20, 25


@dataclass(frozen=True)
class Job:
    """What one round works with."""

    said: list[Message]
    version: int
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
    Feature("Erase a user", lambda log, _: log.erase(user=LEAVER), "user"),
    Feature("A turn", _turn, "window"),
    Feature("Remember", lambda log, job: log.session(CHAT).remember({"seat": job.version})),
    Feature("Memory", lambda log, _: log.memory(USER)),
    Feature("Fork", lambda log, job: log.session(CHAT).fork(at=job.version)),
]
LIST, PAGE, PAST, SEARCH, AUDIT, EXPORT, VERIFY, ERASE, TURN, REMEMBER, MEMORY, FORK = FEATURES


def add_neighbours(log: convlog.Log, chance: random.Random) -> None:
    for number in range(50):
        log.session(f"other-{number}", user=f"other-{number // 5}").append(conversation(40, chance))


def cell(ratio: float) -> str:
    return f"{ratio:,.{0 if ratio >= 10 else 1 if ratio >= 1 else 2}f}"
