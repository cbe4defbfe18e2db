"""Files that leave the inspector. Each download goes on the administrative record."""

import re
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import IO, Annotated, Literal
from urllib.parse import quote

from litestar import Response
from litestar.params import QueryParameter
from litestar.response import Stream

import convlog
from convlog.server.gate import Caller, Gate
from convlog.server.inspector.links import At, Key, id_of
from convlog.server.inspector.rendering import get, post

Form = Annotated[Literal["evidence", "archive"], QueryParameter()]

_FILE_NAMES = {"evidence": "evidence-{}.html", "archive": "export-{}.zip"}
_UNSIGNED = (
    "this server has no signing key, so it cannot make evidence; make one with `convlog signing-key FILE`, "
    "and start the server with `convlog serve --signing-key FILE` or with the key in CONVLOG_SIGNING_KEY"
)


@get("/sessions/{key:str}/calls/{version:int}/request", "read", limited=True, noted=False)
def request_body(caller: Caller, key: Key, version: At) -> Response[bytes]:
    found = caller.log.session(id := id_of(key)).call(version)
    caller.log.note_export("request", sessions=[id], actor=caller.name)
    headers = _attachment(f"request-{_in_name(id)}-v{found.version}{'' if found.exact else '-redacted'}.json")
    return Response(found.request, media_type="application/octet-stream", headers=headers)


@post("/sessions/{key:str}/export", "read", limited=True, noted=False, slow=True)
def export_session(caller: Caller, key: Key, form: Form) -> Stream:
    return _export(caller, form, session=id_of(key))


@post("/users/{key:str}/export", "read", limited=True, noted=False, slow=True)
def export_user(caller: Caller, key: Key, form: Form) -> Stream:
    return _export(caller, form, user=id_of(key))


def _export(caller: Caller, form: str, user: str | None = None, session: str | None = None) -> Stream:
    """It is written whole before a byte is sent, so that a failure is an error page and not a short file."""
    if form == "evidence" and not caller.signs:
        raise convlog.InvalidInputError(_UNSIGNED)
    file = tempfile.SpooledTemporaryFile(2**24)  # noqa: SIM115
    try:
        if form == "evidence":
            key = Gate.of(caller.request).signing_key
            caller.log.export_evidence(file, user=user, session=session, signing_key=key, actor=caller.name)
        else:
            caller.log.export(file, user=user, session=session, actor=caller.name)
    except BaseException:
        file.close()
        raise
    subject = f"user-{_in_name(user)}" if user else f"session-{_in_name(session or '')}"
    name = _FILE_NAMES[form].format(f"{subject}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}")
    headers = _attachment(name) | {"content-length": str(file.tell())}
    return Stream(_pieces(file), media_type="application/octet-stream", headers=headers)


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(2**20), b"")


def _in_name(id: str) -> str:
    """An id as part of a file's name. A long one keeps both ends, since imported branches differ only at the end."""
    safe = re.sub(r"\W+", "-", id).strip("-")
    return safe if len(safe) <= 48 else f"{safe[:24]}-{safe[-23:]}"


def _attachment(name: str) -> dict[str, str]:
    plain = name.encode("ascii", "replace").decode().replace("?", "_")
    return {"content-disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name)}"}


ROUTES = [request_body, export_session, export_user]
