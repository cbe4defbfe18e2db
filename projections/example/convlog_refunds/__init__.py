"""Views of `chat.emit("shop.refund", {"cents": 1250}, about=reply, schema=2)`, found by its entry points."""

from collections.abc import Iterator
from datetime import date
from typing import Any

import convlog

# Schema 1 had whole dollars. The projections below never see it.
UPCASTS = {("shop.refund", 1): lambda data: {"cents": data["dollars"] * 100}}


class Refunds(convlog.Table):
    """A row for each refund. `convlog follow refunds` keeps it as a SQL table."""

    name, version = "refunds", 1
    kinds = {"shop.refund"}
    columns = {"day": date, "user": str, "reply": int, "cents": int}
    indexes = ["day"]

    def rows(self, event: convlog.events.Emitted) -> Iterator[dict[str, Any]]:
        yield {"day": event.time.date(), "user": event.user, "reply": event.about, "cents": event.data["cents"]}


class Refunded(convlog.Fold):
    """How many dollars a session has refunded."""

    name, version = "refunded", 1
    kinds = {"shop.refund"}

    def initial(self) -> int:
        return 0

    def apply(self, state: int, event: convlog.events.Emitted) -> int:
        return state + event.data["cents"]

    def result(self, state: int, session: object) -> float:
        return state / 100
