"""Exports fitted campaigns, and holds the export to the trainer's own arithmetic before anything may serve it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from scipy.special import expit

from bidscore.features.hosts import suffix_list_identity
from bidscore.scoring.model import Model
from bidscore.scoring.query import Query
from bidscore.store.formats import Format
from bidscore.store.manifest import Bids, Manifest, Probe
from bidscore.store.versions import Store
from bidscore_training.campaigns.archive import Archive
from bidscore_training.campaigns.export import Exported, write_heads
from bidscore_training.campaigns.fitting import Fitted
from bidscore_training.campaigns.key_features import KeyFeatures
from bidscore_training.graphs import require_match

_CHECKED_TALLIES = 4000  # over all campaigns
_CHECKED_PER_CAMPAIGN = (4, 500)


def export_bids(store: Store, fitted: Mapping[str, Fitted], key_features: KeyFeatures) -> Bids:
    """Add the heads to the store, and record the answers that a server must reproduce."""
    campaigns = [fitted[name] for name in sorted(fitted)]
    exported = [Exported(placed, each.summary.base_rate, each.summary.kind) for each, placed in campaigns]
    heads = store.add_part(lambda folder: write_heads(folder, exported, key_features), Format.HEADS.number)
    source = key_features.source
    listed = [each.campaign for each in campaigns]
    bids = Bids(source.encoder.hashing, suffix_list_identity(), source.encoder.names, source.part, heads, listed)
    model = Model(store, Manifest(bids=bids), engine="onnxruntime")
    _require_same_scores(model, campaigns, Archive(store))
    return msgspec.structs.replace(bids, probes=_probes(model, campaigns[0], Archive(store)))


def _require_same_scores(model: Model, campaigns: Sequence[Fitted], archive: Archive) -> None:
    random = np.random.default_rng(0)
    size = int(np.clip(_CHECKED_TALLIES // len(campaigns), *_CHECKED_PER_CAMPAIGN))
    for column, (campaign, placed) in enumerate(campaigns):
        counts = archive.counts(campaign.examples, campaign.summary.name)
        tallies = counts.tallies[random.permutation(len(counts.tallies))[:size]]
        keys = [counts.keys[key] for key in tallies["key"].tolist()]
        tallies["key"] = np.arange(len(tallies))
        trained = expit(placed.logits(replace(counts, keys=keys, tallies=tallies)))
        exported = model.bids.probabilities(keys, counts.contexts(tallies))[:, column]
        # With --no-names, a key that neither the visits nor any own weight knows is served at the base rate.
        known = [True] * len(keys)
        if not (counts.goal or model.bids.encoder.names):
            known = [each.basis != "none" for each in model.bids.rank(keys, Query(top=1))]
        rate = campaign.summary.base_rate
        require_match(f"campaign {counts.campaign}", exported[known] / rate, trained[known] / rate)


def _probes(model: Model, first: Fitted, archive: Archive) -> list[Probe]:
    """The one key that is named is the busiest, which cannot point at a person."""
    counts = archive.counts(first.campaign.examples, first.campaign.summary.name)
    busiest = counts.keys[int(counts.negative_weight.argmax())]
    inventory: dict[str, Any] = (
        {"app": {"bundle": busiest[4:]}} if busiest.startswith("app:") else {"site": {"domain": busiest}}
    )
    slot: dict[str, Any] = {"imp": [{"id": "1", "banner": {"w": 300, "h": 250, "pos": 1}}], "device": {"devicetype": 2}}
    variants: list[dict[str, Any]] = [inventory, inventory | slot, {"site": {"domain": "never-visited.example"}}, {}]
    requests = [{"id": "probe", "imp": [{"id": "1"}], **variant} for variant in variants]
    return [Probe(request, model.probe_bid(request)) for request in requests]
