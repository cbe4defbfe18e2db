"""Lets the eventsourcing library's stock `ProjectionRunner` and `Follower` read a tenant's log.

They are given convlog's own events, and a topic is an event's kind, such as "message-appended".
"""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

from eventsourcing.application import Application
from eventsourcing.persistence import ApplicationRecorder, Mapper, Notification, Subscription
from eventsourcing.system import Follower
from eventsourcing.utils import Environment, EnvType

import convlog

_POLL_SECONDS = 0.1


class LogApplication(Application[str]):
    """A read-only application. `application()` makes a subclass that reads one log."""

    source: ClassVar[convlog.Log]
    log_section_size = 1000

    def construct_env(self, name: str, env: EnvType | None = None) -> Environment:
        """The runner's settings are for its view. With none, eventsourcing opens no database for this side."""
        return Environment(name, {})

    def construct_mapper(self) -> Mapper[str]:
        return _Mapper(self.construct_transcoder())

    def construct_recorder(self) -> ApplicationRecorder:
        return _Recorder(self.source)

    def lead(self, follower: Follower[Any]) -> None:
        """Make a follower follow this log. Its own mapper would take each kind for an import path."""
        follower.follow(self.name, self.notification_log)
        follower.mappers[self.name] = self.mapper


def application(log: convlog.Log) -> type[LogApplication]:
    """The `application_class` for a log. Views track their position under its name, "convlog:" and the tenant's."""
    if not isinstance(log, convlog.Log):
        raise convlog.InvalidInputError(f"application() takes what convlog.open() returns, not {type(log).__name__}")
    return type("LogApplication", (LogApplication,), {"source": log, "name": f"convlog:{log.tenant}"})


@dataclass(frozen=True)
class _Opened(Notification):
    """The feed has already authenticated and decoded the event, so it travels as it is, and `state` is empty."""

    event: convlog.Event


def _notification(position: int, event: convlog.Event) -> _Opened:
    return _Opened(event.session or "", event.version, event.kind, b"", position, event)


def _refuse(*_arguments: Any, **_options: Any) -> NoReturn:
    raise convlog.InvalidInputError("this application only gives the feed; read and write through log.session()")


class _Mapper(Mapper[str]):
    to_stored_event = _refuse

    def to_domain_event(self, stored_event: Any) -> Any:
        return stored_event.event


class _Recorder(ApplicationRecorder):
    insert_events = select_events = _refuse

    def __init__(self, log: convlog.Log) -> None:
        self.log = log

    def select_notifications(
        self,
        start: int | None,
        limit: int,
        stop: int | None = None,
        topics: Sequence[str] = (),
        *,
        inclusive_of_start: bool = True,
    ) -> list[Notification]:
        after = start - 1 if start and inclusive_of_start else start or 0
        found = self.log.feed(after, kinds=topics or None, limit=limit)
        return [_notification(position, event) for position, event in found if stop is None or position <= stop]

    def max_notification_id(self) -> int | None:
        """The newest positions may hold what the feed leaves out, so this looks ever further back."""
        after, reach = self.log.position(), 1
        while after:
            after, reach = max(0, after - reach), reach * 2
            if newest := max((position for position, _ in self.log.feed(after)), default=None):
                return newest
        return None

    def subscribe(self, gt: int | None = None, topics: Sequence[str] = ()) -> Subscription[ApplicationRecorder]:
        return _Polling(self, gt, topics)


class _Polling(Subscription[ApplicationRecorder]):
    def __init__(self, recorder: _Recorder, gt: int | None, topics: Sequence[str]) -> None:
        super().__init__(recorder, gt, topics)
        self._stopped = threading.Event()
        self._notifications = self._poll(recorder.log, gt or 0)

    def __next__(self) -> Notification:
        if self._stopped.is_set():
            raise StopIteration
        return next(self._notifications)

    def stop(self) -> None:
        super().stop()
        self._stopped.set()

    def _poll(self, log: convlog.Log, after: int) -> Iterator[Notification]:
        while True:
            reached = max(after, log.position())  # so that events of other kinds are passed over only once
            for position, event in log.feed(after, kinds=self._topics or None):
                reached = max(reached, position)
                yield _notification(position, event)
            after = reached
            if self._stopped.wait(_POLL_SECONDS):
                return
