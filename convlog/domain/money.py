"""Amounts of money. The log stores whole picodollars, so that a sum is exact and the same in any order."""

from decimal import Context, Decimal

EXACT = Context(prec=60)  # convlog's arithmetic must not depend on the application's decimal context
_PLACES = 12
_MOST = 2**63 - 1


def to_picodollars(dollars: Decimal) -> int | None:
    """None for an amount that no call can cost."""
    if not dollars.is_finite() or not 0 <= dollars <= _MOST // 10**_PLACES:
        return None
    return int(dollars.scaleb(_PLACES, EXACT).to_integral_value(context=EXACT))


def to_dollars(picodollars: int | None) -> Decimal | None:
    """The amount in US dollars, with no trailing zeros."""
    if picodollars is None:
        return None
    whole, part = divmod(picodollars, 10**_PLACES)
    return Decimal(f"{whole}.{part:0{_PLACES}}".rstrip("0").removesuffix("."))
