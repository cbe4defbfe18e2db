"""The spend and the feedback of a whole tenant. Both are read from the log, so they need no stored table."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import date, datetime

from convlog.domain import feedback, spending, values
from convlog.domain.events import Event, FeedbackGiven, ModelAnswered
from convlog.domain.feedback import Feedback
from convlog.domain.spending import Group, Spend, Sums, Tally
from convlog.errors import InvalidInputError
from convlog.progress import Counter, Progress
from convlog.projecting import feed
from convlog.projecting.owners import with_user
from convlog.repository import admin, rated
from convlog.repository.handles import LogMethods, SessionRef
from convlog.repository.tenant import Tenant

_DAY_MICROS = 86_400 * 10**6
_EPOCH = date(1970, 1, 1).toordinal()


class Summaries(LogMethods):
    def usage(
        self,
        by: str | Collection[str] = "day",
        *,
        user: str | None = None,
        since: date | None = None,
        until: date | None = None,
        progress: Progress | None = None,
    ) -> list[Spend]:
        """Tokens and cost, added up `by` any of day, model, user and purpose, or by nothing for one total.

        The days are in UTC, from `since` and before `until`. Erased calls count too, for no user.
        """
        by, user = [by] if isinstance(by, str) else by, values.optional_name(user, "user")
        if not values.is_names(by) or not set(by) <= set(Group._fields):
            raise InvalidInputError(f"by takes any of {', '.join(Group._fields)}, not {values.shown(by)}")
        days = range(_ordinal(since, "since", 1), _ordinal(until, "until", date.max.toordinal() + 1))
        tenant, totals, wanted = self._ref.find(), Tally(), [name in by for name in Group._fields]
        for group, sums in _spent(tenant, days, user, Counter(progress)) if tenant else ():
            totals.add(Group._make(part if keep else None for part, keep in zip(group, wanted, strict=True)), sums)
        return totals.spends()

    def feedback(
        self,
        *,
        session: str | None = None,
        name: str | None = None,
        user: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> list[Feedback]:
        """The feedback that stands in a session, inherited feedback too, or else in all. The oldest comes first.

        It was given from `since`, and before `until`.
        """
        name, user = values.optional_name(name, "name"), values.optional_name(user, "user")
        first, last = values.period(since, until)
        events: Iterable[Event] = ()
        if session is not None:
            head = SessionRef(self._ref, values.name(session, "session"), user).require()
            events = (with_user(event, head.state.user) for event in rated.given(head))
        elif tenant := self._ref.find():
            found = feed.Reader(tenant, [FeedbackGiven.kind], (first, 2**63)).events(0, feed.safe_end(tenant).position)
            events = (each.event for each in found if not each.stream.deleted and user in (None, each.event.user))
        given = (each for each in events if isinstance(each, FeedbackGiven) and name in (None, each.name))
        return [each for each in feedback.standing(given) if first <= values.to_micros(each.time, "time") < last]


def _ordinal(day: date | None, what: str, default: int) -> int:
    if day is not None and type(day) is not date:
        raise InvalidInputError(f"{what} must be a date, not {values.shown(day)}")
    return day.toordinal() if day else default


def _spent(tenant: Tenant, days: range, user: str | None, counter: Counter) -> Iterator[tuple[Group, Sums]]:
    """Each call counts once, also if its session is erased meanwhile.

    The erasures are read last, and each one's totals take the place of whatever was read of the sessions that it lists.
    """
    period = ((days.start - _EPOCH) * _DAY_MICROS, (days.stop - _EPOCH) * _DAY_MICROS)
    by_stream, groups = defaultdict[int, Tally](Tally), dict[Group, Group]()
    for found in feed.Reader(tenant, [ModelAnswered.kind], period).events(0, feed.safe_end(tenant).position):
        counter.add(1)
        if isinstance(call := found.event, ModelAnswered):
            group = Group(call.time.date(), call.model or None, None if call.trial else call.user, call.purpose)
            if user in (None, group.user):
                by_stream[found.stream.id].add(groups.setdefault(group, group), Sums.of(call))
    ended = admin.overview(tenant).ended  # what an erased tenant spent is not the next one's, of the same name
    for entry in admin.receipted(tenant) if user is None else ():
        if (
            entry.version > ended
            and entry.action in admin.ERASING
            and (totals := (entry.data or {}).get(spending.ERASED_USAGE))
        ):
            for stream in entry.targets:
                by_stream.pop(stream, None)
            yield from (each for each in spending.from_data(totals) if each[0].day and each[0].day.toordinal() in days)
    for tally in by_stream.values():
        yield from tally.items()
