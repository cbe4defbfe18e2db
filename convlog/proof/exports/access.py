"""All that is held about a user or a session, as a ZIP file: `record.html` to read, and `record.json` to parse."""

import zipfile
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import IO, Any

import msgspec
from msgspec.structs import replace

from convlog.domain import facts
from convlog.domain.events import Event, FactReturned, ProfileUpdated
from convlog.progress import Counter
from convlog.proof.exports import page
from convlog.proof.exports.bodies import Room, Speller
from convlog.proof.exports.page import HtmlPage
from convlog.proof.exports.reports import Export
from convlog.proof.exports.standing import StandingEvents
from convlog.proof.exports.subjects import Subject
from convlog.recording.bodies import Body
from convlog.repository import users
from convlog.repository.listing import SessionInfo
from convlog.stores.records import StreamRow

Write = Callable[[bytes], object]


class Archive:
    """The events are read once for each file, since a ZIP file is written one member at a time."""

    def __init__(self, subject: Subject, now: datetime, counter: Counter) -> None:
        self._subject, self._tenant, self._now, self._counter = subject, subject.tenant, now, counter
        self._user = users.current(self._tenant, subject.name) if subject.user else None
        self._memory = facts.to_values(self._user.profile) if self._user else {}
        self._families: dict[int, Room] = {}  # by their first session, in the member that is being written
        self.report = Export(sessions=len(subject.sessions))

    def write(self, file: IO[bytes]) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            for name, fill in (("record.html", self._html), ("record.json", self._json)):
                info = zipfile.ZipInfo(name, max(self._now.timetuple()[:6], (1980, 1, 1, 0, 0, 0)))
                info.compress_type = zipfile.ZIP_DEFLATED
                self._families.clear()
                with archive.open(info, "w", force_zip64=True) as member:
                    fill(member.write)

    def _html(self, write: Write) -> None:
        subject = self._subject
        shown = HtmlPage(write, f"What is held {'about' if subject.user else 'in session'} {subject.name}")
        shown.note("Messages that were taken back are included, and marked. record.json holds the same, for programs.")
        shown.fields({"exported": self._now, "sessions": len(subject.sessions)})
        if subject.user:
            shown.section("What is remembered now")
            shown.fields(self._memory or {"nothing": ""})
            shown.section("How that changed")
            for fact in self._facts():
                change = "forgotten" if fact.forgotten else f"set to {page.text(fact.value)}"
                source = f" in session {page.text(fact.session)}" if fact.session else ""
                shown.html(
                    f'<div class="text">{page.text(fact.time)}{source}: <b>{page.text(fact.name)}</b> {change}</div>'
                )
            shown.section("Outside any session")
            for event, _ in self._events(subject.user):
                shown.event(event)
        sections: dict[int, int] = {}
        for info, row in subject.sessions:
            continues = (sections[row.parent], row.base) if row.parent in sections else None
            heading = f"{'Deleted session' if row.is_gone else 'Session'} {info.id}"
            sections[row.id] = shown.section(heading + (f": {info.title}" if info.title else ""), continues)
            for event, body in self._events(row):
                shown.event(event, body, *([f"inherited from {event.session}"] if event.version <= row.base else []))

    def _json(self, write: Write) -> None:
        subject = self._subject
        head = {"format": 1, "exported": self._now, "user": subject.name if subject.user else None}
        write(msgspec.json.encode(head | {"memory": self._memory})[:-1] + b',\n"facts":')
        _list(write, ({"session": fact.session, **_described(fact)} for fact in self._facts()))
        write(b',\n"events":')
        _list(write, self._counted(subject.user, StandingEvents(), []) if subject.user else iter(()))
        write(b',\n"sessions":[')
        parents: dict[int, StandingEvents] = {}
        for number, (info, row) in enumerate(subject.sessions):
            write(b",\n" if number else b"\n")
            transcript = StandingEvents(parents.get(row.parent), row.base)
            if row.id in subject.opened:
                parents[row.id] = transcript
            self._session(write, info, row, transcript)
        write(b"]}\n")

    def _session(self, write: Write, info: SessionInfo, row: StreamRow, transcript: StandingEvents) -> None:
        retracted: list[int] = []
        deleted = b',"deleted":true' if row.is_gone else b""
        write(msgspec.json.encode(info)[:-1] + deleted + b',"events":')
        _list(write, self._counted(row, transcript, retracted))
        write(b',"retracted":' + msgspec.json.encode(sorted(retracted)) + b"}")

    def _counted(self, row: StreamRow, transcript: StandingEvents, retracted: list[int]) -> Iterator[dict[str, Any]]:
        for event, body in self._counter.counting(self._events(row)):
            retracted += transcript.apply(event)
            self.report.events += 1
            self.report.redacted += bool(event.masked)
            spelled = {"body": body.content.decode(errors="backslashreplace"), "exact": body.exact} if body else {}
            yield _described(event) | spelled

    def _events(self, row: StreamRow) -> Iterator[tuple[Event, Body | None]]:
        """Among a user's sessions, inherited events stand once, under the session that wrote them."""
        subject, last = self._subject, row.tip.version
        speller = Speller(subject.reader(row, last), self._families.get(row.root))
        self._families[row.root] = speller.family
        history, first = (subject.own_history(row), row.base + 1) if subject.user else (subject.history(row), 0)
        for event in history.read([(first, last)]):
            yield event, speller.body(event)

    def _facts(self) -> Iterator[ProfileUpdated]:
        found = (
            users.read(self._tenant, user.stream, 1, user.tip.revision, deleted=True) if (user := self._user) else ()
        )
        deleted = {info.id for info, row in self._subject.sessions if row.is_gone}
        for event in found:
            if isinstance(event, FactReturned):
                event = replace(event, source=None)
            if isinstance(event, ProfileUpdated):
                yield replace(event, session=event.stream) if event.stream in deleted else event


def _described(event: Event) -> dict[str, Any]:
    fields = {"version": event.version, "time": event.time, "kind": event.kind} | page.payload(event)
    return fields | {"redacted": True} if event.masked else fields


def _list(write: Write, items: Iterator[object]) -> None:
    write(b"[")
    for number, item in enumerate(items):
        write((b",\n" if number else b"\n") + msgspec.json.encode(item))
    write(b"]")
