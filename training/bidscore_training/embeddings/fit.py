"""Passes over the trails, on several threads that update the tables without locks."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

import numpy as np

from bidscore.arrays import Ints
from bidscore.console import note
from bidscore.features.encoding import positions
from bidscore.features.hashing import fingerprints, slots
from bidscore_training.embeddings.fading import is_in_the_future
from bidscore_training.embeddings.learners import Learner, on_cpu, on_gpu
from bidscore_training.embeddings.names import learn_names
from bidscore_training.embeddings.pairs import draw_pairs, keep_chances, noise_table
from bidscore_training.embeddings.state import State
from bidscore_training.embeddings.trails import Trails
from bidscore_training.progress import progress

_VISITS_AT_ONCE = 1 << 19
_PAIRS_PER_KEY = 400
_MOST_EPOCHS, _MOST_FOR_AN_UPDATE = 200, 5
# As shares of the learning rate.
_LOWEST_RATE, _LOWEST_START, _STREAM_RATE = 0.05, 0.25, 0.5


@dataclass(frozen=True)
class Options:
    """In a stream, the learning rate stays level and no progress bar is shown."""

    pair_window: int = 30
    epochs: int | None = None
    negatives: int = 5
    learning_rate: float = 0.05
    subsample: float = 1e-4
    threads: int = 1
    seed: int = 0
    device: str = "cpu"
    stream: bool = False


@dataclass(frozen=True)
class Fit:
    """`loss` is the last pass's mean, each pair measured before it was learnt from."""

    epochs: int = 0
    pairs: int = 0
    seconds: float = 0.0
    loss: float | None = None


class Run:
    """One log's training. `visit_weight` is what each of its visits counts for: less than 1 when the log is old."""

    def __init__(self, state: State, trails: Trails, options: Options, visit_weight: float = 1.0) -> None:
        self.state, self.trails, self.options = state, trails, options
        prints = fingerprints(trails.keys, state.hashing.seed)
        self.slots = slots(prints, state.hashing).astype(np.int32)
        every, group = np.unique(np.append(state.learnt, prints), return_inverse=True)
        counts = np.bincount(group, np.append(state.counts, trails.visits))
        self.keep = keep_chances(counts, options.subsample)[positions(every, prints)]
        self.noise = noise_table(slots(every, state.hashing)[:, 0], counts)
        # New data moves the tables by its share of what they remember, but always enough to learn a new domain.
        new_visits = visit_weight * trails.visits.sum()
        self._share = float(new_visits / (new_visits + state.counts.sum()))
        self._start = max(self._share, _LOWEST_START)
        self._seed = [options.seed, int(state.counts.sum())]
        self.chunks = math.ceil(trails.length / _VISITS_AT_ONCE)
        self.trained = np.zeros(len(prints), bool)

    def learner(self) -> AbstractContextManager[Learner]:
        return (on_gpu if self.options.device == "cuda" else on_cpu)(
            self.state, self.slots, self.noise, self.options.negatives
        )

    def pairs(self, chunk: int, random: np.random.Generator) -> Ints:
        start = chunk * _VISITS_AT_ONCE
        overlap = min(start, self.options.pair_window)
        trail = self.trails.read(start - overlap, start + _VISITS_AT_ONCE)
        return draw_pairs(trail, self.keep, self.options.pair_window, overlap, random)

    def suitable_epochs(self) -> int:
        """Enough passes for every key to meet a few hundred pairs: many for a small log, one for a large.

        A stream must keep up, so only a slow one's pairs are repeated. A small update must not outweigh the past.
        """
        per_epoch = len(self.pairs(0, np.random.default_rng(0))) * max(self.trails.length / _VISITS_AT_ONCE, 1)
        wanted = _PAIRS_PER_KEY * (2500 if self.options.stream else max(len(self.trails.keys), 2500))
        most = max(round(_MOST_EPOCHS * self._share), _MOST_FOR_AN_UPDATE)
        return min(max(round(wanted / max(per_epoch, 1)), 1), most)

    def step(self, learn: Learner, steps: int, number: int) -> tuple[int, float]:
        """Train on one chunk; returns its pairs and their loss."""
        random = np.random.default_rng([*self._seed, number])
        pairs = self.pairs(number % self.chunks, random)
        self.trained[pairs[:, 0]] = True
        share = _STREAM_RATE if self.options.stream else max(self._start * (1 - number / steps), _LOWEST_RATE)
        return len(pairs), learn(pairs, self.options.learning_rate * share, random)


def fit(state: State, trails: Trails, options: Options) -> Fit:
    """With no pairs, the state is left as it was."""
    if not trails.length:
        return Fit()
    if is_in_the_future(trails.moment):
        note("Warning: these visits are dated in the future, so they do not age the counts. Check the log's times.")
    visit_weight = state.age(trails.moment)
    run = Run(state, trails, options, visit_weight)
    epochs = options.epochs or run.suitable_epochs()
    steps, results, total = epochs * run.chunks, [], 0
    with run.learner() as learn, progress("Embeddings", steps, shown=not options.stream) as advance:
        started, pool = time.perf_counter(), ThreadPoolExecutor(options.threads)
        try:
            for pairs, loss in pool.map(partial(run.step, learn, steps), range(steps)):
                results.append((pairs, loss))
                total, seconds = total + pairs, time.perf_counter() - started
                advance(f"{total / seconds:,.0f} pairs/s, loss {loss:.3f}")
        finally:
            pool.shutdown(cancel_futures=True)
    if not total:
        return Fit()
    state.require_finite()
    state.remember(trails.keys, visit_weight * trails.visits, trails.visitors, run.trained)
    learn_names(state, [trails.keys[at] for at in np.flatnonzero(run.trained)], np.random.default_rng(options.seed))
    sizes, losses = np.array([result for result in results if result[0]][-run.chunks :]).T
    return Fit(epochs, total, seconds, float(np.average(losses, weights=sizes)))
