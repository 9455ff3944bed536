"""Lets the stages of reading overlap. Arrow, NumPy and DuckDB do their work outside Python's lock."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def prefetched(items: Iterator[Item]) -> Generator[Item, None, None]:
    """Give the same items, while a thread makes the next one. No item may be None."""

    def next_item() -> Item | None:
        return next(items, None)

    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(next_item)
        while (item := pending.result()) is not None:
            pending = pool.submit(next_item)
            yield item
