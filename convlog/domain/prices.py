"""An operator's own prices, which take the place of the provider's figure and of the price list."""

from collections.abc import Mapping
from decimal import Decimal, localcontext
from fnmatch import fnmatchcase

import msgspec

from convlog.domain import money, values
from convlog.domain.events import Usage
from convlog.errors import InvalidInputError


class Price(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """US dollars for a million tokens. Reading and writing the cache cost as much as other input, unless given."""

    input: Decimal
    output: Decimal
    cached: Decimal | None = None
    cache_write: Decimal | None = None

    def __post_init__(self) -> None:
        if any(rate is not None and money.to_picodollars(rate) is None for rate in msgspec.structs.astuple(self)):
            raise ValueError("a price must be from 0 to 9,000,000")

    def of(self, usage: Usage, written: int) -> Decimal | None:
        """What a call cost, of whose input `written` tokens went into the cache. None if a needed count is unknown."""
        if not any(msgspec.structs.astuple(self)):
            return Decimal(0)
        if usage.input is None or usage.output is None:
            return None
        read = usage.cached or 0
        fresh = max(usage.input - read - written, 0)
        parts = [(fresh, self.input), (usage.output, self.output), (read, self.cached), (written, self.cache_write)]
        with localcontext(money.EXACT):
            return sum((count * (self.input if rate is None else rate) for count, rate in parts), Decimal(0)) / 10**6


class Prices:
    """Prices by a model's name, or by a pattern with `*`. A price of None says that the model's cost is unknown."""

    def __init__(self, given: object = None) -> None:
        given = {} if given is None else given
        if not isinstance(given, Mapping):
            example = '{"my-model": {"input": 0.5, "output": 2}}'
            raise InvalidInputError(f"prices must be a dict like {example}, not {values.shown(given)}")
        self.by_name = {values.name(name, "a priced model"): _price(name, price) for name, price in given.items()}

    def name_for(self, *models: str) -> str | None:
        """The entry that covers a call known by these names: an exact one, or else the first pattern that fits."""
        exact = (model for model in models if model in self.by_name)
        fitting = (name for name in self.by_name if any(fnmatchcase(model, name) for model in models))
        return next(exact, None) or next(fitting, None)


def _price(name: str, given: object) -> Price | None:
    try:
        price: Price | None = msgspec.convert(given, Price | None)
    except msgspec.ValidationError as error:
        raise InvalidInputError(
            f"the price of {name!r} is wrong: {error}. Give input and output, and perhaps cached and cache_write, "
            "in US dollars for a million tokens"
        ) from None
    return price
