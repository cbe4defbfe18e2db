"""Searching messages."""

from collections.abc import Collection
from datetime import datetime

from convlog.domain import values
from convlog.errors import InvalidInputError
from convlog.projecting.embedding import MAX_CHARACTERS
from convlog.projecting.plugins import Plugins
from convlog.repository.handles import LogMethods
from convlog.search.filters import Filter
from convlog.search.hits import Hits, SearchRequest
from convlog.search.running import search
from convlog.search.sources import Searched


class Searching(LogMethods):
    _plugins: Plugins

    def search(
        self,
        text: str = "",
        *,
        user: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        role: str | Collection[str] | None = None,
        phrase: str | None = None,
        limit: int = 20,
        using: str = "search",
        exclude: str | None = None,
        sandboxes: bool = False,
    ) -> Hits:
        """The messages that best match some text, in one user's sessions or in all. Retracted ones are not found.

        Only those count that were said from `since` and before `until`, in a `role`, and with an exact `phrase`.
        `using` names the table: "search" for words, "meaning", or one of your own. `exclude` names a session whose
        history is left out. Sandbox forks are left out too, unless `sandboxes` is set.
        """
        if not isinstance(text, str):
            raise InvalidInputError(f"search needs a string, not {type(text).__name__}")
        request = SearchRequest(
            values.mend(text.lstrip()[:MAX_CHARACTERS]),
            values.optional_name(user, "user"),
            values.whole(limit, "limit"),
            values.optional_name(exclude, "exclude"),
            values.flag(sandboxes, "sandboxes"),
            Filter(since, until, role, phrase),
        )
        searched, tenant = Searched(self._plugins, using), self._ref.find()
        return search(tenant, searched, request) if tenant and (request.text or phrase) else Hits()
