"""Page views in session order. Session and visitor ids end here."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from bidscore.arrays import Array, Flags, Floats, Ints
from bidscore.console import note
from bidscore.features.fields import SESSION_FIELDS
from bidscore.features.history import FEATURE_NAMES, History
from bidscore.features.session import MOST_EVENTS
from bidscore_training.logs.engines import Engine
from bidscore_training.logs.sessions import event_warnings
from bidscore_training.logs.workspace import Workspace
from bidscore_training.spans import span_of
from bidscore_training.times import iso

Links = list[tuple[str, str]]


@dataclass(frozen=True)
class Views:
    """
    Attributes:
        keys: The distinct page keys.
        first: For each view, whether it starts a session.
        page: For each view, a position in `keys`.
        dwell: For each view, its seconds or NaN.
        people: For each session, a number for its person. Without them, each session counts as a person.
        starts: For each session, a number that rises with the time at which it began.
        context: By field, each session's value or the empty string.
    """

    keys: list[str]
    first: Flags
    page: Ints
    converted: Flags
    dwell: Floats
    data_through: str | None = None
    people: Ints | None = None
    starts: Ints | None = None
    context: dict[str, Array] = field(default_factory=dict)

    @cached_property
    def session(self) -> Ints:
        return self.first.cumsum() - 1

    @cached_property
    def session_count(self) -> int:
        return int(self.first.sum())

    @cached_property
    def last(self) -> Flags:
        return np.append(self.first[1:], True)

    @cached_property
    def session_people(self) -> Ints:
        return np.arange(self.session_count) if self.people is None else self.people

    @cached_property
    def session_converts(self) -> Flags:
        return np.bincount(self.session, self.converted) > 0

    def only(self, kept: Flags) -> "Views":
        """`kept` marks the views of whole sessions."""
        sessions = kept[self.first]
        return replace(
            self,
            first=self.first[kept],
            page=self.page[kept],
            converted=self.converted[kept],
            dwell=self.dwell[kept],
            people=self.session_people[sessions],
            starts=None if self.starts is None else self.starts[sessions],
            context={name: values[sessions] for name, values in self.context.items()},
        )

    def held_out(self, share: float, seed: int) -> Flags:
        """Choose validation sessions: that share of those that convert, and of those that do not."""
        held = np.zeros(self.session_count, bool)
        random = np.random.default_rng(seed)
        for group in (np.flatnonzero(self.session_converts), np.flatnonzero(~self.session_converts)):
            held[random.permutation(group)[: int(np.ceil(share * len(group)))]] = True
        return held

    def history_features(self, folders: Ints) -> Floats:
        """Each view's HistoryFeatures, from the class that serving uses. `folders` has one for each view."""
        features = np.empty((len(self.page), len(FEATURE_NAMES)), np.float32)
        features[self.first] = History().open(None)
        longer = np.flatnonzero(~(self.first & self.last))
        columns = (self.first, self.page, folders, self.dwell, self.converted)
        history = History()
        for view, first, page, folder, dwell, converted in zip(
            longer.tolist(), *(column[longer].tolist() for column in columns), strict=True
        ):
            if first:
                history = History()
            features[view] = history.open(page, folder)
            history.close(dwell if dwell >= 0 else None, converted)
        return features


def read_views(space: Workspace, events: Sequence[Path], links: Path | None = None) -> tuple[Views, Links | None]:
    """Read a site's events, and its links if a file of them is given."""
    space.read(events=events, **({"links": [links]} if links else {}))
    engine = space.engine
    for warning in event_warnings(engine, space.reading):
        note(f"Warning: {warning}")
    if excess := engine.fetch(f"SELECT count(*) FROM views WHERE step > {MOST_EVENTS}")[0][0].as_py():
        note(f"{excess:,} views are left out: a session counts up to its first {MOST_EVENTS:,}, as a request does.")
    views = _fetch_views(engine)
    if not links:
        return views, None
    pairs = engine.fetch("SELECT DISTINCT source, target FROM links")
    return views, list(zip(*pairs.to_pydict().values(), strict=True))


def _fetch_views(engine: Engine) -> Views:
    kept = f"FROM views WHERE step <= {MOST_EVENTS}"
    keys = engine.fetch(f"SELECT DISTINCT page {kept} ORDER BY page")[0].to_pylist()
    table = engine.fetch(
        f"""SELECT first, (dense_rank() OVER (ORDER BY page) - 1)::INT, converted, if(dwell >= 0, dwell, 'nan')
        {kept} ORDER BY n"""
    )
    first, page, converted, dwell = (np.array(column) for column in table.columns)
    times = engine.fetch("SELECT timestamp FROM views WHERE timestamp IS NOT NULL")[0]
    data_through = iso(span_of(np.asarray(times)).last) if len(times) else None
    names = [each.name for each in SESSION_FIELDS]
    sessions = engine.fetch(
        f"""SELECT dense_rank() OVER (ORDER BY person, if(person IS NULL, n, 0)) - 1 AS person,
            coalesce(timestamp, line) AS start, {", ".join(names)}
        FROM views WHERE first ORDER BY n"""
    )
    context = {
        name: np.array(sessions[name].fill_null("")) for name in names if sessions[name].null_count < len(sessions)
    }
    people = np.array(sessions["person"])
    return Views(keys, first, page, converted, dwell, data_through, people, np.array(sessions["start"]), context)
