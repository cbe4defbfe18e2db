"""How long tools take, and how often they fail."""

from collections.abc import Iterator
from datetime import date, datetime
from typing import Any

import convlog
from convlog import events


class Tools(convlog.Table):
    """A row for each run that ended. `duration` is in seconds, from the logging of its start to that of its end."""

    name, version = "tools", 1
    kinds = {"tool-finished"}
    columns = {
        "day": date,
        "time": datetime,
        "user": str,
        "actor": str,
        "tool": str,
        "call_id": str,
        "started": int,
        "duration": float,
        "failed": bool,
        "error": str,
    }
    indexes = ["day"]

    def rows(self, event: events.ToolFinished) -> Iterator[dict[str, Any]]:
        row = {name: getattr(event, name) for name in ("time", "user", "actor", "tool", "call_id", "duration", "error")}
        yield row | {"day": event.time.date(), "started": event.about, "failed": event.error is not None}
