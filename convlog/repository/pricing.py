"""Reads an operator's own prices from wherever they were given."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from convlog.domain.prices import Prices
from convlog.errors import InvalidInputError
from convlog.repository.database import Database

GivenPrices = Mapping[str, Mapping[str, Any] | None] | str | os.PathLike[str] | None

OWN = WeakKeyDictionary[Database, Prices]()  # for each open store, and so for all its tenants and views


def load(given: GivenPrices) -> Prices:
    """From a dict, or from the path of a JSON or TOML file. The default is the path in `CONVLOG_PRICES`."""
    given = (os.environ.get("CONVLOG_PRICES") or None) if given is None else given
    if not isinstance(given, str | os.PathLike):
        return Prices(given)
    path = Path(given)
    try:
        text = path.read_text(encoding="utf-8-sig")
        parsed = tomllib.loads(text) if path.suffix == ".toml" else msgspec.json.decode(text)
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"the prices in {str(path)!r} cannot be read: {error}") from None
    return Prices(parsed)
