"""A view of a log that reaches one user, for a token that is limited to that user.

Three checks hold the limit. This module refuses every method of `Log` that it does not list, and fixes the `user`
argument of the others. `SessionRef` takes another user's session for a missing one, and so does `targets.require`.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from convlog.errors import ForbiddenError

# Each of these takes `user`, and then reaches nothing of anyone else's.
_WITHIN_USER = frozenset(
    "all_rows approvals batches conversations export export_evidence facts feedback forget memory note_export "
    "note_view remember search session sessions usage view".split()
)
_USER_OR_SESSION = ("export", "export_evidence", "note_view")  # which check a session, and refuse a user beside it
_signature = cache(inspect.signature)


class UserView:
    def __init__(self, log: Any, user: str) -> None:
        self._log, self._user, self.tenant = log, user, log.tenant

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or not hasattr(type(self._log), name):
            raise AttributeError(name)
        if name == "columns":  # it reads no data
            return self._log.columns  # type: ignore[no-any-return]
        if name not in _WITHIN_USER:
            raise ForbiddenError(f"access is limited to one user, and `{name}` reaches the whole tenant")
        method = getattr(type(self._log), name)

        def within_user(*given: Any, **named: Any) -> Any:
            call = _signature(method).bind(self._log, *given, **named)
            if call.arguments.get("user") not in (None, self._user):
                raise ForbiddenError("access is limited to one user, and this names another")
            if name not in _USER_OR_SESSION or call.arguments.get("session") is None:
                call.arguments["user"] = self._user
            return method(*call.args, **call.kwargs)

        return within_user
