"""Everything that embedding training has learnt, and the vectors that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bidscore.arrays import Flags, Floats, Ints, in_batches, unit
from bidscore.errors import BidscoreError
from bidscore.features.encoding import Encoder
from bidscore.features.hashing import fingerprints, slots
from bidscore.store.manifest import Hashing
from bidscore_training.embeddings.fading import is_in_the_future, weight_after
from bidscore_training.embeddings.kernel import aligned_zeros
from bidscore_training.embeddings.ledger import Entry

LEAST_VISITORS = 3
MOST_NAMES = 250_000
MOST_KEYS = 4_000_000


@dataclass
class Snapshot:
    """What scoring needs: the paper's B (`rows`) and P (`importance`), and the rows of name n-grams."""

    hashing: Hashing
    rows: Floats
    importance: Floats
    grams: Floats
    learnt: Ints  # sorted fingerprints

    def encoder(self, *, names: bool) -> Encoder:
        return Encoder(self.hashing, self.learnt, names)

    def behaviour(self, prints: Ints) -> Floats:
        """The paper's embedding of learnt keys, at unit length."""
        return in_batches(lambda found: self._combine(found[:, 0], found[:, 1:]), slots(prints, self.hashing))

    def vectors(self, keys: Sequence[str], *, names: bool) -> Floats:
        """The heads' features for any keys; the twin of the exported graph."""

        def compute(some: Sequence[str]) -> Floats:
            _, feeds = self.encoder(names=names).inputs(some, fingerprints(some, self.hashing.seed))
            vectors = self._combine(feeds["bucket"], feeds["rows"])
            if names:
                vectors += np.einsum("ng,ngd->nd", feeds["gram_weights"], _padded_rows(self.grams, feeds["grams"]))
            return vectors

        return in_batches(compute, keys)

    def _combine(self, buckets: Ints, rows: Ints) -> Floats:
        summed = np.einsum("nk,nkd->nd", _padded_rows(self.importance, buckets), self.rows[rows])
        return unit(summed)


@dataclass
class State(Snapshot):
    """A snapshot, and what further training needs besides."""

    outputs: Floats
    counts: Floats  # visits to each learnt key, faded to `moment`
    names: list[str]  # learnt keys that several visitors went to
    moment: int = 0  # of the latest visits, or 0 until some have had a date that can be believed
    ledger: list[Entry] = field(default_factory=list)

    @classmethod
    def new(cls, hashing: Hashing, dimension: int, seed: int) -> "State":
        rows = aligned_zeros(hashing.rows, dimension)
        np.random.default_rng(seed).random(dtype=np.float32, out=rows)
        rows -= 0.5
        rows /= dimension
        importance = np.ones((hashing.buckets, hashing.hashes), np.float32)
        outputs = aligned_zeros(hashing.buckets, dimension)
        return cls(hashing, rows, importance, np.zeros_like(rows), np.empty(0, np.uint64), outputs, np.empty(0), [])

    def age(self, moment: int) -> float:
        """Fade the counts up to a log's `moment`, and return what each of that log's visits counts for.

        The clock never goes back: an older log's visits are faded instead. A date in the future says nothing about
        when the visits were made, so they count in full and the clock stays where it is.
        """
        if is_in_the_future(self.moment):  # release 0.1.0 stored whatever date the last log had
            self.moment = max((entry.start for entry in self.ledger if not is_in_the_future(entry.start)), default=0)
        if is_in_the_future(moment):
            return 1.0
        if self.moment:
            self.counts = self.counts * weight_after(moment - self.moment)
        self.moment = max(self.moment, moment)
        return weight_after(self.moment - moment)

    def remember(self, keys: Sequence[str], visits: Floats, visitors: Ints, trained: Flags) -> None:
        """Add the keys that took part in a pair. A name is kept only when it cannot point at one person."""
        prints = fingerprints(keys, self.hashing.seed)
        self.learnt, group = np.unique(np.append(self.learnt, prints[trained]), return_inverse=True)
        self.counts = np.bincount(group, np.append(self.counts, visits[trained]))
        names = sorted(
            {*self.names, *(keys[at] for at in np.flatnonzero(trained & (visitors >= LEAST_VISITORS)).tolist())}
        )
        counts = self.counts[self.learnt.searchsorted(fingerprints(names, self.hashing.seed))]
        self.names = [names[at] for at in np.argsort(-counts, kind="stable")[:MOST_NAMES]]
        if len(self.learnt) > MOST_KEYS:
            named = np.isin(self.learnt, fingerprints(self.names, self.hashing.seed))
            kept = np.sort(np.lexsort((-self.counts, ~named))[:MOST_KEYS])
            self.learnt, self.counts = self.learnt[kept], self.counts[kept]

    def require_finite(self) -> None:
        if not (np.isfinite(self.rows).all() and np.isfinite(self.importance).all()):
            raise BidscoreError("training diverged, so the checkpoint was left alone: lower --learning-rate")


def _padded_rows(table: Floats, rows: Ints) -> Floats:
    """Rows of a table, and zeros for the index past its end."""
    found = table.take(rows, axis=0, mode="clip")
    found[rows == len(table)] = 0
    return found
