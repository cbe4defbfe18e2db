"""A page of the audit trail, with the statuses that the whole trail would give its rows."""

from typing import Any, NamedTuple

import convlog
from convlog import events
from convlog.server.inspector import chat
from convlog.server.paging import VersionRange

Row = dict[str, Any]

SIZE = 150  # versions to a page
MARGIN = 100  # how far beyond a page a call's result, or a result's call, is looked for
_ENOUGH, _SEARCHED = 50, 5000  # a search for an actor stops at this many rows, or this many versions


class Trail(NamedTuple):
    span: VersionRange
    rows: list[Row]


def page(past: convlog.Past, span: VersionRange) -> Trail:
    """A status that a farther event could change, such as "open", has `unsure` set beside it."""
    rows = _rows(past, span, span)
    statuses = {row["status"] for row in rows}
    before = MARGIN if "unmatched" in statuses or any(map(_lacks_its_tool, rows)) else 0
    after = MARGIN if statuses & {"open", "waiting"} else 0
    seen = VersionRange(past, span.first - before, span.last + after, span.end)
    if (seen.first, seen.last) != (span.first, span.last):
        rows = _rows(past, seen, span)
    messages = [event for event in span.events() if isinstance(event, events.MessageAppended)]
    gone = chat.taken_out(past, messages) if span.last < span.end or _has_edits(rows) else {}
    for row in rows:
        status = row["status"] = "retracted" if row["version"] in gone else row["status"]
        row["unsure"] = (
            seen.first > 0 if status == "unmatched" else status in ("open", "waiting") and seen.last < seen.end
        )
    return Trail(span, rows)


def of_actor(past: convlog.Past, span: VersionRange, actor: str, *, forwards: bool) -> Trail:
    """One actor's rows, from `span` on in one direction. The result's span says which versions were searched."""
    first, last, rows = span.first, span.last, list[Row]()
    while True:
        if any(event.actor == actor for event in span.events()):
            rows += [row for row in page(past, span).rows if row["actor"] == actor]
        first, last = min(first, span.first), max(last, span.last)
        if (last == span.end if forwards else first == 0) or len(rows) >= _ENOUGH or last - first >= _SEARCHED:
            return Trail(VersionRange(past, first, last, span.end), sorted(rows, key=lambda row: row["version"]))
        start = last + 1 if forwards else first - SIZE
        span = VersionRange(past, start, start + SIZE - 1, span.end)


def _rows(past: convlog.Past, seen: VersionRange, kept: VersionRange) -> list[Row]:
    rows = past.at(seen.last).view("audit", seen.first - 1 if seen.first else None)
    return [row for row in rows if kept.first <= row["version"] <= kept.last]


def _lacks_its_tool(row: Row) -> bool:
    return row["action"] == "tool-answered" and not row["tool"]


def _has_edits(rows: list[Row]) -> bool:
    """The table alone cannot tell whether a replacement stands, if its place is on an earlier page."""
    return any(row["action"] == "message-replaced" for row in rows)
