"""Simulated domains and independent campaigns, at any size.

Each of the simulator's interests has 20 niches. A campaign's log odds on a domain add three random terms: the
interest's, the niche's and the domain's own. In the later period popularity has drifted, and 5% of domains are new.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from bidscore.arrays import Floats, Ints
from bidscore_training.campaigns.counts import Counts, new_tallies
from bidscore_training.campaigns.groups import group_without_people
from bidscore_training.simulate.web import INTERESTS, Web

_NICHES, _SESSION, _RATIO = 20, 6, 60
_SPREADS = 0.7, 0.8, 0.5


class Market:
    def __init__(self, domains: int = 250_000) -> None:
        random = np.random.default_rng(0)
        web = Web.make(domains, 0, random)
        self.domains, self._interest = web.domains, web.interest_of + 1
        self._names = pa.array(self.domains)
        self._niche = self._interest * _NICHES + random.integers(_NICHES, size=domains)
        self._earlier = _shares(web.popularity * (random.random(domains) > 0.05))
        self._later = _shares(web.popularity * random.lognormal(0, 0.5, domains))

    def write_visits(self, path: Path, visits: int) -> Path:
        """Sessions of six visits, each with a niche: 60% stay in it, 20% in its interest, and 20% go anywhere."""
        random, order = np.random.default_rng(1), np.argsort(self._niche, kind="stable")
        edges = np.append(0, self._earlier[order].cumsum())
        starts = edges[self._niche[order].searchsorted(np.arange((len(INTERESTS) + 1) * _NICHES + 1))]

        def tables() -> Iterator[Any]:
            for first in range(0, visits, 1_200_000):
                number = np.arange(first, min(first + 1_200_000, visits))
                session = (number - first) // _SESSION
                niche = (starts.searchsorted(random.random(session[-1] + 1) * starts[-1], "right") - 1)[session]
                interest, reach = niche // _NICHES * _NICHES, random.random(len(niche))
                low = np.select([reach < 0.6, reach < 0.8], [starts[niche], starts[interest]], 0)
                high = np.select(
                    [reach < 0.6, reach < 0.8], [starts[niche + 1], starts[interest + _NICHES]], starts[-1]
                )
                domain = order[edges.searchsorted(random.uniform(low, high), "right") - 1]
                began = 1_741_000_000 + random.integers(86_400, size=session[-1] + 1)
                columns = number // (4 * _SESSION), began[session] + number % _SESSION * 60, self._names.take(domain)
                yield pa.table(columns, ["visitor", "timestamp", "domain"]).take(random.permutation(len(number)))

        return _write(path, tables())

    def write_examples(self, path: Path, campaigns: int, size: int) -> Path:
        def table(campaign: int) -> Any:
            counts = np.concatenate(self._draw(campaign, size, later=False))
            drawn = np.repeat(np.arange(len(counts)), counts)
            columns = pa.repeat(f"c{campaign:04}", len(drawn)), self._names.take(drawn % len(self.domains))
            return pa.table([*columns, drawn < len(self.domains)], ["campaign", "domain", "converted"])

        return _write(path, map(table, range(campaigns)))

    def counts(self, campaign: int, size: int, *, later: bool = False) -> Counts:
        positives, negatives = self._draw(campaign, size, later=later)
        used = np.flatnonzero(positives + negatives)
        tallies = new_tallies(len(used))
        tallies["key"] = np.arange(len(used))
        tallies["positives"] = tallies["positive_weight"] = positives[used]
        tallies["negatives"] = tallies["negative_weight"] = negatives[used]
        keys = [self.domains[at] for at in used.tolist()]
        return group_without_people(Counts(f"c{campaign:04}", keys, tallies, tallies["positives"]))

    def _draw(self, campaign: int, size: int, *, later: bool) -> tuple[Ints, Ints]:
        taste, groups = (
            np.random.default_rng([2, campaign]),
            (self._interest, self._niche, np.arange(len(self.domains))),
        )
        logits = sum(taste.normal(0, s, each.max() + 1)[each] for s, each in zip(_SPREADS, groups, strict=True))
        random, traffic = np.random.default_rng([3, campaign, size, later]), self._later if later else self._earlier
        positives = size // (_RATIO + 1)
        return random.multinomial(positives, _shares(traffic * np.exp(logits))), random.multinomial(
            size - positives, traffic
        )


def _shares(weights: Floats) -> Floats:
    return weights / weights.sum()


def _write(path: Path, tables: Iterator[Any]) -> Path:
    first = next(tables)
    with parquet.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
    return path
