"""Scans what is stored for secrets."""

from typing import Literal

import msgspec
from litestar.params import JSONBody

import convlog
from convlog.server.api.shapes import Name, RequestBody, post
from convlog.server.gate import Caller


class ScanRequest(RequestBody):
    detect: list[Literal["card", "iban", "email", "phone", "secret"]] | None = None
    user: Name | None = None
    session: Name | None = None
    redact: bool = False
    reason: str | None = None


@post("/scan", "admin", slow=True)
def scan(caller: Caller, data: JSONBody[ScanRequest]) -> convlog.Scan:
    """Report the events that hold secrets, without the secrets.

    With `redact`, mask them for good. `held` lists those whom a hold kept from that.
    """
    try:
        return caller.log.scan(**msgspec.structs.asdict(data), actor=caller.name)
    except convlog.HeldError as error:  # the others were redacted, and the caller needs their receipts
        report: convlog.Scan = error.report
        return report


ROUTES = [scan]
