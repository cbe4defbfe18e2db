"""What a message must be, besides a match: said within some times, in some role, or with an exact phrase."""

from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime

from convlog.domain import values
from convlog.domain.events import MessageAppended
from convlog.errors import InvalidInputError
from convlog.projecting.embedding import MAX_CHARACTERS
from convlog.search.folding import folded
from convlog.search.words import Phrase, message_text


class Filter:
    def __init__(
        self, since: datetime | None, until: datetime | None, role: str | Collection[str] | None, phrase: str | None
    ) -> None:
        self._since = None if since is None else values.to_micros(since, "since")
        self._until = None if until is None else values.to_micros(until, "until")
        self._roles, self.phrase = _roles(role), _phrase(phrase)

    def passes(self, event: MessageAppended, texts: Callable[[MessageAppended], Sequence[str]]) -> bool:
        """`texts` gives what the searched table made of the message. A phrase may be there, or in the message."""
        said = event.micros if event.source_micros is None else event.source_micros
        if (self._since is not None and said < self._since) or (self._until is not None and said >= self._until):
            return False
        if self._roles is not None and self._roles.isdisjoint(_roles_of(event)):
            return False
        phrase = self.phrase
        return not phrase or any(phrase.is_in(folded(text)) for text in {message_text(event.message), *texts(event)})


def _roles_of(event: MessageAppended) -> Iterator[str]:
    """A message that has a tool's result beside other text is the tool's too."""
    reading = event.reading
    yield reading.role
    if reading.results:
        yield "tool"


def _roles(role: str | Collection[str] | None) -> frozenset[str] | None:
    if role is None:
        return None
    roles = [role] if isinstance(role, str) else role
    if not (values.is_names(roles) and roles and all(roles)):
        raise InvalidInputError(f'role must be a name like "user", or a list of them, not {values.shown(role)}')
    return frozenset(roles)


def _phrase(text: str | None) -> Phrase | None:
    if text is None:
        return None
    if not isinstance(text, str) or len(text) > MAX_CHARACTERS or not folded(values.mend(text)).strip():
        raise InvalidInputError(f"phrase must be text of up to {MAX_CHARACTERS:,} characters, and not blank")
    return Phrase(values.mend(text))
