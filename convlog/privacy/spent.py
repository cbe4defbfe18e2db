"""Adds up the calls that an erasure removes, so that a past month's spend does not shrink.

The totals outlive the people, so they have no user and no purpose, and a model's name only if that names nobody.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from convlog.domain.events import ModelAnswered
from convlog.domain.spending import ERASED_USAGE, Group, Sums, Tally
from convlog.errors import TamperedError
from convlog.recording import price_list
from convlog.repository import pricing
from convlog.repository.tenant import Tenant
from convlog.sealing import chain
from convlog.sealing.streams import Stream

_TUNED = re.compile(r"^ft:|:ft-|\.ft-|tunedModels/|^arn:")  # the forms in which providers name a customer's own model


class Spent:
    def __init__(self, tenant: Tenant, streams: Mapping[int, Stream]) -> None:
        self._priced, self._streams, self._tally = pricing.OWN[tenant.database].by_name, streams, Tally()

    def noting(self, rows: Iterable[chain.Row]) -> Iterator[chain.Row]:
        """Pass on the rows that are being erased. A damaged one has no figures that could be trusted."""
        for row in rows:
            if row.kind == ModelAnswered.kind:
                with suppress(TamperedError):
                    if isinstance(call := chain.open_alone(row, self._streams), ModelAnswered):
                        self._tally.add(Group(call.time.date(), self._lasting_name(call)), Sums.of(call))
            yield row

    @property
    def data(self) -> dict[str, Any]:
        return {ERASED_USAGE: self._tally.as_data()} if self._tally else {}

    def _lasting_name(self, call: ModelAnswered) -> str | None:
        """A name that is on public sale, or that the operator priced by name. A tuned model is known by its base."""
        model = call.model
        if model.startswith("ft:") and price_list.is_public(base := model.split(":")[1]):
            return f"ft:{base}"
        if _TUNED.search(model):
            return None
        names_its_user = call.user is not None and call.user.lower() in model.lower()
        return model if (model in self._priced and not names_its_user) or price_list.is_public(model) else None
