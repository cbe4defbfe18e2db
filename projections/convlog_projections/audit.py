"""Who did what, and when."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

import msgspec

import convlog
from convlog import Transcript, events

Row = dict[str, Any]

_OF_A_MESSAGE = ("message-appended", "tool-called", "tool-answered", "provider-called", "provider-answered")
_BEGINNINGS = {"approval-requested": "waiting", "tool-started": "open"}


class Audit(convlog.Table):
    """A row for each event, and one for each tool call and tool result in a message.

    `status` depends on later events, so `view()` fills it in: a tool call is "open" or "answered", a result that has
    no call is "unmatched", and whatever was undone is "retracted". A request for approval and a tool's start take the
    status of their outcome, and until then are "waiting" and "open". A result that is marked as an error is "failed".
    """

    name, version = "audit", 4
    keeps_deleted = True
    columns = {
        "time": datetime,
        "user": str,
        "actor": str,
        "action": str,
        "role": str,
        "tool": str,
        "call_id": str,
        "detail": str,
        "about": int,
        "status": str,
    }

    def rows(self, event: convlog.Event) -> Iterator[Row]:
        base = {"time": event.time, "user": event.user, "actor": event.actor, "action": event.kind}
        if not isinstance(event, events.MessageAppended):
            yield base | _describe(event)
            return
        base["role"] = event.reading.role
        if event.place != event.version:
            yield base | {"action": "message-replaced", "detail": f"message {event.place}", "about": event.place}
        parts = convlog.message_parts(event.message, event.meta)
        steps = [part for part in parts if part.kind in ("call", "result")]
        said = "\n".join(part.text for part in parts if part.kind == "text")
        if said or not steps:
            yield base | {"detail": said or ", ".join(f"[{part.name or part.kind}]" for part in parts)}
        for step in steps:
            action = f"{'provider' if step.hosted else 'tool'}-{'called' if step.kind == 'call' else 'answered'}"
            row = {"action": action, "tool": step.name or None, "call_id": step.id, "detail": step.text}
            yield base | row | {"status": "failed" if step.failed else None}

    def result(self, rows: list[Row]) -> list[Row]:
        by_version = {version: list(group) for version, group in groupby(rows, itemgetter("version"))}
        transcript, calls = Transcript(lambda event: by_version[event.version]), _Calls()
        failed = [row for row in rows if row["status"] == "failed"]
        for group in by_version.values():
            first = group[0]
            if first["action"] in _BEGINNINGS:
                first["status"] = _BEGINNINGS[first["action"]]
            elif first["action"] in ("approval-decided", "tool-finished"):
                if beginning := by_version.get(first["about"]):  # a view of part of the session may lack it
                    beginning[0]["status"] = first["status"]
            elif change := _change(first):
                for undone in reversed(list(chain.from_iterable(transcript.apply(change)))):
                    calls.retract(undone)
                for row in group:
                    calls.add(row, change.place if isinstance(change, events.MessageAppended) else first["version"])
        calls = _Calls()  # an edit can change any later pair, so what stands is paired again, in the transcript's order
        for place, group in zip(transcript.places, transcript.kept, strict=True):
            for row in group:
                calls.add(row, place)
        for row in failed:
            if row["status"] != "retracted":
                row["status"] = "failed"
        return rows


class _Calls:
    """Pairs each result with the nearest open call before it. Ids repeat, so they alone cannot do that."""

    def __init__(self) -> None:
        self._open: dict[str, list[Row]] = defaultdict(list)  # for each id, in the transcript's order
        self._order: dict[int, tuple[int, int]] = {}  # these two go by the identity of a row
        self._partners: dict[int, Row] = {}

    def add(self, row: Row, place: int) -> None:
        """`place` is where the row's message stands in the transcript."""
        if row["action"] == "tool-called":
            self._order[id(row)] = (place, len(self._order))
            self._reopen(row)
        elif row["action"] == "tool-answered":
            if (call := self._take_nearest(row["call_id"], place)) is None:
                row.update(status="unmatched", tool=None, about=None)
                return
            call["status"] = "answered"
            row.update(status=None, tool=call["tool"], about=call["version"])
            self._partners |= {id(row): call, id(call): row}

    def retract(self, row: Row) -> None:
        if partner := self._partners.pop(id(row), None):
            del self._partners[id(partner)]
            if partner["action"] == "tool-called":
                self._reopen(partner)
            else:
                partner["status"] = "unmatched"
        elif row["action"] == "tool-called":
            calls = self._open[row["call_id"]]
            del calls[bisect_left(calls, self._order[id(row)], key=self._place)]
        row["status"] = "retracted"

    def _reopen(self, call: Row) -> None:
        call["status"] = "open"
        insort(self._open[call["call_id"]], call, key=self._place)

    def _take_nearest(self, call_id: str, place: int) -> Row | None:
        """Of the nearest message up to a place that has open calls with this id, the first such call."""
        calls = self._open[call_id]
        if not (end := bisect_left(calls, (place + 1, 0), key=self._place)):
            return None
        return calls.pop(bisect_left(calls, (self._place(calls[end - 1])[0], 0), key=self._place))

    def _place(self, call: Row) -> tuple[int, int]:
        return self._order[id(call)]


