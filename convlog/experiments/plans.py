"""Keeps a tenant's experiments, as events of one session that has no user.

A plan holds an experiment's settings, and its calls as opaque ids. It holds nobody's words or name, not even the search
that chose the calls. All that was said lies in the trials, which are erased with their users.
"""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

import msgspec

from convlog.domain.events import Emitted, Started
from convlog.errors import ConflictError
from convlog.projecting.plugins import Plugins
from convlog.repository import batches
from convlog.repository.handles import SessionRef, TenantRef
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import SESSION
from convlog.session import Session

PLANNED, RAN = "convlog.experiment-planned", "convlog.experiment-ran"


class Place(NamedTuple):
    """Where a recorded call is."""

    writer: int  # the stream that made it
    version: int
    holder: int  # the stream that it is read from: the writer, or a fork that inherits it


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    model: str | None = None  # None keeps each call's own
    instructions: str | None = None
    change: str | None = None  # here and in `check`, a function's name
    check: str | None = None
    judge: str | None = None
    judge_model: str | None = None


class ExperimentInfo(Settings, frozen=True, kw_only=True):
    """An experiment's settings, and how its last run ended."""

    name: str
    created: datetime
    actor: str | None
    calls: int
    counts: dict[str, int] = {}  # the calls of each status


class Plan(NamedTuple):
    info: ExperimentInfo
    digest: str  # of the name and the settings as they were given, since masking may change the stored ones
    places: list[Place]
    apis: list[str]
    version: int = 0  # of the experiments' session when the plan was read

    def trial_id(self, tenant: Tenant, place: Place) -> str:
        """The same in every run, which is how a run finds the work of an earlier one."""
        return "trial-" + tenant.fingerprint(f"{self.digest} {place.writer} {place.version}".encode())


class _Stored(msgspec.Struct):
    settings: Settings
    created: datetime
    digest: str
    places: str
    apis: list[str]


class Catalogue:
    def __init__(self, ref: TenantRef, tenant: Tenant, plugins: Plugins) -> None:
        self._tenant = tenant
        self._session = Session(SessionRef(ref, "experiments-" + tenant.fingerprint(b"experiments"), None), plugins)

    def plan(self, name: str, settings: Settings, change_code: str, now: datetime, actor: str | None) -> Plan:
        """The stored plan of this name, which must have these settings, or else a new one that has no calls yet."""
        digest = self._tenant.fingerprint(msgspec.json.encode([name, settings, change_code]))
        version, found = self._session.version, self.find(name)
        if found and found.digest != digest:
            other = [
                field for field in Settings.__struct_fields__ if getattr(found.info, field) != getattr(settings, field)
            ]
            raise ConflictError(
                f"experiment {name!r} began with other settings ({', '.join(other) or 'the code of change'}); "
                "resume it with the same ones, or choose another name"
            )
        info = ExperimentInfo(**msgspec.structs.asdict(settings), name=name, created=now, actor=actor, calls=0)
        return (found or Plan(info, digest, [], []))._replace(version=version)

    def find(self, name: str) -> Plan | None:
        event = self._session.latest(PLANNED, name)
        return _plan(event) if event else None

    def save(self, plan: Plan) -> None:
        """Refuses if another process has stored a plan of this name since `plan` was read."""
        info, session = plan.info, self._session
        if not session.exists:
            batches.start(self._tenant, SESSION, Started(id=session.id, trial=True))
        settings = msgspec.convert(info, Settings, from_attributes=True)
        places = " ".join(":".join(f"{number:x}" for number in place) for place in plan.places)
        data = msgspec.to_builtins(_Stored(settings, info.created, plan.digest, places, plan.apis))
        protocol = ("created", "digest", "places", "apis")
        while True:
            seen, stored = session.version, session.latest(PLANNED, info.name)
            if stored and stored.version > plan.version:
                raise ConflictError(f"another process has just planned experiment {info.name!r}; run this again")
            try:
                session.emit(PLANNED, data, key=info.name, protocol=protocol, expect=seen, actor=info.actor)
            except ConflictError:
                if session.version == seen:
                    raise
            else:
                return

    def note_run(self, name: str, counts: dict[str, int], actor: str | None) -> None:
        self._session.emit(RAN, counts, key=name, protocol=list(counts), actor=actor)

    def all(self) -> list[ExperimentInfo]:
        """Newest first."""
        found: dict[str | None, ExperimentInfo] = {}
        for event in self._session.events():
            if isinstance(event, Emitted) and event.kind == PLANNED:
                found[event.key] = _plan(event).info
            elif isinstance(event, Emitted) and event.kind == RAN and event.key in found:
                found[event.key] = msgspec.structs.replace(found[event.key], counts=event.data)
        return list(found.values())[::-1]


def counted(statuses: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(statuses).items()))


def _plan(event: Emitted) -> Plan:
    stored = msgspec.convert(event.data, _Stored)
    places = [Place(*(int(number, 16) for number in place.split(":"))) for place in stored.places.split()]
    settings = msgspec.structs.asdict(stored.settings)
    info = ExperimentInfo(
        **settings, name=event.key or "", created=stored.created, actor=event.actor, calls=len(places)
    )
    return Plan(info, stored.digest, places, stored.apis)
