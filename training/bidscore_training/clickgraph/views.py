"""Page views in session order. Session ids end here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from bidscore.arrays import Flags, Floats, Ints
from bidscore.console import note
from bidscore.features.history import ACTIONS, History
from bidscore_training.logs.sessions import event_warnings
from bidscore_training.logs.workspace import Workspace
from bidscore_training.spans import span_of
from bidscore_training.times import iso

Links = list[tuple[str, str]]


@dataclass(frozen=True)
class Views:
    keys: list[str]
    first: Flags  # starts a session
    page: Ints  # a position in `keys`
    converted: Flags
    dwell: Floats  # seconds, or NaN
    data_through: str | None = None

    @cached_property
    def session(self) -> Ints:
        return self.first.cumsum() - 1

    @cached_property
    def last(self) -> Flags:
        return np.append(self.first[1:], True)

    def only(self, kept: Flags) -> "Views":
        """`kept` covers whole sessions."""
        return replace(
            self, first=self.first[kept], page=self.page[kept], converted=self.converted[kept], dwell=self.dwell[kept]
        )

    def split(self, share: float, seed: int) -> tuple["Views", "Views"]:
        """Training and validation sessions, with the same share of those that convert in each."""
        converts = np.bincount(self.session, self.converted) > 0
        held, random = np.zeros(len(converts), bool), np.random.default_rng(seed)
        for group in (np.flatnonzero(converts), np.flatnonzero(~converts)):
            held[random.permutation(group)[: int(np.ceil(share * len(group)))]] = True
        return self.only(~held[self.session]), self.only(held[self.session])

    def actions(self) -> Floats:
        """Each view's history inputs, from the class that serving uses."""
        found, history = np.empty((len(self.page), ACTIONS), np.float32), History()
        columns = self.first.tolist(), self.page.tolist(), self.dwell.tolist(), self.converted.tolist()
        for at, (first, page, dwell, converted) in enumerate(zip(*columns, strict=True)):
            if first:
                history = History()
            found[at] = history.open(page)
            history.close(dwell if dwell >= 0 else None, converted)
        return found


def read_views(space: Workspace, events: Sequence[Path], links: Path | None = None) -> tuple[Views, Links | None]:
    space.read(events=events, **({"links": [links]} if links else {}))
    engine = space.engine
    for warning in event_warnings(engine, space.reading):
        note(f"Warning: {warning}")
    keys = engine.fetch("SELECT DISTINCT page FROM views ORDER BY page")[0].to_pylist()
    found = engine.fetch(
        """SELECT first, (dense_rank() OVER (ORDER BY page) - 1)::INT, converted, if(dwell >= 0, dwell, 'nan')
        FROM views ORDER BY n"""
    )
    first, page, converted, dwell = (np.array(column) for column in found.columns)
    times = engine.fetch("SELECT timestamp FROM views WHERE timestamp IS NOT NULL")[0]
    views = Views(keys, first, page, converted, dwell, iso(span_of(np.asarray(times)).last) if len(times) else None)
    if not links:
        return views, None
    return views, list(
        zip(*engine.fetch("SELECT DISTINCT source, target FROM links").to_pydict().values(), strict=True)
    )
