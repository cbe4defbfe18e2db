"""Masks a piece of text throughout a user's sessions. Rows keep their digests and links, so proofs still hold."""

import secrets
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from convlog.compliance import marks, removal, targets
from convlog.compliance.targets import Scope
from convlog.domain.events import Administered, ApprovalDecided, ApprovalRequested, Redacted, ToolStarted
from convlog.domain.masking import MASK, Masker
from convlog.repository import admin
from convlog.repository.tenant import Tenant
from convlog.runner.progress import Counter
from convlog.sealing import chain
from convlog.sealing.streams import USER, Stream
from convlog.stores.records import StreamRow

_APPROVAL_FIELD = {ApprovalRequested.kind: "id", ApprovalDecided.kind: "id", ToolStarted.kind: "approval"}


class Redaction(msgspec.Struct):
    """What was masked or, in a dry run, would be."""

    dry_run: bool
    events: int = 0
    sessions: dict[str, list[int]] = {}  # the versions masked in each session


class Redactor:
    """Carries out one request."""

    def __init__(self, tenant: Tenant, text: str, request: Administered, dry_run: bool, counter: Counter) -> None:
        self._tenant, self._masker, self._request, self._counter = tenant, Masker(text), request, counter
        self._dry_run, self._scope = dry_run, Scope(tenant, lock=not dry_run)
        self._streams: dict[int, Stream] = {}
        self._digests: dict[int, dict[int, bytes]] = {}  # of the stand-ins, by stream and version
        self._approval_ids: dict[tuple[int, str], str] = {}  # the new ones, by family and old id
        self._kept_marks: list[marks.Taken] = []

    def redact(self, target: StreamRow) -> Redaction:
        tenant = self._tenant
        with self._scope.transaction():
            rows = self._covered(target)
            self._streams = {row.id: tenant.open(row) for row in rows}
            if self._dry_run:
                for _ in self._stand_ins(rows):
                    pass
            else:
                tenant.store.query("advance_epoch", tenant=tenant.id)
                removal.replace_bodies(tenant, self._stand_ins(rows))
            # Any session of a family can spend its approvals, so none may go on with an old id in mind.
            reached = targets.with_descendants([*self._digests, *(root for root, _ in self._approval_ids)], rows)
            targets.refuse_held(tenant, reached)
            names = {id: name for id in self._digests if (name := self._streams[id].session)}
            sessions = {name: list(self._digests[id]) for id, name in names.items()}
            report = Redaction(self._dry_run, sum(map(len, self._digests.values())), sessions)
            if reached and not self._dry_run:
                self._record(target, reached, report)
        return report

    def _covered(self, target: StreamRow) -> list[StreamRow]:
        """A user's streams. An anonymous session has no user, so there it is the fork family."""
        if target.type == USER:
            return self._scope.of_user(target.id)
        family = self._scope.families([target])
        return self._scope.of_user(family[0].owner) if family and family[0].owner else family

    def _stand_ins(self, rows: list[StreamRow]) -> Iterator[tuple[chain.Row, bytes]]:
        """The new body of each row that holds the text."""
        for row in self._counter.counting(self._tenant.store.scan(self._tenant.id, map(targets.own_span, rows))):
            stream = self._streams[row.stream]
            original = chain.unseal(stream, row).payload
            payload = self._masker.payload(original) or original
            if field := _APPROVAL_FIELD.get(row.kind):
                payload = self._with_new_approval_id(stream, payload, field)
            if payload == original:
                continue
            if not field and (mark := marks.of(stream, self._root(stream), chain.open_alone(row, self._streams))):
                self._kept_marks.append(mark)
            body, digest = chain.masked_body(stream, row, payload)
            self._digests.setdefault(stream.id, {})[row.version] = digest
            yield row, body

    def _with_new_approval_id(self, stream: Stream, payload: bytes, field: str) -> bytes:
        """An id that holds the text is replaced whole, since two must not become one."""
        fields = msgspec.json.decode(payload)
        if not self._holds_text(old := fields.get(field, "")):
            return payload
        while (stream.root, old) not in self._approval_ids:
            if not self._holds_text(new := MASK + secrets.token_hex(6)):
                self._approval_ids[stream.root, old] = new
        return msgspec.json.encode(fields | {field: self._approval_ids[stream.root, old]})

    def _record(self, target: StreamRow, reached: list[StreamRow], report: Redaction) -> None:
        tenant, request = self._tenant, self._request
        for row in reached:
            event = Redacted(digests=self._digests.get(row.id, {}), actor=request.actor)
            admin.append(tenant, self._streams[row.id], row, event)
        for (root, old), new in self._approval_ids.items():
            moved = marks.rename_approval(tenant, self._streams[root], old, new)
            self._kept_marks += [mark for mark in moved if mark.stream not in self._streams]  # those of erased forks
        removal.drop_derived(tenant, [row.id for row in reached], {row.owner for row in reached if row.owner})
        reason, meta = request.reason and self._masker.string(request.reason), marks.as_meta(self._kept_marks)
        data = {"events": report.events}
        admin.record(tenant, replace(request, targets=[target.id], reason=reason, data=data, meta=meta))

    def _holds_text(self, string: str) -> bool:
        return self._masker.string(string) != string

    def _root(self, stream: Stream) -> Stream:
        if stream.root not in self._streams:
            raise stream.tampered("the session that it was forked from is gone, or filed under another user")
        return self._streams[stream.root]
