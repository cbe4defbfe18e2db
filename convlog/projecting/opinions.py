"""The feedback of a whole tenant, read from the log."""

from datetime import datetime

from convlog.domain import feedback, values
from convlog.domain.events import FeedbackGiven
from convlog.domain.feedback import Feedback
from convlog.projecting import feed
from convlog.repository.handles import LogMethods


class Opinions(LogMethods):
    def feedback(
        self,
        *,
        name: str | None = None,
        user: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> list[Feedback]:
        """The feedback that stands in all sessions, oldest first. It was given from `since`, and before `until`."""
        name, user = values.optional_name(name, "name"), values.optional_name(user, "user")
        first, last = values.period(since, until)
        if (tenant := self._ref.find()) is None:
            return []
        found = feed.Reader(tenant, [FeedbackGiven.kind]).events(0, feed.safe_end(tenant).position)
        given = (each.event for each in found if not each.stream.deleted and user in (None, each.event.user))
        standing = feedback.standing(each for each in given if isinstance(each, FeedbackGiven))
        return [
            each
            for each in standing
            if name in (None, each.name) and first <= values.to_micros(each.time, "time") < last
        ]
