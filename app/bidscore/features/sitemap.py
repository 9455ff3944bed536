"""A site's pages and links, as arrays that can be mapped from disk."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from bidscore.arrays import Floats, Ints, map_array
from bidscore.features.encoding import positions

FALLBACK_ROW, EXIT_ROW, ELSEWHERE_ROW = 0, 1, 2
EXIT, ELSEWHERE, FIRST_LINK = 0, 1, 2  # positions among a page's outcomes


@dataclass(frozen=True)
class SiteMap:
    """Pages are numbered in fingerprint order; the three numbers after them are an unknown page, exit and elsewhere.

    Each page, the unknown one too, has a run of outcomes: exit, a move that no link covers, then its links in order.
    From format 2, the runs of the site's templates and folders follow, in the order of their nodes.
    """

    prints: Ints
    spelling: Ints  # every key's UTF-8, end to end
    spelling_starts: Ints
    rows: Ints  # each page's embedding row
    starts: Ints
    outcomes: Ints
    priors: Floats  # a fixed term in each outcome's logit
    popularity: Floats  # each page's share of views
    popular: Ints  # pages, most viewed first

    @property
    def unknown(self) -> int:
        return len(self.prints)

    @classmethod
    def open(cls, folder: Path) -> "SiteMap":
        return cls(*(map_array(folder / f"{field.name}.npy") for field in fields(cls)))

    def save(self, folder: Path) -> None:
        for field in fields(self):
            np.save(folder / f"{field.name}.npy", getattr(self, field.name))

    def find(self, prints: Ints) -> Ints:
        found = positions(self.prints, prints)
        found[found < 0] = self.unknown
        return found

    def key(self, page: int) -> str:
        starts = self.spelling_starts.data
        return str(self.spelling.data[starts[page] : starts[page + 1]], "utf-8")

    def keys(self, pages: Sequence[int]) -> list[str]:
        return [self.key(page) for page in pages]

    def span(self, page: int) -> slice:
        return slice(self.starts[page], self.starts[page + 1])
