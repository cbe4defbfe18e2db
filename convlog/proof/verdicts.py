"""Keeps the result of a verification, and damage met since, on the administrative record, where every process sees it.

The record outlives erasure, so a failed row is stored as an opaque id, a version and a cause without any name.
"""

import ast
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Literal

import msgspec
from msgspec.structs import replace

from convlog.domain.events import Administered
from convlog.errors import TamperedError
from convlog.privacy import targets
from convlog.projecting import feed, queries
from convlog.proof.verify import Verification
from convlog.repository import admin
from convlog.repository.overview import BEGAN, DAMAGE
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import ADMIN, SESSION, USER

_MOST_ROWS = 200
_QUOTED = r"""(?<!\w)(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""  # a name, as `repr` writes it
_OF_USER = re.compile(rf" \(user ({_QUOTED})\)$")

_StoredRow = tuple[int, int | None, str]  # its stream or 0, its version, and the cause


class FailedRow(msgspec.Struct, frozen=True):
    """A row that failed a check. Whoever has since been erased is no longer named."""

    session: str | None
    user: str | None
    version: int | None
    cause: str
    found: datetime


class Verdict(msgspec.Struct, frozen=True):
    """The last verification on record, and what has become of it. `time` is None if only damage is on record."""

    state: Literal["verified", "outdated", "damaged"]  # "outdated" once a removal or a key change has rewritten rows
    failed: list[FailedRow]  # up to 200 that it found, and then those that were met later
    time: datetime | None = None
    actor: str | None = None
    sessions: int = 0
    events: int = 0
    problems: int = 0
    proved: str = ""
    later: int = 0  # events that were written since it began, which it may not cover


def recorded(tenant: Tenant, request: Administered, verify: Callable[[], Verification]) -> Verification:
    """Verify, and put the result on record. A record that is too damaged to take it does not hide the report."""
    meta = None
    with suppress(TamperedError):
        meta = {BEGAN: admin.last_number(tenant), "position": feed.safe_end(tenant).position}
    report = verify()
    if meta:
        data = {"sessions": report.sessions, "events": report.events, "problems": len(report.problems)}
        rows = [_stored(tenant, problem) for problem in report.problems[:_MOST_ROWS]]
        with suppress(TamperedError):
            admin.record(tenant, replace(request, data=data, meta=meta | {"proved": report.proved, "rows": rows}))
    return report


def note_damage(tenant: Tenant, request: Administered, problem: TamperedError) -> None:
    """A row that is already known to have failed adds no entry, however often it is read."""
    row = _stored(tenant, problem)
    with admin.locked(tenant):
        state = admin.overview(tenant)
        entries = admin.at(tenant, filter(None, [state.verified, *state.damage]))
        if len(state.damage) < _MOST_ROWS and row[:2] not in (each[:2] for e in entries for each in _rows(e)):
            data = None if problem.version is None else {"version": problem.version}
            admin.record(tenant, replace(request, targets=[row[0]] if row[0] else [], data=data, meta={"rows": [row]}))


def standing(tenant: Tenant) -> Verdict | None:
    state = admin.overview(tenant)
    entries = list(admin.at(tenant, filter(None, [state.verified, *state.damage])))
    failed = [_named(tenant, row, entry.time) for entry in entries for row in _rows(entry)]
    last = next((entry for entry in entries if entry.action != DAMAGE), None)
    if last is None or last.meta is None:
        return Verdict("damaged", failed) if failed else None
    own = tenant.row_named(ADMIN, "")
    return Verdict(
        "damaged" if failed else "outdated" if state.rewritten > state.began else "verified",
        failed,
        last.time,
        last.actor,
        proved=last.meta["proved"],
        later=queries.count_after(tenant.store, tenant.id, last.meta["position"], but=own.id if own else 0),
        **last.data,
    )


def _rows(entry: Administered) -> list[_StoredRow]:
    return [(stream, version, cause) for stream, version, cause in (entry.meta or {}).get("rows", ())]


def _stored(tenant: Tenant, problem: TamperedError) -> _StoredRow:
    row = None
    with suppress(TamperedError):
        if problem.session is not None:
            row = targets.find(tenant, SESSION, problem.session)
        elif user := _OF_USER.search(problem.cause):
            row = targets.find(tenant, USER, ast.literal_eval(user[1]))
    return row.id if row else 0, problem.version, re.sub(_QUOTED, "…", _OF_USER.sub("", problem.cause))


def _named(tenant: Tenant, row: _StoredRow, found: datetime) -> FailedRow:
    (id, version, cause), stream = row, None
    with suppress(TamperedError):  # the damage may be to the name itself
        stream = tenant.streams([id]).get(id) if id else None
    session = stream.handle if stream and stream.session else None
    return FailedRow(session, stream.name if stream and stream.type == USER else None, version, cause, found)
