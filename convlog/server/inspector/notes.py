"""What the inspector remembers between requests. None of it names a session or a user."""

from datetime import datetime
from typing import NamedTuple

import convlog
from convlog.server.gate import Caller


class LastVerification(NamedTuple):
    time: datetime
    actor: str
    problems: int
    sessions: int
    events: int
    proved: str


class Notes:
    def __init__(self) -> None:
        self.verified: dict[str, LastVerification] = {}  # the last result for each tenant

    @staticmethod
    def of(caller: Caller) -> "Notes":
        notes: Notes = caller.request.app.state.notes
        return notes


def open_session(caller: Caller, id: str) -> tuple[convlog.Session, convlog.SessionInfo]:
    """The view is recorded first: if that fails, nothing is shown."""
    chat = caller.log.session(id)
    info = chat.info()
    caller.saw(session=id)
    return chat, info
