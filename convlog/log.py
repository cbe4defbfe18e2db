"""The way in: open a store, and reach one tenant's sessions and users."""

import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any, Self

import msgspec

from convlog import stores
from convlog.conversations.methods import Listings
from convlog.domain import commands, facts, values
from convlog.domain.commands import Meta
from convlog.domain.facts import Fact
from convlog.domain.tools import Approval
from convlog.errors import InvalidInputError
from convlog.experiments.methods import Experiments
from convlog.fixtures.methods import Fixtures
from convlog.importing.methods import Transfer
from convlog.privacy import finding
from convlog.privacy.access import Access
from convlog.privacy.detecting import DetectingMasker
from convlog.privacy.finding import Detector, Finder
from convlog.privacy.methods import Privacy
from convlog.projecting import plugins
from convlog.projecting.extracts import Extracts
from convlog.projecting.methods import Projections
from convlog.projecting.plugins import Given, Plugins
from convlog.projecting.projection import Fold
from convlog.projecting.summaries import Summaries
from convlog.projecting.upcasts import Steps
from convlog.proof.methods import Proof
from convlog.recording.methods import Recorder
from convlog.repository import approvals, pricing, profiles, users
from convlog.repository.database import Database
from convlog.repository.folding import USER_FACTS, FoldRunner
from convlog.repository.handles import AllTenants, SessionRef, TenantRef
from convlog.repository.pricing import GivenPrices
from convlog.sealing.keys import GivenKeys as GivenKeys
from convlog.sealing.keys import parse_keys
from convlog.search.methods import Searching
from convlog.session import Session, session_id


def open(
    url: str | None = None,
    *,
    tenant: str = "default",
    key: GivenKeys | None = None,
    mask: Iterable[Detector] | None = None,
    projections: Iterable[Given] = (),
    upcasts: Steps | None = None,
    create: bool = True,
    pool_size: int = 10,
    prices: GivenPrices = None,
) -> "Log":
    """Open `postgresql://...` or `sqlite:///path`. `url` and `key` default to `CONVLOG_URL` and `CONVLOG_KEY`.

    `mask` lists detectors whose finds are never stored: "card", "iban", "email", "phone", "secret", or functions. It
    defaults to `CONVLOG_MASK`.

    An empty database is set up on the way, unless `create` is False. `prices` are your own for some models: a dict, or
    the path of a file, by default `CONVLOG_PRICES`.

    `key` can be a list of the store's key and its next one, so that a key change needs no restart.
    """
    tenant, installed = values.name(tenant, "tenant"), Plugins(projections, upcasts)
    key = os.environ.get("CONVLOG_KEY") if key is None else key
    parsed = parse_keys(key)  # an empty key is an error: it must not pass for having none
    own_prices = pricing.load(prices)
    finder = Finder(finding.from_environment() if mask is None else mask)
    store = stores.connect(_url(url), create=create, pool_size=values.whole(pool_size, "pool_size", 1))
    try:
        database = Database(store, parsed, create, DetectingMasker(finder) if finder.names else None)
        pricing.OWN[database] = own_prices
        return Log(TenantRef(database, tenant), installed, owns_store=True)
    except BaseException:
        store.close()
        raise


def migrate(url: str | None = None, *, app_role: str | None = None) -> None:
    """Create or upgrade a store, as its owner. `app_role` is a Postgres role that may then read and append only."""
    url, app_role = _url(url), values.optional_name(app_role, "app_role")
    if app_role is not None and stores.is_sqlite(url):
        raise InvalidInputError("SQLite has no roles; the file's permissions decide who may use it")
    store = stores.connect(url)
    try:
        if app_role is not None:
            store.grant(app_role)
    finally:
        store.close()


class Distributed(msgspec.Struct, frozen=True):
    """How a store is spread over a cluster."""

    shards: int
    nodes: int


def distribute(url: str | None = None, *, shards: int | None = None) -> Distributed:
    """Shard a store by tenant on a Citus cluster, as its owner. It is safe to run again."""
    if shards is not None and (type(shards) is not int or shards < 1):
        raise InvalidInputError("shards must be a whole number, 1 or more")
    if stores.is_sqlite(url := _url(url)):
        raise InvalidInputError("only a Postgres store can be distributed; `convlog copy` moves a tenant into one")
    with closing(stores.connect(url)) as store:
        return Distributed(*store.distribute(shards))


