"""Views as padded batches of sessions, with each view's outcomes laid end to end."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bidscore.arrays import Flags, Floats, Ints
from bidscore.features.encoding import positions
from bidscore.features.fields import SESSION_FIELDS
from bidscore.features.history import DWELL_FEATURES, REVISIT_DWELL_FEATURE, revisit_features
from bidscore.features.page_groups import FOLDER, PAGE, TEMPLATE
from bidscore.features.session_context import ABSENT_ROW, ContextRows
from bidscore.features.sitemap import ELSEWHERE, EXIT
from bidscore_training.clickgraph.context import session_rows
from bidscore_training.clickgraph.folds import Folds
from bidscore_training.clickgraph.links import IMPOSSIBLE
from bidscore_training.clickgraph.model import OutcomeInputs, Packing, ViewInputs
from bidscore_training.clickgraph.site import CountedSite
from bidscore_training.clickgraph.views import Views

RULED_OUT = -1

_BLOCKS_PER_BATCH = 3

# Training hides these shares of what a request may lack, so that the network learns to do without.
_UNTIMED_SESSIONS = 0.1
_UNKNOWN_PAGES = 0.1
_ABSENT_FIELDS = 0.3


class Labels(NamedTuple):
    """For each view. `taken` is the outcome that happened, or RULED_OUT for a move that the given links forbid."""

    converted: Tensor
    dwell: Tensor
    taken: Tensor


class Batch(NamedTuple):
    """`views` numbers the batch's views among all views, and `exits` gives the place of each one's EXIT."""

    inputs: ViewInputs
    outcomes: OutcomeInputs
    labels: Labels
    owner: Tensor  # each outcome's view
    views: Ints
    exits: Ints


class _Revisits(NamedTuple):
    """Pairs of a view and an earlier view, whose page has not been seen again between them."""

    owner: Ints  # the later view's place in the batch
    earlier: Ints
    now: Ints


class Sessions:
    """Sessions on a site, from which batches are cut. `folds` says which counts each session may see."""

    def __init__(
        self, views: Views, folds: Folds, site: CountedSite, context: ContextRows, device: str = "cpu"
    ) -> None:
        self.views = views
        self._site = site
        self._device = device
        self._rate_folds = folds.for_rates[views.session]
        self._link_folds = folds.for_links[views.session]
        self._nodes = site.nodes_of(views.keys)[views.page]
        self._pages = self._nodes[:, PAGE].copy()
        self._folders = self._nodes[:, FOLDER].copy()
        self._sources = np.where(self._pages == site.map.unknown, self._nodes[:, TEMPLATE], self._pages)
        self._history = views.history_features(self._folders)
        self._context = session_rows(views, context)
        self._starts = np.flatnonzero(views.first)
        self.lengths = np.diff(self._starts, append=len(views.first))
        self._latest_for = _views_while_latest(views, (self._starts + self.lengths)[views.session])

        site_map = site.map
        owners = np.repeat(np.arange(site.groups.node_count), np.diff(site_map.starts))
        links = np.flatnonzero(site_map.outcomes < site_map.unknown)
        self._link_codes = owners[links] * (site_map.unknown + 1) + site_map.outcomes[links]
        self._link_places = np.append(links - site_map.starts[owners[links]], -1)
        self._outcome_rows = site_map.rows[site_map.outcomes]
        self._next_links = self._link_place(self._sources, np.roll(self._pages, -1))

    @property
    def unlinked_moves(self) -> int:
        return int((~self.views.last & (self._next_links < 0)).sum())

    def plan(self, sessions: Ints, size: int, random: np.random.Generator) -> list[list[Ints]]:
        """Cut these sessions into batches of about `size` views, in random order.

        A batch is a few blocks, from short sessions to long. Sessions in a block are of like length, which saves
        padding. A batch of one length alone would pull the model towards that length's exits and conversions.
        """
        shortest_first = sessions[np.lexsort((random.random(len(sessions)), self.lengths[sessions]))]
        ends = self.lengths[shortest_first].cumsum()
        batch_count = math.ceil(ends[-1] / size)
        block_count = batch_count * _BLOCKS_PER_BATCH
        blocks = np.split(shortest_first, np.searchsorted(ends, np.arange(1, block_count) * ends[-1] / block_count))
        numbers = random.permuted(np.arange(block_count).reshape(_BLOCKS_PER_BATCH, batch_count), axis=1)
        batches = ([blocks[number] for number in column if len(blocks[number])] for column in numbers.T)
        return [batch for batch in batches if batch]

    def batch(
        self, blocks: Sequence[Ints], random: np.random.Generator | None = None, fields: Collection[str] | None = None
    ) -> Batch:
        """With `random`, some inputs are hidden for training. With `fields`, the rest of the context is."""
        sessions = np.concatenate(blocks)
        session, step = _runs(self.lengths[sessions])
        views = self._starts[sessions][session] + step
        nodes = self._nodes[views]
        history = self._history[views]
        context = self._context[sessions]
        is_timed = np.ones(len(views), bool)
        if random:
            is_timed = (random.random(len(sessions)) >= _UNTIMED_SESSIONS)[session]
            history[:, DWELL_FEATURES] *= is_timed[:, None]
            context[random.random(context.shape) < _ABSENT_FIELDS] = ABSENT_ROW
            if self._site.groups.node_count > self._site.map.unknown + 1:
                nodes[random.random(len(views)) < _UNKNOWN_PAGES, PAGE] = self._site.map.unknown
        if fields is not None:
            context[:, [field.name not in fields for field in SESSION_FIELDS]] = ABSENT_ROW
        arrays = (self._site.node_rows[nodes], self._site.rates[self._rate_folds[views, None], nodes], history, context)
        rows, rates, features, context_rows = self._tensors(arrays)
        outcomes, taken, exits = self._outcomes(views, is_timed)
        labels = (self.views.converted[views].astype(np.float32), self.views.dwell[views].astype(np.float32), taken)
        assert outcomes.owner is not None
        return Batch(
            ViewInputs(rows, rates, features, context_rows, self._packing(blocks, session)),
            outcomes,
            Labels(*self._tensors(labels)),
            outcomes.owner,
            views,
            exits,
        )

    def _packing(self, blocks: Sequence[Ints], session: Ints) -> Packing:
        padded_blocks = []
        places = []
        views_before = 0
        places_before = 0
        for block in blocks:
            lengths = self.lengths[block]
            starts = views_before + lengths.cumsum() - lengths
            padded_blocks.append(starts + np.minimum(np.arange(lengths.max())[:, None], lengths - 1))
            column, step = _runs(lengths)
            places.append(places_before + step * len(block) + column)
            views_before += len(step)
            places_before += padded_blocks[-1].size
        sessions, flat_places, *padded = self._tensors((session, np.concatenate(places), *padded_blocks))
        return Packing(sessions, padded, flat_places)

    def _outcomes(self, views: Ints, is_timed: Flags) -> tuple[OutcomeInputs, Ints, Ints]:
        """First come the outcomes that the site map has for each view, and then the revisits that follow no link."""
        site_map = self._site.map
        sources = self._sources[views]
        counts = site_map.starts[sources + 1] - site_map.starts[sources]
        offsets = counts.cumsum() - counts
        owner, place = _runs(counts)
        mapped = site_map.starts[sources][owner] + place
        priors = self._site.priors[self._link_folds[views][owner], mapped]

        def link_outcomes(owners: Ints, places: Ints) -> Ints:
            outcomes = offsets[owners] + places
            return np.where((places >= 0) & (priors[outcomes] != IMPOSSIBLE), outcomes, -1)

        taken = link_outcomes(np.arange(len(views)), self._next_links[views])
        taken = np.where(taken < 0, offsets + ELSEWHERE, taken)

        revisits = self._revisits(views)
        revisited = link_outcomes(
            revisits.owner, self._link_place(sources[revisits.owner], self._pages[revisits.earlier])
        )
        if self._site.links_only:
            revisits = _Revisits(*(column[revisited >= 0] for column in revisits))
            revisited = revisited[revisited >= 0]
        unlinked = np.flatnonzero(revisited < 0)
        revisited[unlinked] = len(owner) + np.arange(len(unlinked))
        owner = np.append(owner, revisits.owner[unlinked])
        rows = np.append(self._outcome_rows[mapped], site_map.rows[self._pages[revisits.earlier[unlinked]]])
        priors = np.append(priors, np.zeros(len(unlinked), np.float32))
        features = revisit_features(self._history, self._folders, revisits.earlier, revisits.now, priors[revisited])
        features[:, REVISIT_DWELL_FEATURE] *= is_timed[revisits.owner]

        goes_back = self.views.page[revisits.earlier] == self.views.page.take(revisits.now + 1, mode="clip")
        taken[revisits.owner[goes_back]] = revisited[goes_back]
        taken = np.where(self.views.last[views], offsets + EXIT, taken)
        taken[priors[taken] == IMPOSSIBLE] = RULED_OUT
        distinct_rows, row_of = _distinct(rows, self._site.row_count)
        arrays = (owner, distinct_rows, row_of, priors, revisited, revisits.now - revisits.earlier, features)
        return OutcomeInputs(*self._tensors(arrays)), taken, offsets + EXIT

    def _revisits(self, views: Ints) -> _Revisits:
        """`views` are whole sessions, each in order."""
        earlier, age = _runs(self._latest_for[views])
        return _Revisits(earlier + age, views[earlier], views[earlier] + age)

    def _link_place(self, sources: Ints, targets: Ints) -> Ints:
        """Where each target is among its source's outcomes, or -1."""
        return self._link_places[positions(self._link_codes, sources * (self._site.map.unknown + 1) + targets)]

    def _tensors(self, arrays: Sequence[Floats | Ints]) -> list[Tensor]:
        return [torch.from_numpy(array).to(self._device) for array in arrays]


def _views_while_latest(views: Views, session_ends: Ints) -> Ints:
    """For how many views, itself included, each view is its session's latest of its page."""
    order = np.lexsort((views.page, views.session))
    repeats = (np.diff(views.page[order]) == 0) & (np.diff(views.session[order]) == 0)
    ends = session_ends.copy()
    ends[order[:-1][repeats]] = order[1:][repeats]
    return ends - np.arange(len(ends))


def _runs(lengths: Ints) -> tuple[Ints, Ints]:
    """For runs of these lengths laid end to end, each item's run and its place in it."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) - (lengths.cumsum() - lengths)[run]


def _distinct(values: Ints, bound: int) -> tuple[Ints, Ints]:
    """`np.unique` with its inverse, by counting when that beats sorting."""
    if bound > len(values):
        return np.unique(values, return_inverse=True)
    present = np.bincount(values, minlength=bound) > 0
    return np.flatnonzero(present), (present.cumsum() - 1)[values]