def _change(row: Row) -> convlog.Event | None:
    """The change to the transcript that an event's first row stands for."""
    version, about = row["version"], row["about"]
    match row["action"]:
        case "retracted":
            return events.Retracted(keep=about)
        case "message-removed":
            return events.MessageRemoved(removes=about, next=0)
        case "message-replaced":
            return events.MessageReplaced(raw=msgspec.Raw(), version=version, replaces=about)
    return events.MessageAppended(raw=msgspec.Raw(), version=version) if row["action"] in _OF_A_MESSAGE else None


def _describe(event: convlog.Event) -> Row:
    match event:
        case events.Started():
            return {"detail": f"for {event.user}" if event.user and not event.anonymous else "anonymous"}
        case events.Forked():
            sandbox = "" if event.sandbox is None else ", as a sandbox"
            return {"detail": f"from {event.parent}{sandbox}", "about": event.version - 1}
        case events.Retracted():
            return {
                "detail": f"messages after version {event.keep}" if event.keep else "all messages",
                "about": event.keep,
            }
        case events.MessageRemoved():
            return {"detail": f"message {event.removes}", "about": event.removes}
        case events.Confirmed():
            places = [place for place in event.copies if place]
            return {"detail": f"messages {', '.join(map(str, places))}", "about": places[-1]}
        case events.Reduced():
            return {"detail": event.summary, "about": event.through}
        case events.FactWithdrawn():  # it stores no value, and reads as `forgotten`
            return {"detail": f"{'restored' if event.restores else 'withdrew'} {event.name}"}
        case events.ProfileUpdated():
            detail = f"forgot {event.name}" if event.forgotten else f"{event.name} = {_json(event.value)}"
            return {"detail": detail, "about": event.about}
        case events.Labelled():
            labels = {"title": event.title, "archived": event.archived}
            return {
                "detail": ", ".join(f"{name} = {_json(value)}" for name, value in labels.items() if value is not None)
            }
        case events.Assigned():
            return {"detail": f"to {event.user}"}
        case events.Claimed():
            return {"detail": event.name}
        case events.ApprovalRequested():
            detail = event.arguments + (f" ({event.reason})" if event.reason else "")
            return {"tool": event.tool, "call_id": event.id, "detail": detail}
        case events.ApprovalDecided():
            verdict = "approved" if event.approved else "denied"
            detail = verdict + (f": {event.comment}" if event.comment else "")
            return {"tool": event.tool, "call_id": event.id, "detail": detail, "about": event.about, "status": verdict}
        case events.ToolStarted():
            detail = event.arguments + (f" (approval {event.approval}, by {event.approver})" if event.approval else "")
            return {"tool": event.tool, "call_id": event.call_id, "detail": detail}
        case events.ToolFinished():
            status, said = ("finished", event.result) if event.error is None else ("failed", event.error)
            return {
                "tool": event.tool,
                "call_id": event.call_id,
                "detail": said,
                "about": event.about,
                "status": status,
            }
        case events.FeedbackGiven():
            score = "withdrawn" if event.withdrawn else None if event.score is None else f"{event.score:g}"
            subject = event.name + (f" by {event.author}" if event.author else "")
            return {"detail": ": ".join(filter(None, (subject, score, event.comment))), "about": event.about}
        case events.ModelCalled():
            notes = [event.model, event.purpose and f"for {event.purpose}", event.retry and f"retry {event.retry}"]
            return {"detail": ", ".join(note for note in notes if note)}
        case events.ModelAnswered():
            tokens = "tokens not reported" if event.usage.total is None else f"{event.usage.total} tokens"
            outcome = event.error or ("interrupted" if event.interrupted else tokens)
            if event.error and event.status and str(event.status) not in event.error:
                outcome = f"HTTP {event.status}: {outcome}"
            return {"detail": outcome, "about": event.call, "status": "failed" if event.error else None}
        case events.Emitted():
            return {"detail": _json(event.data), "about": event.about}
    return {}


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
