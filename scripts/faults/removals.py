"""Says, by the clock alone, what an erasure, a deletion or a redaction did to a write."""

from collections.abc import Iterable

from faults.journal import Operation


class Removals:
    """Those of some kinds. A user has at most one."""

    def __init__(self, operations: Iterable[Operation], kinds: tuple[str, ...] = ("erase", "delete")) -> None:
        self._by_user = {each.user: each for each in operations if each.kind in kinds}

    def took(self, write: Operation) -> bool:
        removal = self._of(write.user, write.session)
        return removal is not None and removal.outcome == "acknowledged" and write.settled < removal.began

    def raced(self, write: Operation) -> bool:
        """Then it may be there or not."""
        removal = self._of(write.user, write.session)
        return removal is not None and not self.took(write) and write.began < removal.settled

    def spared(self, write: Operation) -> bool:
        return not self.took(write) and not self.raced(write)

    def reached_parent(self, fork: Operation) -> bool:
        """Whether the session that it forked may be gone, and its id another's."""
        removal = self._of(fork.user, fork.parent)
        return removal is not None and fork.began < removal.settled

    def _of(self, user: str, session: str) -> Operation | None:
        removal = self._by_user.get(user)
        return removal if removal and removal.parent in ("", session) else None
