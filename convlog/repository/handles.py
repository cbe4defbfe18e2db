"""What a handle knows: which tenant and session it names, and which stream that turned out to be."""

from itertools import chain

from convlog.errors import InvalidInputError, NotFoundError, TamperedError
from convlog.repository import heads, sessions
from convlog.repository.database import Database, stand_in_name
from convlog.repository.heads import Head
from convlog.repository.tenant import Tenant
from convlog.sealing.streams import USER


class TenantRef:
    """A tenant that may not exist yet. Only a write creates it. With `user`, it shows no other's sessions."""

    def __init__(self, database: Database, name: str, user: str | None = None) -> None:
        self.database, self.name, self.user = database, name, user
        self._known: Tenant | None = None

    def find(self, create: bool = False) -> Tenant | None:
        if self._known is None and (found := self.database.tenant(self.name, create)):
            self._known = Tenant(self.database, self.name, found)
        return self._known

    def ensure(self) -> Tenant:
        tenant = self.find(create=True)
        assert tenant
        return tenant


class AllTenants:
    """Lists a store's tenants. Their records are opened again only when there is a new one."""

    def __init__(self, database: Database) -> None:
        self._database, self._known = database, dict[int, Tenant]()

    def __call__(self) -> list[Tenant]:
        if self._database.store.tenants.ids() != self._known.keys():
            self._known = {id: Tenant(self._database, name, id) for name, id in self._database.tenants().items()}
        return list(self._known.values())

    def names(self) -> list[str]:
        """An erased tenant has none until it is used again, and then only its streams know it."""
        names = []
        for tenant in self():
            if tenant.name == stand_in_name(tenant.id):
                rows = chain.from_iterable(tenant.store.directory.pages(tenant.id))
                if (row := next((row for row in rows if row.is_session or row.type == USER), None)) is None:
                    continue
                tenant.open(row)
            names.append(tenant.name)
        return sorted(names)


class SessionRef:
    """Once it has seen a stream it stays with it, so it never drifts to a later session that reuses the id."""

    def __init__(self, tenant: TenantRef, name: str, user: str | None) -> None:
        self.tenant, self.name, self.user = tenant, name, tenant.user or user
        self.stream: int | None = None
        self.hidden = False  # a session has this name, but not the user to whom the tenant is limited
        self.vacant = False  # no session had this name when last seen, so a write may try to start one without looking
        # What the cache held under this name when the handle was opened, and when that was. It costs no query.
        self._glimpse: tuple[int, int] | None = None

    def bind(self) -> None:
        """Note which session has this name now, so that its erasure reaches this handle even before its first use."""
        if head := self.cached():
            self._glimpse = (head.stream.id, self.tenant.database.now(0))
            return
        try:
            self.current(heads.TYPICAL_REACH)
        except TamperedError:
            if self.user is not None:  # with no user to check, its first use reports it
                raise

    def cached(self) -> Head | None:
        """The cached head, which may be stale, if nothing in it speaks against this handle."""
        tenant = self.tenant.find()
        head = tenant and heads.cached(tenant, self.name)
        expected = self.stream or (self._glimpse and self._glimpse[0])
        if head and expected in (None, head.stream.id) and self.user in (None, head.state.user):
            return head
        return None

    def current(self, reach: int = 0, *, facts: bool = False) -> Head | None:
        """None if the session has not started. `reach` and `facts` say what to read on the way."""
        tenant = self.tenant.find()
        if tenant is None:
            self.vacant = True
            return None
        pinned, head = self.stream, sessions.current(tenant, self.name, reach, user=self.user, facts=facts)
        self.hidden = head is not None and self.tenant.user not in (None, head.state.user)
        head = None if self.hidden else head
        if pinned is None and (glimpse := self._glimpse) and (head is None or head.stream.id != glimpse[0]):
            pinned = glimpse[0] if tenant.is_gone(*glimpse) else None  # or else the cache was already stale
        if pinned is not None and (head is None or head.stream.id != pinned):
            raise tenant.vanished(self.name, pinned)
        if head is not None:
            if self.user is not None and head.state.user != self.user:
                advice = "open it without one and call assign()"
                cause = "belongs to another user" if head.state.user else f"has no user; {advice}"
                raise InvalidInputError(f"session {self.name!r} cannot be opened for {self.user!r}: it {cause}")
            self.stream = head.stream.id
        self.vacant = head is None
        return head

    def require(self, reach: int = 0) -> Head:
        head = self.current(reach)
        if head is None:
            raise NotFoundError(f"there is no session {self.name!r} in tenant {self.tenant.name!r}")
        return head


class LogMethods:
    """The base of each feature's methods of `Log`, which sets these."""

    _ref: TenantRef
    _database: Database