def _url(url: str | None) -> str:
    url = os.environ.get("CONVLOG_URL") if url is None else url
    if not url or not isinstance(url, str):
        raise InvalidInputError("pass a URL, or set CONVLOG_URL: postgresql://user@host/database or sqlite:///file.db")
    return url


class Log(
    Listings,
    Access,
    Experiments,
    Fixtures,
    Extracts,
    Privacy,
    Projections,
    Proof,
    Recorder,
    Searching,
    Summaries,
    Transfer,
):
    """One tenant's view of a store. It is safe to share between threads."""

    def __init__(self, ref: TenantRef, plugins: Plugins, owns_store: bool = False) -> None:
        self._ref, self._database, self._plugins = ref, ref.database, plugins
        self._owns_store = owns_store

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the store's connections. On a view from `for_tenant` it does nothing."""
        if self._owns_store:
            self._database.close()

    @property
    def tenant(self) -> str:
        """The name of the tenant whose view this is."""
        return self._ref.name

    def for_tenant(self, name: str) -> "Log":
        """Another tenant's view, on the same connections."""
        return Log(TenantRef(self._database, values.name(name, "tenant")), self._plugins)

    def tenants(self) -> list[str]:
        """The names of all the store's tenants, for a job that must cover each."""
        return AllTenants(self._database).names()

    def session(self, id: str | None = None, *, user: str | None = None) -> Session:
        """A handle on a session, which its first write starts. Naming another user than its own is an error."""
        ref = SessionRef(self._ref, session_id(id), values.optional_name(user, "user"))
        if id is None:
            ref.vacant = True
        else:
            ref.bind()
        return Session(ref, self._plugins)

    def memory(self, user: str) -> dict[str, Any]:
        """A user's facts by name, from all their sessions."""
        return facts.to_values(self._fold(user, USER_FACTS))

    def facts(self, user: str) -> dict[str, Fact]:
        """A user's facts, each with its source."""
        return facts.to_facts(self._fold(user, USER_FACTS))

    def view(self, name: str, *, user: str) -> Any:
        """The value of a fold whose scope is "user"."""
        plugin = self._plugins.get(name)
        if not isinstance(plugin, Fold) or plugin.scope != "user":
            raise InvalidInputError(f"projection {name!r} is not about a user; ask a session for it")
        return plugins.result(plugin, self._fold(user, self._plugins.runner(plugin).for_user(user)), None)

    def remember(self, user: str, facts: Mapping[str, Any], *, actor: str | None = None, meta: Meta = None) -> None:
        """Set facts about a user, outside any conversation."""
        self._change_facts(user, commands.remember(facts, actor=actor, meta=meta))

    def forget(self, user: str, *names: str, actor: str | None = None, meta: Meta = None) -> None:
        """Remove facts about a user, wherever they were learned."""
        self._change_facts(user, commands.forget(*names, actor=actor, meta=meta))

    def approvals(self, *, user: str | None = None) -> list[Approval]:
        """Those that wait for a decision, oldest first. Decide one with `log.session(approval.session).approve()`."""
        user, tenant = values.optional_name(user, "user"), self._ref.find()
        return [found for found in approvals.waiting(tenant) if user in (None, found.user)] if tenant else []

    def fingerprint(self, data: bytes) -> str:
        """A hash of some bytes under this tenant's secret: a stable id that gives nothing away about them."""
        if not isinstance(data, bytes):
            raise InvalidInputError(f"fingerprint takes bytes, not {type(data).__name__}")
        return self._ref.ensure().fingerprint(data)

    def _change_facts(self, user: str, command: commands.ChangeFacts) -> None:
        user = values.name(user, "user")
        profiles.change_facts(self._ref.ensure(), user, command)

    def _fold(self, user: str, runner: FoldRunner) -> Any:
        return users.fold_named(self._ref.find(), values.name(user, "user"), runner, None)
