"""Does again, in a restored backup, what receipts say was done after the backup was made.

Each step puts its receipt on the administrative record, with the time at which it was first done. So the restored
store gives the same receipts in the same order, and a second run finds nothing to do.
"""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from convlog.conversations import switching
from convlog.domain.events import Administered, Deleted
from convlog.errors import ConflictError, HeldError
from convlog.privacy import deletion, erasure, ranges, receipts, redaction, splits, targets, tokens
from convlog.privacy.erasure import Eraser, Erasure
from convlog.privacy.receipts import Masked, Receipt
from convlog.privacy.targets import Scope
from convlog.progress import Counter
from convlog.projecting.plugins import Plugins
from convlog.repository import admin
from convlog.sealing import chain
from convlog.sealing.streams import SESSION, Stream
from convlog.stores.records import Span, StreamRow

_STANDS_FOR = "for"  # in the `meta` of a hold that stands in for another, the stream that the other holds


class Reapplier:
    """Carries out one request, and fills in its report."""

    def __init__(
        self, scope: Scope, request: Administered, report: Erasure, counter: Counter, plugins: Plugins
    ) -> None:
        self._scope, self._tenant, self._plugins = scope, scope.tenant, plugins
        self._request, self._report, self._counter = request, report, counter
        self._done: set[Receipt] = set()
        self._unfinished: set[Receipt] = set()  # redactions on record whose text was not found
        self._decided: dict[int, int] = {}  # for each stream, when it was last held or released
        self._stand_ins: set[tuple[int, int]] = set()  # each such hold on record: its stream, and the other's
        self._layouts: dict[tuple[int, int], list[tuple[int, int]]] = {}  # each event's, after each redaction's time

    def reapply(self, given: list[Receipt]) -> None:
        """A removal that a hold blocks is tried again after each release, and does not stop the other receipts."""
        self._take_stock(given)
        blocked: dict[Receipt, HeldError] = {}
        reaches = [each for each in given if each.action in (receipts.HELD_FORK, receipts.HELD_USER)]
        for receipt in (each for each in given if each.action not in (receipts.HELD_FORK, receipts.HELD_USER)):
            for each in [receipt, *blocked] if receipt.action == "release" else [receipt]:
                try:
                    if each not in self._done:
                        self._apply(each)
                    blocked.pop(each, None)
                except HeldError as error:
                    blocked[each] = error
        for receipt in reaches:  # last, when it is known which holds still stand
            with self._scope.transaction():
                self._extend_hold(receipt)
        if blocked:
            first = next(iter(blocked.values()))
            raise HeldError(f"{first}, and reapply again. A hold blocks only the receipts that it covers")
        if self._report.unmatched and not self._report.dry_run:
            (session, version), count = self._report.unmatched[0], len(self._report.unmatched)
            place = f"version {version} of session {session!r}" if session else "a user's fact"
            raise ConflictError(
                f"a redaction's text could not be found in {count:,} of its events, such as {place}, and may still be "
                "there. All else was done. Give the earlier receipts too, or redact the text again"
            )

    def _take_stock(self, given: list[Receipt]) -> None:
        for entry in admin.receipted(self._tenant):
            (self._unfinished if (entry.meta or {}).get("unmatched") else self._done).update(receipts.of(entry))
            if entry.action in ("hold", "release"):
                self._decided[entry.targets[0]] = admin.first_done(entry)
                self._stand_ins.add((entry.targets[0], (entry.meta or {}).get(_STANDS_FOR, 0)))
        for receipt in given:
            for event in receipt.masked:
                self._layouts.setdefault((event.stream, event.version), []).append((receipt.micros, event.layout))

    def _apply(self, receipt: Receipt) -> None:
        request = replace(self._request, meta={admin.FIRST_DONE: receipt.micros})
        if receipt.action == "erase":
            Eraser(self._scope, request, self._report, self._counter).erase_streams(receipt.streams)
        elif receipt.action == receipts.DELETE:
            self._delete(receipt.streams[0], request)
        elif receipt.action == receipts.WHOLE_TENANT:
            Eraser(self._scope, request, self._report, self._counter).erase_tenant(receipt.micros)
        else:
            step = {"redact": self._redact, admin.REVOKE_TOKEN: self._revoke}.get(receipt.action, self._hold)
            with self._scope.transaction():
                step(receipt, replace(request, action=receipt.action, targets=list(receipt.streams)))

    def _hold(self, receipt: Receipt, entry: Administered) -> None:
        """Hold or release, unless the store has a later word on that user or session."""
        [stream], report, holding = receipt.streams, self._report, receipt.action == "hold"
        if receipt.micros <= self._decided.get(stream, 0):
            return
        exists = bool(Scope(self._tenant).rows([stream]))
        self._scope.assume_hold(stream, holding)
        erasure.record(self._scope, self._report, entry)

        @self._scope.once_committed
        def tell() -> None:
            report.holds += holding and exists
            report.releases += exists and not holding

    def _extend_hold(self, receipt: Receipt) -> None:
        """Give a hold of its own to each session that a standing hold kept, and does not reach in this backup."""
        scope, (target, *kept), held = self._scope, receipt.streams, self._scope.held()
        if target not in held:
            return
        rows = {row.id: row for row in Scope(self._tenant).rows(receipt.streams)}
        if receipt.action == receipts.HELD_USER:
            unreached = [id for id in kept if id in rows and rows[id].owner != target]
        else:
            unreached = [id for id in receipt.streams if id in rows][:1]
        new = [id for id in unreached if id not in held and (id, target) not in self._stand_ins]
        for id in new:
            scope.assume_hold(id, True)
            entry = replace(self._request, action="hold", targets=[id], meta={_STANDS_FOR: target})
            erasure.record(scope, self._report, entry)

        @scope.once_committed
        def tell() -> None:
            self._report.holds += len(new)

    def _delete(self, id: int, request: Administered) -> None:
        """A session that is newer than the backup is erased, since its id may have to keep an import out."""
        scope, tenant = self._scope, self._tenant
        stored = tenant.store.directory.rows(tenant.id, [id])
        if not stored:
            Eraser(scope, replace(request, meta=None), self._report, self._counter).erase_streams([id])
        elif stored[0].type == SESSION:
            with scope.transaction():
                rows = [row for row in scope.families(stored) if row.id == id and row.type == SESSION]
                for row in rows if scope.lock else ():
                    switching.hand_over(tenant, [row], request.actor)
                    deletion.carry_out(tenant, row, Deleted(actor=request.actor), self._plugins)

                @scope.once_committed
                def tell() -> None:
                    self._report.deleted += len(rows)

    def _revoke(self, receipt: Receipt, entry: Administered) -> None:
        token = admin.tokens(self._tenant).get(receipt.token)
        erasure.record(self._scope, self._report, tokens.revocation(entry, receipt.token, token and token[0]))

        @self._scope.once_committed
        def tell() -> None:
            self._report.tokens += token is not None and self._scope.first_sight(receipt.token)

    def _redact(self, receipt: Receipt, entry: Administered) -> None:
        """Read the text from any one of the receipt's events, and mask it in all of them."""
        scope, report = self._scope, self._report
        rows = self._covered(receipt)
        chosen, unmasked, text = dict[tuple[int, int], Masked](), list[tuple[str | None, int]](), None
        shared = {(share.stream, share.version) for event in receipt.masked for share in event.split}
        events = self._events(receipt, rows) if shared else ()
        payloads = {
            place: payload for event, _, payload in events if (place := (event.stream, event.version)) in shared
        }
        for event, stream, payload in self._events(receipt, rows):
            place = (event.stream, event.version)
            as_masked = {layout for micros, layout in self._layouts[place] if micros >= receipt.micros}
            whole = all((share.stream, share.version) in payloads for share in event.split)  # a backup may lack a part
            if whole and ranges.layout(payload) not in as_masked:  # or else it was redacted by hand in the same way
                unmasked.append((stream.session and stream.handle, event.version))
            chosen[place] = event
            text = text or (event.range and ranges.read(payload, event.range))
            text = text or (splits.text_of(event.split, payloads) if whole else None)
        meta, count = (entry.meta or {}) | {"masked": msgspec.to_builtins(receipt.masked)}, 0
        if report.dry_run:  # earlier redactions were not made, so the text's place cannot be told yet
            scope.refuse_held(targets.with_descendants([id for id, _ in chosen] if unmasked else [], rows))
            count, unmasked = len(unmasked), []
        elif text:
            redactor = redaction.Redactor(scope, text, self._counter, chosen)
            redactor.mask(rows, entry.actor)
            meta, count, unmasked = meta | redactor.meta, len(redactor.masked), []
        if not (unmasked and receipt in self._unfinished):
            erasure.record(
                self._scope,
                self._report,
                replace(entry, data={"events": count}, meta=meta | ({"unmatched": True} if unmasked else {})),
            )

        @scope.once_committed
        def tell() -> None:
            report.masked += count
            report.unmatched += unmasked

    def _covered(self, receipt: Receipt) -> list[StreamRow]:
        """In the backup, some of the user's sessions may still be anonymous."""
        rows: dict[int, StreamRow] = {}
        named = Scope(self._tenant).rows(event.stream for event in receipt.masked)
        for row in sorted(named, key=lambda row: not row.owner):  # a user is locked before any session
            if row.id not in rows:
                rows |= {each.id: each for each in redaction.covered(self._scope, row)}
        return list(rows.values())

    def _events(self, receipt: Receipt, rows: list[StreamRow]) -> Iterator[tuple[Masked, Stream, bytes]]:
        """Those of the receipt's events that the store has, with their payloads."""
        streams = {row.id: self._tenant.open(row) for row in rows}
        named = {(event.stream, event.version): event for event in receipt.masked if event.stream in streams}
        spans = [Span(stream, version, version) for stream, version in sorted(named)]
        for row in self._tenant.store.scan(self._tenant.id, spans):
            event, stream = named[row.stream, row.version], streams[row.stream]
            payload = chain.unseal(stream, row).payload
            if row.micros == event.micros:
                yield event, stream, payload
