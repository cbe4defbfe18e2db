"""Keeps what was said out of a `concealed` table, by storing keyed hashes of its terms and passages.

An event's rows are hashed under the tenant's secret of the time when it was written, also in a rebuild. Whoever has an
old secret can read the old events, and their words under the new secret would show which hash is which word.
"""

from collections.abc import Sequence
from hashlib import blake2s
from typing import Any

from convlog.repository.tenant import Tenant
from convlog.sealing.keys import Key
from convlog.sealing.streams import Stream
from convlog.stores.tables import Layout, Values

_HASH_BYTES = 6  # of ten million distinct terms, one shares a query term's hash once in 28 million times
TERM_WIDTH = 2 * _HASH_BYTES


class _Hashes(dict[str, str]):
    """Each text's hash, made when it is first asked for. Keyed BLAKE2 takes a third of HMAC's time."""

    def __init__(self, secret: Key, purpose: str) -> None:
        self._keyed = blake2s(key=secret.hash(purpose, b""), digest_size=_HASH_BYTES)

    def __missing__(self, text: str) -> str:
        state = self._keyed.copy()
        state.update(text.encode())
        self[text] = hashed = state.hexdigest()
        return hashed


def spellings(tenant: Tenant, terms: Sequence[str]) -> list[list[str]]:
    """The terms' hashes under each secret that the tenant has had. A row has the hashes of just one secret."""
    tenant.renew()
    return [list(map(_Hashes(secret, "terms").__getitem__, terms)) for secret in tenant.secrets]


class Concealer:
    """Hashes the rows of one batch. It remembers their words, so it must not outlive the batch."""

    def __init__(self, tenant: Tenant, layout: Layout) -> None:
        self._tenant, types = tenant, list(layout.columns.values())
        self._words = [index for index, type in enumerate(types) if type == "words"]
        self._passages = [index for index, type in enumerate(types) if type.startswith("passage ")]
        self._hashes: dict[int, tuple[_Hashes, _Hashes]] = {}
        self.passages: dict[str, str] = {}  # by their hashes, for the model to embed

    def concealed(self, stream: Stream, version: int, values: Values) -> Values:
        """The projection's own values of one row. Hashes of terms are sorted, which hides the order of the words."""
        terms, passages = self._under(0)
        row: list[Any] = list(values)
        for index in self._words:
            if row[index] is not None:
                row[index] = f" {' '.join(sorted(map(terms.__getitem__, row[index].split())))} "
        for index in self._passages:
            if (text := row[index]) is not None:
                row[index] = passages[text]
                self.passages[row[index]] = text
        return tuple(row)

    def _under(self, generation: int) -> tuple[_Hashes, _Hashes]:
        if generation not in self._hashes:
            secret = self._tenant.secrets[-1 - generation]
            self._hashes[generation] = _Hashes(secret, "terms"), _Hashes(secret, "passages")
        return self._hashes[generation]
