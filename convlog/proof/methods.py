"""Verifying, checkpoints, evidence and exports. What writes a file is imported late, for a quick start."""

import io
import os
from contextlib import suppress
from functools import partial
from typing import IO

from msgspec.structs import replace

from convlog.domain import values
from convlog.errors import InvalidInputError, TamperedError
from convlog.privacy import targets
from convlog.progress import Counter, Progress
from convlog.proof import notes, verdicts, verify
from convlog.proof.checkpoints import Signing
from convlog.proof.exports import subjects
from convlog.proof.exports.noting import ExportNote
from convlog.proof.exports.reports import Evidence, Export
from convlog.proof.notes import Checkpoint, PublicKey
from convlog.proof.tree import MerkleTree
from convlog.proof.verdicts import Verdict
from convlog.proof.verify import Verification
from convlog.repository.handles import LogMethods
from convlog.repository.overview import DAMAGE, VERIFY
from convlog.sealing.streams import SESSION, USER

Note = Checkpoint | str | bytes  # a checkpoint, or its text


class Proof(LogMethods):
    """`signing_key` defaults to `CONVLOG_SIGNING_KEY`. In `verify`, `public_key` defaults to `CONVLOG_PUBLIC_KEY`."""

    def verify(
        self,
        *,
        checkpoint: Note | None = None,
        public_key: str | bytes | None = None,
        record: bool = False,
        actor: str | None = None,
        progress: Progress | None = None,
    ) -> Verification:
        """Check all that is stored for this tenant, and report every problem found.

        With a checkpoint, the events that it covers must also be all there, and in their order.
        It writes nothing, unless `record` is set: then the result goes on the administrative record, for `verdict`.
        """
        if checkpoint is None and public_key is not None:
            raise InvalidInputError("a public key is for checking a checkpoint; give that too")
        opened = None if checkpoint is None else notes.open_checkpoint(checkpoint, _public(public_key))
        request, tenant = targets.request(VERIFY, actor, None), None
        with suppress(TamperedError):  # the check reports that
            tenant = self._ref.find() if values.flag(record, "record") else None
        check = partial(verify.verify, self._ref, opened, progress)
        return verdicts.recorded(tenant, request, check) if tenant else check()

    def verdict(self) -> Verdict | None:
        """The last verification on record and whether it still holds, or None. It verifies nothing itself."""
        tenant = self._ref.find()
        return verdicts.standing(tenant) if tenant else None

    def note_damage(self, error: TamperedError, *, actor: str | None = None) -> None:
        """Put on the administrative record that a read met a tampered row, which ends a good `verdict`."""
        if not isinstance(error, TamperedError):
            raise InvalidInputError(f"note_damage takes a TamperedError, not {type(error).__name__}")
        verdicts.note_damage(subjects.tenant_of(self._ref), targets.request(DAMAGE, actor, None), error)

    def checkpoint(
        self,
        signing_key: str | bytes | None = None,
        *,
        previous: Note | None = None,
        public_key: str | bytes | None = None,
        origin: str | None = None,
        progress: Progress | None = None,
    ) -> Checkpoint:
        """Sign all of this tenant's events so far. Keep the result outside the database.

        It is refused unless it extends `previous`. If another key signed that, give its `public_key`.
        """
        signing = Signing(signing_key, previous, public_key, origin)
        signing.check_missing(self._ref)
        return signing.sign(MerkleTree(subjects.tenant_of(self._ref), Counter(progress)))

    def export(
        self,
        file: IO[bytes],
        *,
        user: str | None = None,
        session: str | None = None,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Export:
        """Write all that is held about a user or a session, as a ZIP file with a page to read and the same as JSON."""
        from convlog.proof.exports.access import Archive

        request, counter = targets.request("export", actor, reason, {"format": "everything"}), Counter(progress)
        subject = self._subject(file, user, session)
        with subject.noted(request), subject.steady():
            archive = Archive(subject, values.from_micros(self._database.now(1)), counter)
            archive.write(file)
        return archive.report

    def export_evidence(
        self,
        file: IO[bytes],
        *,
        user: str | None = None,
        session: str | None = None,
        first: int | None = None,
        last: int | None = None,
        signing_key: str | bytes | None = None,
        previous: Note | None = None,
        public_key: str | bytes | None = None,
        origin: str | None = None,
        actor: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> Export:
        """Write one HTML file that proves a user's sessions, one session, or its versions `first` to `last`.

        It makes a checkpoint on the way. With `previous`, it also proves which events that one already covered.
        """
        from convlog.proof.exports import evidence

        first, last = values.optional_whole(first, "first"), values.optional_whole(last, "last")
        if user is not None and (first, last) != (None, None):
            raise InvalidInputError("a range of versions is of one session; name that instead of a user")
        signing, counter = Signing(signing_key, previous, public_key, origin), Counter(progress)
        request = targets.request("export", actor, reason, {"format": "evidence", "first": first, "last": last})
        subject = self._subject(file, user, session)
        sections = evidence.sections(subject, first or 0, last)
        with subject.noted(request):
            with subject.steady():
                tree, earlier = MerkleTree(subject.tenant, counter), signing.previous.head if signing.previous else None
                writer = evidence.Writer(subject, file, tree, counter)
                writer.write(sections, signing.sign(tree), earlier, values.from_micros(self._database.now(1)))
            writer.sign(signing.signer)
        return writer.report

    def note_export(
        self,
        format: str,
        *,
        user: str | None = None,
        sessions: tuple[str, ...] | list[str] = (),
        actor: str | None = None,
        reason: str | None = None,
    ) -> ExportNote:
        """Put an export of your own on the administrative record. With no user or session, it is of the tenant.

        Write the file in a `with` block of the result, and the record says so if that fails.
        """
        request = targets.request("export", actor, reason, {"format": values.name(format, "format")})
        if not values.is_names(sessions):
            raise InvalidInputError("sessions must be a list of ids")
        named = [(SESSION, id) for id in dict.fromkeys(sessions)] or ([] if user is None else [(USER, user)])
        tenant = subjects.tenant_of(self._ref)
        ids = [targets.require(self._ref, type, values.name(name, type))[1].id for type, name in named]
        return ExportNote(tenant, replace(request, targets=ids))

    def _subject(self, file: IO[bytes], user: str | None, session: str | None) -> subjects.Subject:
        _binary(file, "write")
        return subjects.select(self._ref, *targets.named(user, session))


def verify_evidence(
    file: IO[bytes],
    public_key: str | bytes | None = None,
    *,
    checkpoint: Note | None = None,
    transcript: IO[bytes] | None = None,
) -> Evidence:
    """Check a file of evidence, with no database or secret.

    It must be tied to `checkpoint`, if you hold one. `transcript` gets the page drawn again from the proved events.
    """
    from convlog.proof.exports import checking

    key, held = _public(public_key), None if checkpoint is None else notes.open_checkpoint(checkpoint, None).head
    if not _binary(file, "read").seekable():
        raise InvalidInputError("evidence is read twice, so it must be a file rather than a pipe")
    return checking.verify(file, key, held, None if transcript is None else _binary(transcript, "write"))


def _public(key: str | bytes | None) -> PublicKey:
    return PublicKey.parse(os.environ.get("CONVLOG_PUBLIC_KEY") if key is None else key)


def _binary(file: IO[bytes], method: str) -> IO[bytes]:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise InvalidInputError(f"give a file that is open to {method} bytes, as open(path, '{method[0]}b') returns")
    return file
