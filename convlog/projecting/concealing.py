"""Keeps what was said out of a `concealed` table, by storing keyed hashes of its terms and passages.

An event's rows are hashed under the tenant's secret of the time when it was written, also in a rebuild. Whoever has an
old secret can read the old events, and their words under the new secret would show which hash is which word.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from hashlib import blake2s

from convlog.projecting.columns import IndexedText, bare
from convlog.projecting.embedding import Embedding
from convlog.projecting.projection import Table
from convlog.repository.tenant import Tenant
from convlog.sealing.keys import Key
from convlog.sealing.streams import Stream
from convlog.stores.tables import Values

_HASH_BYTES = 6  # of ten million distinct terms, one shares a query term's hash once in 28 million times
TERM_WIDTH = 2 * _HASH_BYTES

_Step = tuple[int, Callable[[str], str]]  # a column's place, and what conceals its text


def spellings(tenant: Tenant, terms: Sequence[str]) -> list[list[str]]:
    """The terms' hashes under each secret that the tenant has had. A row has the hashes of just one secret."""
    tenant.renew()
    return [list(map(_hash(secret, "terms"), terms)) for secret in tenant.secrets]


class Concealer:
    """Hashes a tenant's rows. It remembers their words, so it must not be kept beyond an erasure, or while idle."""

    def __init__(self, tenant: Tenant, epoch: int, table: Table) -> None:
        self.made_for = (tenant, epoch)
        self._tenant, self._types = tenant, [bare(declared) for declared in table.columns.values()]
        self._steps: dict[int, list[_Step]] = {}  # for each generation of the tenant's secret
        self.passages: dict[str, str] = {}  # where it puts each passage by its hash, for the model to embed

    def concealed(self, stream: Stream, version: int, values: Values) -> Values:
        """The projection's own values of one row, with hashes in place of the text for its words and passages."""
        generation, row = stream.generation_at(version), list(values)
        if generation not in self._steps:
            if generation >= len(self._tenant.secrets):
                self._tenant.renew()
            self._steps[generation] = list(self._steps_under(self._tenant.secrets[-1 - generation]))
        for index, conceal in self._steps[generation]:
            if row[index] is not None:
                row[index] = conceal(row[index])
        return tuple(row)

    def _steps_under(self, secret: Key) -> Iterator[_Step]:
        for index, declared in enumerate(self._types):
            if isinstance(declared, Embedding):
                yield index, partial(self._passage, _hash(secret, "passages"))
            elif issubclass(declared, IndexedText):
                yield index, partial(_words, declared.hasher(_hash(secret, "terms")))

    def _passage(self, hash: Callable[[str], str], text: str) -> str:
        self.passages[hashed := hash(text)] = text
        return hashed


def _words(hashes: Callable[[str], set[str]], text: str) -> str:
    """Sorting hides the order of the words."""
    return f" {' '.join(sorted(hashes(text)))} "


def _hash(secret: Key, purpose: str) -> Callable[[str], str]:
    """Keyed BLAKE2, since it is quicker than HMAC and a rebuild hashes every word."""
    keyed = blake2s(key=secret.hash(purpose, b""), digest_size=_HASH_BYTES).copy

    def hash(text: str) -> str:
        state = keyed()
        state.update(text.encode())
        return state.hexdigest()

    return hash
