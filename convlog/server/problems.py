"""Turns each failure into a problem, in the sense of RFC 9457."""

import logging
from http import HTTPStatus

import msgspec
from litestar.exceptions import HTTPException, ValidationException

import convlog
from convlog import failures

MEDIA_TYPE = "application/problem+json"

_log = logging.getLogger("convlog")

# The first match wins.
_KINDS: list[tuple[type[Exception], int, str]] = [
    (convlog.InvalidInputError, 400, "invalid-input"),
    (convlog.ForbiddenError, 403, "forbidden"),
    (convlog.NotFoundError, 404, "not-found"),
    (convlog.ErasedError, 410, "erased"),
    (convlog.HeldError, 409, "held"),
    (convlog.ConflictError, 409, "conflict"),
    (convlog.TamperedError, 500, "tampered"),
    (convlog.ProjectionError, 500, "projection"),
    (convlog.DetectorError, 500, "detector"),
    (convlog.Error, 503, "unavailable"),
]
_CODES = {401: "unauthenticated", 403: "forbidden", 404: "not-found", 405: "wrong-method", 413: "too-large"}


class DamagedEntry(convlog.TamperedError):
    """An entry of the administrative record failed its check. It says only which, so anyone may be told."""

    @classmethod
    def of(cls, error: convlog.TamperedError) -> convlog.TamperedError:
        """For an error from reading the record. One that is about something else is returned as it is."""
        return cls(error.cause, None, error.version) if error.session is None and error.version is not None else error

    def __str__(self) -> str:
        return f"entry {self.version} of the administrative record was changed or removed"


class Problem(msgspec.Struct, kw_only=True):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str


def describe(error: Exception, token: convlog.Token | None) -> Problem:
    """The problem for an error. The store's own troubles may name hosts and sessions, so they need a full token."""
    if isinstance(error, ValidationException) and isinstance(error.extra, list):
        status, code = 400, "invalid-input"
        detail = "; ".join(f"{each.get('key', 'the body')}: {each.get('message')}" for each in error.extra)
        if detail == "data: 'data'":  # how the framework says it
            detail = "the body is empty; send a JSON object, even if it is only {}"
    elif isinstance(error, HTTPException) and error.status_code < 500:
        status, code, detail = error.status_code, _CODES.get(error.status_code, "invalid-input"), error.detail
    elif isinstance(error, convlog.Error):
        status, code = next((status, code) for kind, status, code in _KINDS if isinstance(error, kind))
        trusted = token is not None and (token.user is None or status < 500)
        detail = (
            str(error)
            if trusted or isinstance(error, DamagedEntry)
            else "the store cannot be used; the server's log says why"
        )
        if status >= 500 or not trusted:
            _log.error("a request failed: %s", failures.summary(error))
    else:
        status, code, detail = 500, "internal", "the server failed; its log says why"
        _log.error("a request failed: %s", failures.trace(error))
    detail = detail.encode(errors="backslashreplace").decode()
    return Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, code=code)
