"""A store to measure serving on: the paper's table sizes, with random weights in the shape that training gives."""

from functools import partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from pyarrow import csv
from scipy.special import expit

from benchmarks import traffic
from benchmarks.harness import WORK
from bidscore.answers import CampaignSummary
from bidscore.arrays import Floats, Ints
from bidscore.features import values
from bidscore.features.context import HOUR
from bidscore.features.hashing import fingerprints
from bidscore.features.hosts import suffix_list_identity
from bidscore.features.terms import INVENTORY, PRESENT, cross, features, switch
from bidscore.store.formats import Format
from bidscore.store.manifest import Bids, Campaign, Hashing, Part
from bidscore.store.versions import Store
from bidscore_training import times
from bidscore_training.campaigns.context import HOURS
from bidscore_training.campaigns.export import Exported, write_heads
from bidscore_training.campaigns.head import ALWAYS, Head, Percentiles, Shared, TermWeights, Weights
from bidscore_training.campaigns.key_features import FeatureSource, KeyFeatures, NameWeights
from bidscore_training.campaigns.predict import PlacedHead, PlacedShared
from bidscore_training.clickgraph.fit import Options
from bidscore_training.clickgraph.train import train_site
from bidscore_training.clickgraph.views import read_views
from bidscore_training.embeddings.export import write_embedding
from bidscore_training.embeddings.state import Snapshot
from bidscore_training.logs.workspace import workspace
from bidscore_training.simulate.site import browse_site
from bidscore_training.simulate.web import Web

DOMAINS = WORK / "domains.txt"
DIMENSION = 128
EXAMPLES = 48_800
_DOMAINS = 250_000
_BASE_RATE = 0.001
_INTERCEPT = -7.5
_CROSSED_DOMAINS = 20_000
_OWN_PLACEMENTS = 2000
_VALUES = {
    "size": [f"{width}x{height}" for width, height in traffic.SIZES],
    "position": list(map(str, traffic.POSITIONS)),
    "format": list(values.FORMATS),
    "floor": list(values.FLOORS),
    "region": [region.lower() for region in traffic.REGIONS],
    "country": [str(values.country(country)) for country in traffic.COUNTRIES],
    "device_type": list(map(str, traffic.DEVICE_TYPES)),
}
_SWITCH = switch(["placement", *_VALUES])


def paper_store(campaigns: int, examples: int = EXAMPLES) -> Store:
    """Built once and kept in the work folder. The usual one also has the simulated site, `shop`."""
    store = Store(WORK / f"serving-{campaigns}-{examples}")
    if not store.current():
        bids = random_bids(store, campaigns, examples)
        store.commit(lambda now: replace(now, bids=bids))
    if examples == EXAMPLES and not store.manifest().sites:
        events = WORK / "events.csv"
        csv.write_csv(browse_site(2000, np.random.default_rng(0)), events)
        with workspace() as space:
            train_site(store, "shop", *read_views(space, [events]), Options(epochs=2))
    return store


def random_snapshot(seed: int) -> tuple[Snapshot, list[str]]:
    """An embedding, and its domains, most popular first."""
    hashing = Hashing()
    keys = [name.removesuffix("example") + "com" for name in Web.make(_DOMAINS, 0, np.random.default_rng(0)).domains]
    WORK.mkdir(exist_ok=True)
    DOMAINS.write_text("\n".join(keys) + "\n")
    rows, grams = np.random.default_rng(seed).standard_normal((2, hashing.rows, DIMENSION), np.float32) / np.float32(16)
    importance = np.ones((hashing.buckets, hashing.hashes), np.float32)
    return Snapshot(hashing, rows, importance, grams, np.sort(fingerprints(keys))), keys


def random_bids(store: Store, campaigns: int, examples: int, seed: int = 0) -> Bids:
    """Impression campaigns that use every field of the traffic, with shared weights and their own.

    Each has its own weights for every domain among so many examples of Zipf traffic: about 17,000 for 48,800.
    """
    snapshot, keys = random_snapshot(seed)

    def write(folder: Path) -> None:
        write_embedding(folder, snapshot, keys, names=True)

    embedding: Part = store.add_part(write)
    source = FeatureSource(snapshot.encoder(names=True), embedding, partial(snapshot.vectors, names=True))
    key_features = KeyFeatures(source, keys)
    exported = _RandomHeads(key_features, examples, seed).campaigns(campaigns)
    heads = store.add_part(lambda folder: write_heads(folder, exported, key_features), Format.HEADS.number)
    summary = CampaignSummary("", _BASE_RATE, 800, None, times.now(), None, None, "impression", "click")
    listed = [
        Campaign(replace(summary, name=traffic.campaign_name(each)), "full", "none", {}) for each in range(campaigns)
    ]
    return Bids(snapshot.hashing, suffix_list_identity(), True, embedding, heads, listed)


class _RandomHeads:
    def __init__(self, key_features: KeyFeatures, examples: int, seed: int) -> None:
        self._key_features = key_features
        self._random = np.random.default_rng(seed)
        shares = 1 / np.arange(1, _DOMAINS + 1)
        self._chance_seen = -np.expm1(-examples * shares / shares.sum())
        names = [traffic.placement_name(each) for each in range(_DOMAINS * traffic.PLACEMENTS_PER_DOMAIN)]
        self._placements = features("placement", names)
        self._fields = {
            name: features(name, each) for name, each in {**_VALUES, HOUR: HOURS, _SWITCH: [PRESENT]}.items()
        }

    def campaigns(self, count: int) -> list[Exported]:
        crossed = cross(self._key_features.inventory[:_CROSSED_DOMAINS, None], self._fields["size"][None, :]).ravel()
        crosses = TermWeights((INVENTORY, "size"), crossed, self._normal(len(crossed), 0.2))
        weights = self._weights(NameWeights(), _DOMAINS, self._placements, crosses)
        shared = PlacedShared(Shared(self._key_features.keys, np.ones(_DOMAINS), weights), self._key_features)
        lifts = expit(self._random.normal(_INTERCEPT, 1.6, 10_000)) / _BASE_RATE
        percentiles = Percentiles.of(lifts, lifts, np.ones(len(lifts)))
        exported = []
        for _ in range(count):
            own = np.flatnonzero(self._random.random(_DOMAINS, np.float32) < self._chance_seen).astype(np.int32)
            placements = self._placements[own[:_OWN_PLACEMENTS] * traffic.PLACEMENTS_PER_DOMAIN]
            weights = self._weights(NameWeights(self._normal(DIMENSION, 0.8)), len(own), placements)
            head = Head(_INTERCEPT, weights, None, shared_factor=1.0, percentiles=percentiles)
            exported.append(Exported(PlacedHead(head, own, self._key_features, shared), _BASE_RATE, "impression"))
        return exported

    def _weights(self, names: NameWeights, domains: int, placements: Ints, *more: TermWeights) -> Weights:
        by_term = {**self._fields, "placement": placements}
        terms = [TermWeights((name,), each, self._normal(len(each), 0.2)) for name, each in by_term.items()]
        by_key = {ALWAYS: self._normal(domains, 0.5), _SWITCH: self._normal(domains, 0.2)}
        return Weights.of(names, by_key, [*terms, *more])

    def _normal(self, size: int, spread: float) -> Floats:
        return self._random.standard_normal(size, np.float32) * np.float32(spread)
