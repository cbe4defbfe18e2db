"""Puts an export on the administrative record before it starts, and adds that it failed if it does."""

import logging
from types import TracebackType

from convlog import failures
from convlog.domain.events import Administered
from convlog.errors import Error
from convlog.privacy import targets
from convlog.repository import admin
from convlog.repository.overview import EXPORT_FAILED
from convlog.repository.tenant import Tenant

_log = logging.getLogger("convlog")


class ExportNote:
    """An export that is on record. Write the file in a `with` block of this, so that a failure is on record too."""

    def __init__(self, tenant: Tenant, entry: Administered) -> None:
        admin.record(tenant, entry)  # first, since an export that breaks off has still let data out
        self._tenant, self._entry = tenant, entry

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if kind is None:
            return
        data = {"entry": self._entry.version, "error": kind.__name__}  # a message could name someone
        failure = targets.request(EXPORT_FAILED, self._entry.actor, None, data)
        failure.targets = self._entry.targets
        try:
            admin.record(self._tenant, failure)
        except Error as other:  # the export's own error is the one to raise
            _log.error("a failed export could not be marked on the administrative record: %s", failures.summary(other))
