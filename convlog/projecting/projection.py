"""The whole contract for plug-ins. A projection is pure: the same events always give the same view."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal

Row = dict[str, Any]


class Projection:
    name: ClassVar[str]
    version: int = 1  # raise it whenever the code would give another view of the same events
    kinds: ClassVar[Collection[str] | None] = None  # the kinds of event that it receives; None for all


class Fold(Projection):
    """Folds events into one value. It is kept as sealed snapshots, and is fresh on every read.

    With `scope = "user"` it receives that user's fact events only, in their order.
    """

    scope: ClassVar[Literal["session", "user"]] = "session"
    state_type: ClassVar[Any] = Any  # a type that msgspec knows, if the state holds more than dicts, lists and scalars

    def initial(self) -> Any:
        raise NotImplementedError

    def apply(self, state: Any, event: Any) -> Any:
        """Return the next state. Changing `state` in place and returning it is allowed."""
        raise NotImplementedError

    def result(self, state: Any, session: Any) -> Any:
        """What `view()` returns. `session` is the read-only session at that point, or None for `log.view()`."""
        return state


class Table(Projection):
    """Turns each event into rows. convlog adds `tenant`, `session` and `version` to every one."""

    # Each is str, int, float, bool, date, datetime, bytes, Decimal, dict or list; or Words, or an Embedding.
    columns: Mapping[str, Any]
    indexes: ClassVar[Sequence[str | Sequence[str]]] = ()  # for its stored table: a column, or several
    keeps_deleted: ClassVar[bool] = False  # a deleted session's rows stay in its stored table until it is erased
    # Its stored table has hashes for Words and for an Embedding's passages, and leaves `tenant` and `session` null.
    concealed: ClassVar[bool] = False

    def rows(self, event: Any) -> Iterable[Row]:
        raise NotImplementedError

    def result(self, rows: list[Row]) -> Any:
        """What `view()` returns, given a session's rows in order."""
        return rows
