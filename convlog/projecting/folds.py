"""Rebuilds and checks a fold's snapshots. Reads stay right meanwhile: without a snapshot they fold more events."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from convlog.domain.events import Event
from convlog.errors import ErasedError, ProjectionError, TamperedError
from convlog.progress import Counter
from convlog.projecting import queries
from convlog.projecting.owners import for_stream
from convlog.projecting.reports import Rebuilt
from convlog.repository import sessions, users
from convlog.repository.folding import FoldRunner, Point, Saver
from convlog.repository.history import History
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import USER, Stream
from convlog.stores.records import Snapshot, StreamRow


def rebuild(tenant: Tenant, runner: FoldRunner, counter: Counter) -> None:
    # All snapshots go first, since a fork starts from its parent's.
    for page in tenant.store.directory.pages(tenant.id):
        for prefix in (f"{runner.name}@", "_"):  # the administrative folds have no name to ask for; reads remake them
            queries.drop_snapshots(tenant.store, tenant.id, page[0].id, page[-1].id, prefix)
    tenant.cache.clear()
    savers: dict[str, Saver] = {}  # by label

    def fold_again(stream: Stream, row: StreamRow) -> None:
        own = for_stream(runner, tenant, row)
        saver = savers.setdefault(own.label, Saver(tenant.store, tenant.id, own))
        if row.parent:  # its ancestors' turn may be still to come, and each of their forks would replay them
            sessions.fold(History(tenant, stream), row.base, own)
        start, events = _replay(tenant, own, stream, row)
        own.advance(start, counter.counting(events), saver.keeper(lambda _place: stream))

    for stream, row in _streams(tenant, runner):
        with suppress(ErasedError):  # it went since it was listed
            try:
                fold_again(stream, row)
            except TamperedError:  # or else a failover lost writes that were listed, but never acknowledged
                for now in tenant.store.directory.rows(tenant.id, [row.id]):
                    fold_again(stream, now)
    for saver in savers.values():
        saver.flush()


def check(tenant: Tenant, runner: FoldRunner, counter: Counter, report: Rebuilt) -> None:
    """A removal that overtakes a stream's check looks like a difference, but it dropped the snapshots in question."""
    for stream, row in _streams(tenant, runner):
        differences = list(_differences(tenant, for_stream(runner, tenant, row), stream, row, counter))
        if differences and tenant.streams([row.id]).get(row.id, stream).epoch == stream.epoch:
            for version, problem in differences:
                report.differs(stream.session, version, problem)


def _differences(
    tenant: Tenant, runner: FoldRunner, stream: Stream, row: StreamRow, counter: Counter
) -> Iterator[tuple[int | None, str]]:
    last = row.tip.revision if stream.type == USER else row.tip.version
    try:
        point, events = _replay(tenant, runner, stream, row)
        events = counter.counting(events)
        for snapshot in _snapshots(tenant, stream, runner.label, last):
            point = runner.advance(point, islice(events, max(0, snapshot.version - point.place)))
            if runner.start(stream, snapshot) != point:
                yield snapshot.version, "the snapshot differs"
        runner.advance(point, events)
    except (TamperedError, ProjectionError, ErasedError) as error:
        yield getattr(error, "version", None), getattr(error, "cause", str(error))


def _streams(tenant: Tenant, runner: FoldRunner) -> Iterator[tuple[Stream, StreamRow]]:
    for page in tenant.store.directory.pages(tenant.id):
        opened: dict[int, Stream] = {}
        yield from (
            (tenant.with_ancestors(row, opened), row)
            for row in page
            if (row.type == USER if runner.of_user else row.is_session)
        )


def _replay(tenant: Tenant, runner: FoldRunner, stream: Stream, row: StreamRow) -> tuple[Point, Iterator[Event]]:
    """The state before a stream's own events, and those events."""
    if stream.type == USER:
        return runner.start(stream, None), users.read(tenant, stream, 1, row.tip.revision)
    history = History(tenant, stream)
    snapshot = history.snapshot(runner.label, row.base) if row.parent else None
    start = runner.start(history.holder(snapshot.version) if snapshot else stream, snapshot)
    start = runner.advance(start, history.after(start.place, start.link, row.base))
    return start, history.after(start.place, start.link, row.tip.version)


def _snapshots(tenant: Tenant, stream: Stream, label: str, last: int) -> Iterator[Snapshot]:
    version = -1
    while rows := tenant.store.snapshots(tenant.id, (stream.id, label, version), stream.id):
        for snapshot in rows:
            if snapshot.fold != label or snapshot.version > last:
                return
            version = snapshot.version
            yield snapshot
