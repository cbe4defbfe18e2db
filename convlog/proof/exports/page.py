"""The HTML that a person reads. It is written as events come, runs no script and loads nothing."""

import html
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from convlog.domain import events
from convlog.domain.events import Event, MessageAppended, Recorded, Retracted
from convlog.domain.values import from_micros
from convlog.proof.exports.lineage import Lineage
from convlog.proof.exports.standing import StandingEvents
from convlog.recording.bodies import Body

START = b"<!doctype html>\n"

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
_HIDDEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")  # controls and overrides
_NOT_SHOWN = (
    "origin",
    "started_micros",
    "actor",
    "kind",
    "texts",
    "parts",
    "digests",
    "previous",
    "earlier",
    "next",
    "revision",
    "replaces",
)
_TITLES = {
    events.Started: "Started",
    events.Forked: "Forked from another session",
    events.Retracted: "Messages taken back",
    events.MessageRemoved: "A message taken back",
    events.Confirmed: "Recorded messages saved by the application",
    events.Reduced: "Summarised",
    events.ProfileUpdated: "Fact",
    events.FactWithdrawn: "Fact withdrawn",
    events.FactReturned: "Fact returned to another value",
    events.Switched: "Made the current branch",
    events.Labelled: "Labelled",
    events.Assigned: "Given a user",
    events.FeedbackGiven: "Feedback",
    events.Claimed: "Claimed",
    events.ModelCalled: "Request to the model",
    events.ModelAnswered: "Response from the model",
    events.Redacted: "Redaction",
}


def text(value: object) -> str:
    """Any value as text in a page. What would be invisible, or would reorder its neighbours, is shown escaped."""
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S} UTC"
    plain = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return _HIDDEN.sub(lambda match: f"<mark>{match[0].encode('unicode_escape').decode()}</mark>", html.escape(plain))


def payload(event: Event) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(event))
    return {name: value for name, value in fields.items() if name not in events.ROW_FIELDS}


