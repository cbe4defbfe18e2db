"""Every error that convlog raises."""

from typing import Any


class Error(Exception):
    """The base of all of convlog's errors. From a removal, `report` says what had been done, and has its receipt."""

    report: Any = None


class InvalidInputError(Error, ValueError):
    """An argument cannot be stored or makes no sense. Nothing was written."""


class ConflictError(Error):
    """The log no longer is as the write assumed. Nothing was written."""


class ApprovalError(ConflictError):
    """An approval does not allow this. `approval` is how it stands."""

    def __init__(self, message: str, approval: Any = None) -> None:
        super().__init__(message)
        self.approval = approval


class DetectorError(Error):
    """A detector failed, so a text could not be checked and was not stored. The message never quotes the text."""


class ModelError(Error):
    """A model could not be reached, or gave no usable answer. The session can go on."""


class NotFoundError(Error, LookupError):
    """The store, session, version or projection does not exist."""


class TamperedError(Error):
    """Stored data is not what convlog wrote. `session` and `version` say where, when that is known."""

    def __init__(self, cause: str, session: str | None = None, version: int | None = None) -> None:
        super().__init__(cause, session, version)
        self.cause, self.session, self.version = cause, session, version

    def __str__(self) -> str:
        place = [f"session {self.session!r}"] if self.session is not None else []
        place += [f"version {self.version}"] if self.version is not None else []
        return f"{', '.join(place) or 'the store'}: {self.cause}"


class ErasedError(Error):
    """The session or user was erased after this handle was opened."""


class HeldError(Error):
    """A legal hold forbids the removal. From `expire`, `report` says what went and what was kept."""

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report


class WrongKeyError(Error):
    """The key is missing, or is not this store's."""


class UnavailableError(Error):
    """The store cannot be reached or used."""


class ForbiddenError(UnavailableError):
    """The database role, or a view that is limited to one user, may not do this, so trying again will not help."""


class PlaybackError(Error):
    """A playback client was sent a request that is not the recorded one."""


class ProjectionError(Error):
    """A projection could not be loaded, or raised on an event."""
