"""Bringing conversations in from other systems and moving a tenant to another store."""

from collections.abc import Iterable
from contextlib import closing

from convlog import stores
from convlog.domain import values
from convlog.errors import InvalidInputError, WrongKeyError
from convlog.importing import copying, imports
from convlog.importing.conversations import Conversation, Outcome
from convlog.importing.copying import Copied
from convlog.privacy import targets
from convlog.progress import Counter, Progress
from convlog.proof.exports import subjects
from convlog.proof.exports.noting import ExportNote
from convlog.repository.handles import LogMethods
from convlog.sealing.keys import parse_key


class Transfer(LogMethods):
    def import_conversations(self, conversations: Iterable[Conversation], *, dry_run: bool = False) -> list[Outcome]:
        """Add what this tenant lacks of each conversation. Each lands whole, and they share a commit where they can.

        Other writers may wait for that commit, so pass a few thousand messages at a time. For files, see
        `convlog.formats`.
        """
        given = list(conversations) if isinstance(conversations, Iterable) else [None]
        checked = [each for each in given if isinstance(each, Conversation)]
        if len(checked) < len(given):
            raise InvalidInputError("import_conversations takes a list of convlog.Conversation")
        if values.flag(dry_run, "dry_run") or not checked:
            return imports.rehearse(self._ref, checked)
        return imports.store(self._ref.ensure(), checked)

    def copy_to(
        self,
        url: str,
        *,
        key: str | bytes | None = None,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Copied:
        """Copy this tenant, as it stands, into a store that lacks it. It lands whole or not at all.

        `key` is the target's, and defaults to this store's, so a keyed store is never copied into one with no key.
        """
        request, counter = targets.request("export", actor, reason, {"format": "copy"}), Counter(progress)
        if not isinstance(url, str):
            raise InvalidInputError("copy_to takes the URL of a store")
        parsed, tenant = None if key is None else parse_key(key), subjects.tenant_of(self._ref)
        with closing(stores.connect(url, pool_size=1)) as store:
            try:
                target = self._database.beside(store, parsed)
            except WrongKeyError:
                advice = "give the target's own key; data under a key is never copied into a store with none"
                raise WrongKeyError(f"the key does not fit the target, so nothing was copied: {advice}") from None
            copying.check(tenant.name, target)
            copying.check_masked(tenant)
            with ExportNote(tenant, request):  # first, so that the copy holds it too
                return copying.copy(tenant, target, counter.add)
