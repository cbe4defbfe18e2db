"""What each worker set out to do, and what it was told. It is kept in plain files, outside the store."""

import math
import time
from pathlib import Path
from typing import Literal

import msgspec

APPLICATION_USER = "[application]"
WRITES = ("append", "remember", "fork")
TURNS = ("call", "invoke")
_TAIL_BYTES = 1 << 18  # more than two lines
_REPEATABLE = (*TURNS, "erase", "delete", "redact", "change-key", "rebuild")
_STARTS_OVER = "window"  # its rebuild does not resume, so in a large store it would never end between two crashes


def secret_of(user: str) -> str:
    """The text that some of a user's messages hold, and that a redaction masks."""
    return f"[secret-of-{user.strip('[]')}]"


def answer_to(question: str) -> str:
    return f"You asked {question}"


def conversation(questions: list[str]) -> list[dict[str, str]]:
    pairs = ((("user", question), ("assistant", answer_to(question))) for question in questions)
    return [{"role": role, "content": content} for pair in pairs for role, content in pair]


class Operation(msgspec.Struct, omit_defaults=True):
    kind: str  # a write, a turn, one of _REPEATABLE, "follow", or "receive" for a request that reached the model
    id: str
    user: str = ""
    session: str = ""  # what is written to, which for a fork is the new session
    texts: list[str] = []  # each starts with a token that no other text has
    keyed: bool = False  # an append that has an idempotency key
    parent: str = ""  # the session that is forked, or deleted
    projection: str = ""
    version: int = 0  # what a write returned, where a fork branches, or which version of a table is built
    outcome: Literal["unknown", "acknowledged", "refused", "failed"] = "unknown"
    error: str = ""
    began: float = 0.0  # on the monotonic clock, which all processes of a host share
    ended: float | None = None

    @property
    def settled(self) -> float:
        """When it was over. One whose outcome is unknown may land at any later time."""
        return math.inf if self.ended is None else self.ended

    @property
    def repeatable(self) -> bool:
        return self.keyed or (self.kind in _REPEATABLE and self.projection != _STARTS_OVER)


class Journal:
    """One worker's file. An operation is written down before it is tried, and again when its outcome is known."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("ab") as file:
            file.truncate(file.tell() - len(self._tail().rpartition(b"\n")[2]))  # a kill can leave half a line

    def last(self) -> Operation | None:
        line = self._tail()[:-1].rpartition(b"\n")[2]
        return msgspec.json.decode(line, type=Operation) if line else None

    def begin(self, operation: Operation) -> None:
        operation.began = time.monotonic()
        self._write(operation)

    def end(self, operation: Operation, outcome: Literal["acknowledged", "refused", "failed"], error: str = "") -> None:
        operation.outcome, operation.error, operation.ended = outcome, error, time.monotonic()
        self._write(operation)

    def _tail(self) -> bytes:
        with self._path.open("rb") as file:
            file.seek(max(0, self._path.stat().st_size - _TAIL_BYTES))
            return file.read()

    def _write(self, operation: Operation) -> None:
        with self._path.open("ab") as file:
            file.write(msgspec.json.encode(operation) + b"\n")


def read(folder: Path) -> list[Operation]:
    """The last word on every operation of every worker."""
    decoder = msgspec.json.Decoder(Operation)
    lines = (line for path in sorted(folder.glob("*.jsonl")) for line in path.read_bytes().split(b"\n")[:-1])
    return list({operation.id: operation for operation in map(decoder.decode, lines)}.values())
