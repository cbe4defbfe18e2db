"""A receipt says which streams were erased, by their opaque ids, sealed under the tenant's key. One to a line."""

import base64
import struct
from collections.abc import Sequence

from convlog.errors import InvalidInputError
from convlog.repository import admin
from convlog.repository.tenant import Tenant

_PREFIX = "convlog-erasure-1:"


def make(tenant: Tenant, ids: Sequence[int]) -> str:
    sealed = tenant.key.seal(struct.pack(f">{len(ids)}q", *ids), b"receipt")
    return f"{_PREFIX}{base64.urlsafe_b64encode(sealed).decode()}\n"


def of_all(tenant: Tenant) -> str:
    return "".join(make(tenant, event.targets) for event in admin.erasures(tenant))


def read(tenant: Tenant, text: str) -> list[int]:
    ids: list[int] = []
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        if not line.strip():
            continue
        try:
            plain = tenant.key.open(base64.urlsafe_b64decode(line.strip().removeprefix(_PREFIX)), b"receipt")
        except ValueError:
            plain = None
        if plain is None:
            raise InvalidInputError(f"line {number} is not a receipt of tenant {tenant.name!r}; nothing was erased")
        ids += struct.unpack(f">{len(plain) // 8}q", plain)
    return ids