class HtmlPage:
    def __init__(self, write: Callable[[bytes], object], title: str) -> None:
        self._write, self._standing = write, StandingEvents()
        self._sections: list[Lineage[tuple[int, str]]] = []  # each with its number and its title
        self._transcripts: list[StandingEvents] = []  # one for each section
        write(START)
        self.html(
            f'<html lang="en"><meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
            f'<meta name="viewport" content="width=device-width, initial-scale=1"><title>{html.escape(title)}</title>\n'
            f"<style>\n{Path(__file__).with_suffix('.css').read_text('utf-8')}</style>\n<h1>{text(title)}</h1>"
        )

    def html(self, markup: str) -> None:
        self._write(markup.encode() + b"\n")

    def note(self, words: str) -> None:
        self.html(f'<p class="note">{text(words)}</p>')

    def fields(self, fields: Mapping[str, object]) -> None:
        self.html(_fields(fields))

    def section(self, title: str, continues: tuple[int, int] | None = None) -> int:
        """Start a section and return its index. A fork `continues` the section at an index, from a version."""
        parent, base = (self._sections[continues[0]], continues[1]) if continues else (None, -1)
        self._sections.append(section := Lineage((len(self._sections) + 1, title), parent, base))
        self._standing = StandingEvents(self._transcripts[continues[0]] if continues else None, base)
        self._transcripts.append(self._standing)
        self.html(f"<h2>{text(title)}</h2>")
        if section.source:
            above = f"{self._link(base)} of <bdi>{text(section.source.value[1])}</bdi>"
            self.html(f'<p class="note">Its earlier events are above: it goes on from {above}.</p>')
        return len(self._sections) - 1

    def event(self, event: Event, body: Body | None = None, *remarks: str) -> None:
        fields, style, marks = payload(event), "", list(remarks)
        if isinstance(event, MessageAppended):
            reading = event.reading
            style, title = "message user" if reading.role == "user" else "message", reading.role or "message"
            content = self._message(event, fields)
            marks += ["interrupted"] * event.interrupted + ["first seen in a request"] * event.supplied
            marks += [f"replaces v{event.place}"] * (event.place != event.version)
            if event.source_micros is not None:
                marks.append(f"imported {text(from_micros(event.micros))}")
        else:
            title = _TITLES.get(type(event), event.kind)
            content = self._other(event, fields, body)
        marks += ["redacted"] if event.masked else []
        facts = [f"<b><bdi>{text(title)}</bdi></b>", f"v{event.version}", text(event.time)]
        facts += [f"by <bdi>{text(event.actor)}</bdi>"] if event.actor else []
        if isinstance(event, MessageAppended | events.ModelAnswered) and event.call:
            facts.append(f"answers request {self._link(event.call)}")
        header = " · ".join([*facts, *(f"<mark>{text(mark)}</mark>" for mark in marks)])
        self.html(f'<article id="{self._id(event.version)}" class="{style}"><header>{header}</header>{content}')
        if isinstance(event, Retracted) and event.keep < self._sections[-1].base:
            after = f" after {self._link(event.keep)}" if event.keep else ""
            self.html(f'<p class="note">This fork no longer has the messages that it inherited{after}.</p>')
        gone = self._standing.apply(event)
        if gone:  # they are already written, so a rule marks them
            self.html(f'<p class="note">No longer in the transcript: {", ".join(map(self._link, gone))}</p><style>')
            for version in gone:
                inherited = version <= self._sections[-1].base  # then it may still stand where it is shown
                place, when = (" b", "in a fork") if inherited else ("", f"at v{event.version}")
                self.html(f'#{self._id(version)} header{place}::after {{ content: " · taken back {when}"; }}')
        self.html("</style></article>" if gone else "</article>")

    def _message(self, event: MessageAppended, fields: dict[str, Any]) -> str:
        reading, message = event.reading, fields["message"]
        parts = [f'<div class="text">{text(reading.text)}</div>'] if reading.text else []
        parts += [f"<pre>calls {text(call.name)}({text(call.arguments)})</pre>" for call in reading.calls]
        if message != {"role": reading.role, "content": reading.text}:
            parts.append(_folded("The whole message", bytes(event.raw).decode()))
        more: dict[str, Any] = {name: fields[name] for name in ("meta", "idempotency_key") if name in fields}
        return "".join(parts) + _fields(more)

    def _other(self, event: Event, fields: dict[str, Any], body: Body | None) -> str:
        if isinstance(event, events.ModelAnswered):
            fields["usage"] = fields.get("usage") or "unknown"
        content = _fields({name: value for name, value in fields.items() if name not in (*_NOT_SHOWN, "call")})
        if isinstance(event, events.Redacted):
            masked = ", ".join(f"v{version}" for version in event.digests)
            content += _fields({"masks": masked or "events that this session inherited"})
        if body:
            label = "The exact body" if body.exact else "The body, with a redaction or a credential masked"
            content += _folded(label, body.content.decode(errors="backslashreplace"))
        elif isinstance(event, Recorded):
            content += (
                '<p class="note">Not written out here: it repeats earlier events. Export this version for it.</p>'
            )
            content += _folded("Its new text", "\n".join(event.texts))
        return content

    def _id(self, version: int) -> str:
        return f"s{self._sections[-1].holder(version).value[0]}v{version}"

    def _link(self, version: int) -> str:
        return f'<a href="#{self._id(version)}">v{version}</a>'


def _fields(fields: Mapping[str, object]) -> str:
    rows = "".join(f"<dt>{text(name)}</dt><dd>{text(value)}</dd>" for name, value in fields.items())
    return rows and f"<dl>{rows}</dl>"


def _folded(label: str, content: str) -> str:
    return f"<details><summary>{label}</summary><pre>\n{text(content)}</pre></details>"
