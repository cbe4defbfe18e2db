"""The proxy's own errors, and the status for each of convlog's."""

import logging

import convlog
from convlog import failures

_log = logging.getLogger("convlog")

# The first match wins. Any other error of convlog's means that the store cannot be used.
_STATUSES: list[tuple[type[Exception], int]] = [
    (convlog.InvalidInputError, 400),
    (convlog.NotFoundError, 404),
    (convlog.ErasedError, 410),
    (convlog.ConflictError, 409),
    (convlog.TamperedError, 500),
    (convlog.DetectorError, 500),
]
_CODES = {401: "unauthenticated", 403: "forbidden", 404: "not-found", 409: "conflict", 410: "erased", 413: "too-large"}
_CODES |= {500: "internal", 502: "upstream", 503: "unavailable", 504: "upstream"}


class ProxyError(Exception):
    """An answer that the proxy gives in the provider's place. Its message holds no URL, since a URL may hold a key."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def describe(error: Exception) -> ProxyError:
    """What to tell the client. The store's own troubles go only to the operator, since they may name its hosts."""
    if isinstance(error, ProxyError):
        return error
    if not isinstance(error, convlog.Error):
        _log.error("a request failed: %s", failures.trace(error))
        return ProxyError(500, "the proxy failed; its log says why")
    if status := next((status for kind, status in _STATUSES if isinstance(error, kind)), None):
        if status == 500:
            _log.error("a request failed: %s", failures.summary(error))
        return ProxyError(status, str(error))
    _log.error("a request failed: %s", failures.summary(error))
    return ProxyError(503, "the store cannot be used, so the call cannot be recorded; the proxy's log says why")


def code(error: BaseException, status: int) -> str:
    """The error's label in the metrics, in the HTTP API's words."""
    return "tampered" if isinstance(error, convlog.TamperedError) else _CODES.get(status, "invalid-input")
