"""Cuts a long run of items into lists that one query can take."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from convlog.stores.contract import PAGE_BYTES

T = TypeVar("T")


def pages(items: Iterable[T], size: int, weight: Callable[[T], int] = lambda _: 0) -> Iterator[list[T]]:
    """Lists of up to `size` items. One ends early once its weight in bytes is that of a page."""
    page, total = list[T](), 0
    for item in items:
        page.append(item)
        total += weight(item)
        if len(page) == size or total >= PAGE_BYTES:
            yield page
            page, total = [], 0
    if page:
        yield page
