"""Files that leave the inspector. Each download goes on the administrative record."""

import tempfile
from collections.abc import Iterator
from typing import IO, Annotated, Literal

from litestar import Response
from litestar.params import QueryParameter
from litestar.response import Stream

from convlog.server.gate import Caller
from convlog.server.inspector.links import At, Key, id_of
from convlog.server.inspector.rendering import get, post

Form = Annotated[Literal["evidence", "archive"], QueryParameter()]

_FILE_NAMES = {"evidence": "evidence.html", "archive": "export.zip"}


@get("/sessions/{key:str}/calls/{version:int}/request", "read", limited=True, noted=False)
def request_body(caller: Caller, key: Key, version: At) -> Response[bytes]:
    found = caller.log.session(id := id_of(key)).call(version)
    caller.log.note_export("request", sessions=[id], actor=caller.name)
    headers = _attachment(f"request-v{found.version}{'' if found.exact else '-redacted'}.json")
    return Response(found.request, media_type="application/octet-stream", headers=headers)


@post("/sessions/{key:str}/export", "read", limited=True, noted=False, slow=True)
def export_session(caller: Caller, key: Key, form: Form) -> Stream:
    return _export(caller, form, session=id_of(key))


@post("/users/{key:str}/export", "read", limited=True, noted=False, slow=True)
def export_user(caller: Caller, key: Key, form: Form) -> Stream:
    return _export(caller, form, user=id_of(key))


def _export(caller: Caller, form: str, user: str | None = None, session: str | None = None) -> Stream:
    """It is written whole before a byte is sent, so that a failure is an error page and not a short file."""
    file = tempfile.SpooledTemporaryFile(2**24)  # noqa: SIM115
    write = caller.log.export_evidence if form == "evidence" else caller.log.export
    write(file, user=user, session=session, actor=caller.name)
    headers = _attachment(_FILE_NAMES[form]) | {"content-length": str(file.tell())}
    return Stream(_pieces(file), media_type="application/octet-stream", headers=headers)


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(2**20), b"")


def _attachment(name: str) -> dict[str, str]:
    return {"content-disposition": f'attachment; filename="{name}"'}


ROUTES = [request_body, export_session, export_user]
