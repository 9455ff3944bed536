"""A store to measure serving on: the paper's table sizes, with random weights in the shape that training gives."""

from functools import partial

import numpy as np
from msgspec.structs import replace
from pyarrow import csv
from scipy.special import expit

from benchmarks.harness import WORK
from bidscore.answers import CampaignSummary
from bidscore.features.context import HOUR
from bidscore.features.hashing import fingerprints
from bidscore.features.hosts import suffix_list_identity
from bidscore.features.terms import features
from bidscore.store.formats import Format
from bidscore.store.manifest import Bids, Campaign, Hashing
from bidscore.store.versions import Store
from bidscore_training import times
from bidscore_training.campaigns.context import HOURS
from bidscore_training.campaigns.export import Exported, write_heads
from bidscore_training.campaigns.head import ALWAYS, Head, Percentiles, TermWeights, Weights
from bidscore_training.campaigns.key_features import FeatureSource, KeyFeatures, NameWeights
from bidscore_training.campaigns.predict import PlacedHead
from bidscore_training.clickgraph.fit import Options
from bidscore_training.clickgraph.train import train_site
from bidscore_training.clickgraph.views import read_views
from bidscore_training.embeddings.export import write_embedding
from bidscore_training.embeddings.state import Snapshot
from bidscore_training.logs.workspace import workspace
from bidscore_training.simulate.site import browse_site
from bidscore_training.simulate.web import Web

DOMAINS = WORK / "domains.txt"
_DOMAINS, _DIMENSION, _EXAMPLES, _BASE_RATE = 250_000, 128, 48_800, 0.001


def paper_store(campaigns: int, *, context: bool = False) -> Store:
    """Built once and kept in the work folder. It also has the simulated site, `shop`."""
    store = Store(WORK / f"store-{campaigns}{'-context' * context}")
    if not store.current_or_empty().sites:
        bids = random_bids(store, campaigns, seed=0, context=context)
        store.commit(lambda now: replace(now, bids=bids))
        events = WORK / "events.csv"
        csv.write_csv(browse_site(2000, np.random.default_rng(0)), events)
        with workspace() as space:
            train_site(store, "shop", *read_views(space, [events]), Options(epochs=2))
    return store


def random_bids(store: Store, campaigns: int, seed: int, *, context: bool = False) -> Bids:
    """Each campaign has a weight for every domain among 48,800 examples of Zipf traffic: about 17,000 of them."""
    random, hashing = np.random.default_rng(seed), Hashing()
    keys = [name.removesuffix("example") + "com" for name in Web.make(_DOMAINS, 0, np.random.default_rng(0)).domains]
    WORK.mkdir(exist_ok=True)
    DOMAINS.write_text("\n".join(keys) + "\n")
    rows, grams = random.standard_normal((2, hashing.rows, _DIMENSION), np.float32) / np.float32(16)
    importance = np.ones((hashing.buckets, hashing.hashes), np.float32)
    snapshot = Snapshot(hashing, rows, importance, grams, np.sort(fingerprints(keys)))
    shares = 1 / np.arange(1, _DOMAINS + 1)
    seen = -np.expm1(-_EXAMPLES * shares / shares.sum())
    lifts = expit(random.normal(-7.5, 1.3, 10_000)) / _BASE_RATE
    percentiles = Percentiles.of(lifts, lifts, np.ones(len(lifts)))
    embedding = store.add_part(lambda folder: write_embedding(folder, snapshot, names=True))
    source = FeatureSource(snapshot.encoder(names=True), embedding, partial(snapshot.vectors, names=True))
    key_features = KeyFeatures(source, keys)
    fields = {HOUR: HOURS, "country": ["US", "GB", "DE"], "device_type": ["2", "4", "5"]} if context else {}
    exported, listed = [], []
    for number in range(campaigns):
        own = np.flatnonzero(random.random(_DOMAINS) < seen).astype(np.int32)
        dense, by_key = (random.standard_normal(size, np.float32) * np.float32(0.8) for size in (_DIMENSION, len(own)))
        terms = [
            TermWeights((name,), features(name, values), random.normal(0, 0.2, len(values)))
            for name, values in fields.items()
        ]
        head = Head(-7.5, Weights.of(NameWeights(dense), {ALWAYS: by_key}, terms), None, percentiles=percentiles)
        exported.append(Exported(PlacedHead(head, own, key_features), _BASE_RATE, "audience"))
        summary = CampaignSummary(f"campaign-{number:05}", _BASE_RATE, 800, None, times.now(), None, "7d")
        listed.append(Campaign(summary, "full", "none", {}))
    heads = store.add_part(lambda folder: write_heads(folder, exported, key_features), Format.HEADS.number)
    return Bids(hashing, suffix_list_identity(), True, embedding, heads, listed)
