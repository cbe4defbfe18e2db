"""Opens a session for a page, and notes the view."""

import convlog
from convlog.server.gate import Caller


def open_session(caller: Caller, id: str) -> tuple[convlog.Session, convlog.SessionInfo]:
    """The view is recorded first: if that fails, nothing is shown."""
    chat = caller.log.session(id)
    info = chat.info()
    caller.saw(session=id)
    return chat, info
