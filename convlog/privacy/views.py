"""Puts on the administrative record who was shown what, without an entry for every request."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable

from msgspec.structs import replace

from convlog import failures
from convlog.errors import Error
from convlog.privacy import targets
from convlog.privacy.tokens import Token
from convlog.repository import admin
from convlog.repository.handles import LogMethods, SessionRef, TenantRef
from convlog.repository.paging import pages
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import USER

_QUIET, _QUIET_BATCHED = 300, 3600  # seconds for which one entry stands for the same look again
_BATCH_SECONDS = 10
_MAX_WAITING = 1000  # streams; the most that a crash can leave off the record, and the most in one entry

_log = logging.getLogger("convlog")


class ViewRecorder:
    """Notes the reads of tokens, in any of a store's tenants. It is safe to share between threads."""

    def __init__(self, log: LogMethods) -> None:
        self._database = log._database
        self._noted = {quiet: OrderedDict[int, float]() for quiet in (_QUIET, _QUIET_BATCHED)}
        self._waiting: dict[tuple[Token, str], tuple[Tenant, set[int]]] = {}
        self._lock, self._flushing = threading.Lock(), threading.Lock()
        self._timer: threading.Timer | None = None
        self._size, self._failing = 0, False

    def note(
        self,
        token: Token,
        page: str,
        *,
        session: str | None = None,
        user: str | None = None,
        query: Hashable = None,
        batch: bool = False,
    ) -> bool:
        """Note that a token was shown a session, a user or, with neither, the answer to a `query` of the tenant.

        A repeat within five minutes adds nothing. With `batch`, sessions and users are noted once an hour, together,
        up to ten seconds later, so that an application's turn does not wait for the record. Returns False,
        and notes nothing, if there is no such session or user.
        """
        ref, user = TenantRef(self._database, token.tenant, token.user), token.user or user
        if (tenant := ref.find()) is None or (stream := _stream(ref, tenant, session, user)) is None:
            return False
        batch = batch and stream != 0
        key, quiet = hash((token, page, stream or (query,))), _QUIET_BATCHED if batch else _QUIET
        with self._lock:
            noted, now = self._noted[quiet], time.monotonic()
            while noted and next(iter(noted.values())) < now - quiet:
                noted.popitem(last=False)
            if key in noted:
                return True
            if batch and self._size < _MAX_WAITING and not self._failing:
                noted[key] = now
                self._add(token, page, tenant, stream)
                return True
        _record(tenant, token, page, [stream] if stream else [])
        with self._lock:
            noted[key] = now
        return True

    def flush(self) -> None:
        """Write the batches that wait. If that fails they go on waiting, and further reads are noted one by one."""
        with self._flushing:
            with self._lock:
                if self._timer:
                    self._timer.cancel()
                self._timer = None
                due = [(key, tenant, sorted(streams)) for key, (tenant, streams) in self._waiting.items()]
            failed = False
            for key, tenant, streams in due:
                try:
                    for page in pages(streams, _MAX_WAITING):
                        _record(tenant, *key, page)
                except Error as error:
                    _log.error("reads could not be put on the administrative record: %s", failures.summary(error))
                    failed = True
                else:
                    self._remove(key, streams)
            with self._lock:
                self._failing = failed
                if self._waiting:
                    self._schedule()

    def _add(self, token: Token, page: str, tenant: Tenant, stream: int) -> None:
        streams = self._waiting.setdefault((token, page), (tenant, set()))[1]
        self._size += stream not in streams
        streams.add(stream)
        self._schedule(0 if self._size == _MAX_WAITING // 2 else None)

    def _remove(self, key: tuple[Token, str], written: list[int]) -> None:
        with self._lock:
            streams = self._waiting[key][1]
            streams.difference_update(written)
            self._size -= len(written)
            if not streams:
                del self._waiting[key]

    def _schedule(self, sooner: float | None = None) -> None:
        if self._timer and sooner is None:
            return
        if self._timer:
            self._timer.cancel()
        self._timer = threading.Timer(_BATCH_SECONDS if sooner is None else sooner, self.flush)
        self._timer.daemon = True
        self._timer.start()


def _stream(ref: TenantRef, tenant: Tenant, session: str | None, user: str | None) -> int | None:
    """The id of what was shown: 0 for the tenant, and None if it does not exist. A session just read is cached."""
    if session is not None:
        handle = SessionRef(ref, session, None)
        head = handle.cached() or handle.current()
        return head.stream.id if head else None
    if user is not None:
        row = targets.find(tenant, USER, user)
        return row.id if row else None
    return 0


def _record(tenant: Tenant, token: Token, page: str, streams: list[int]) -> None:
    admin.record(tenant, replace(targets.request("view", token.name, None, {"page": page}), targets=streams))
