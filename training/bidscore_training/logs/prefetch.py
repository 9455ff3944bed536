"""Lets the stages of reading overlap. Arrow, NumPy and DuckDB do their work outside Python's lock."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def prefetched(items: Iterator[Item]) -> Generator[Item, None, None]:
    """The same items, none of which may be None. A thread makes the next while the caller works on the last."""

    def advance() -> Item | None:
        return next(items, None)

    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(advance)
        while (item := coming.result()) is not None:
            coming = pool.submit(advance)
            yield item
