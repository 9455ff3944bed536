"""Each campaign's evidence beside the one-hot baseline's, its best and worst domains, and its weights for the map."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import Any, cast

import numpy as np
from scipy.special import expit, logit

from bidscore.answers import SEEDED
from bidscore.arrays import Floats, Ints
from bidscore.console import note
from bidscore.errors import BidscoreError
from bidscore.features.encoding import positions
from bidscore.features.hashing import fingerprints
from bidscore.scoring.model import Model
from bidscore.store.manifest import Campaign
from bidscore.store.versions import Store
from bidscore_training.campaigns.audience import fit_audience
from bidscore_training.campaigns.counts import Counts
from bidscore_training.campaigns.evaluate import score_tallies
from bidscore_training.campaigns.export import vector_weights
from bidscore_training.campaigns.fitting import Fitter
from bidscore_training.campaigns.head import ALWAYS, HeadKind
from bidscore_training.campaigns.jobs import StoredVersion
from bidscore_training.campaigns.key_features import FeatureSource, KeyFeatures
from bidscore_training.campaigns.naming import nameable
from bidscore_training.campaigns.overlap import was_trained_on
from bidscore_training.campaigns.pool_fit import fit_pool
from bidscore_training.campaigns.predict import PlacedHead
from bidscore_training.campaigns.validation import SHARES, Figures, HeldOut, measure
from bidscore_training.embeddings.checkpoint import Checkpoint
from bidscore_training.progress import progress
from bidscore_training.report.maps import map_data

_LISTED = 12
# The map has every domain's weight that is this large, which changes its lift by about a twentieth.
_MIN_WEIGHT = 0.05


def describe_campaigns(store: Store, model: Model, later: Iterable[Counts]) -> tuple[list[Any], dict[str, Any] | None]:
    """The campaigns, and the map of domains."""
    if not store.examples.exists():
        raise BidscoreError(f"{store.root} is a replica, which keeps no examples or names: use the trainer's store")
    tests = _usable_tests(store, model, later)
    mapped = _mapped_keys(store, model)
    version = StoredVersion(store, model.manifest, model.manifest.campaigns())
    keys = [*mapped, *version.keys, *chain.from_iterable(each.keys for each in tests.values())]
    key_features = KeyFeatures(version.source(), keys)
    without_names = KeyFeatures(FeatureSource.without_embedding(names=False), key_features.keys)
    restored = Fitter(version.archive, key_features, keeps_fits=False).restore(version, revalidate=False)
    described = []
    with progress("Report", len(restored)) as advance:
        for campaign in model.manifest.campaigns():
            name = campaign.summary.name
            counts = version.archive.counts(campaign.examples, name)
            placed = restored[name].placed
            if (outcomes := campaign.outcomes()) and campaign.summary.kind != SEEDED:
                own = version.archive.counts(outcomes, name) if campaign.seeding else counts
                evidence = _evidence(model, campaign, placed, _one_hot(own, without_names), own, tests.get(name))
            else:
                evidence = _seeded_evidence(model, tests.get(name))
            if campaign.seeding:
                seeds = version.archive.seeds(campaign.seeding.seeds, name)
                evidence["seeds"] = [*(f"“{brief.text}”" for brief in seeds.briefs), *seeds.domains[:_LISTED]]
            about = {"summary": campaign.summary, "context": campaign.context, "later": name in tests}
            described.append(about | evidence | _lists(placed, counts, len(mapped)) | _colours(placed, len(mapped)))
            advance(f"{len(described)} of {len(restored)} campaigns")
    return described, map_data(mapped, key_features.vectors[: len(mapped)])


def _usable_tests(store: Store, model: Model, later: Iterable[Counts]) -> dict[str, Counts]:
    tests = {}
    for test in later:
        if test.campaign not in model.bids.columns or not (test.positives.sum() and test.negatives.sum()):
            note(f"Not measured on the examples: {test.campaign} is not in the model, or they lack one of the classes.")
            continue
        if was_trained_on(store, model.manifest.campaigns()[model.bids.columns[test.campaign]], test):
            note(f"Warning: {test.campaign} seems to have been trained on these examples, so its figures are too good.")
        tests[test.campaign] = test
    return tests


def _mapped_keys(store: Store, model: Model) -> list[str]:
    """The names that the checkpoint keeps and the version has vectors for. They take the first key numbers."""
    names = list(Checkpoint(store).traffic()) if Checkpoint(store).exists() else []
    encoder = model.bids.encoder
    learnt = positions(encoder.learnt, fingerprints(names, encoder.hashing.seed)) >= 0
    return [name for name, known in zip(names, learnt, strict=True) if known]


def _one_hot(counts: Counts, key_features: KeyFeatures) -> PlacedHead:
    """The baseline, which knows only each domain's own outcomes, validated in the same way."""
    numbers = key_features.numbers(counts.keys)
    if not counts.goal:
        return PlacedHead(fit_audience(counts, key_features, "one-hot").head, numbers, key_features)
    shared, (fit,) = fit_pool([replace(counts, values={})], key_features)
    return PlacedHead(fit.head, numbers, key_features, shared)


def _evidence(
    model: Model, campaign: Campaign, placed: PlacedHead, baseline: PlacedHead, counts: Counts, test: Counts | None
) -> dict[str, Any]:
    # A head of format 1 was stored without figures that can be trusted.
    validation = (
        placed.head.validation
        or fit_audience(counts, placed.key_features, cast(HeadKind, campaign.head)).head.validation
    )
    assert validation and baseline.head.validation
    ours, theirs = validation.figures, baseline.head.validation.figures
    if test:
        ours = _measure_served(model, test)
        theirs = _measure_on(test, baseline.logits(test))
    return {
        "model": _shown(ours),
        "one_hot": _shown(theirs),
        "shares": SHARES.tolist(),
        "calibration": ours.calibration,
        "evidence": ours.positives,
        "left_out": validation.method,
    }


def _seeded_evidence(model: Model, test: Counts | None) -> dict[str, Any]:
    """A seeded campaign has no baseline, and can be measured only on later examples."""
    if test is None:
        return {"model": None, "one_hot": None}
    ours = _measure_served(model, test)
    return {
        "model": _shown(ours),
        "one_hot": None,
        "shares": SHARES.tolist(),
        "calibration": [],
        "evidence": ours.positives,
    }


def _measure_served(model: Model, test: Counts) -> Figures:
    return _measure_on(test, logit(score_tallies(model.bids, test).clip(1e-12, 1 - 1e-7)))


def _measure_on(test: Counts, logits: Floats) -> Figures:
    every = np.arange(len(test.tallies))
    held_out = HeldOut(test.tallies, logits, np.zeros_like(every), test.grouping != "rows", every)
    return measure(held_out, test.independent_positives / test.positives.sum())


def _shown(figures: Figures) -> dict[str, Any]:
    return {
        "auc": np.round(figures.auc, 4).tolist(),
        "lift": np.round(figures.lift, 4).tolist(),
        "curve": figures.curve,
    }


def _lists(placed: PlacedHead, counts: Counts, mapped: int) -> dict[str, Any]:
    """The best and the worst of the campaign's own domains, since a trader spends where there is traffic."""
    lifts = expit(placed.key_logits(placed.numbers)) / counts.base_rate
    among = np.flatnonzero((nameable(counts) | (placed.numbers < mapped)) & (not placed.head.is_flat))
    order = among[np.argsort(-lifts[among], kind="stable")]
    listed = min(_LISTED, (len(order) + 1) // 2)

    def rows(keys: Ints) -> list[dict[str, Any]]:
        return [
            {
                "name": counts.keys[key],
                "place": int(placed.numbers[key]) if placed.numbers[key] < mapped else None,
                "lift": float(lifts[key]),
                "positives": round(counts.positives[key]),
                "examples": round(
                    counts.positives[key] + (counts.negative_weight if counts.goal else counts.negatives)[key]
                ),
            }
            for key in keys.tolist()
        ]

    return {"best": rows(order[:listed]), "worst": rows(order[listed:][::-1][:listed])}


def _colours(placed: PlacedHead, mapped: int) -> dict[str, Any]:
    """What the page needs to work out the campaign's lift for each domain on the map."""
    own = placed.key_weights(np.arange(mapped))[ALWAYS]
    large = np.flatnonzero(np.abs(own) >= _MIN_WEIGHT)
    return {
        "intercept": placed.head.intercept,
        "dense": vector_weights(placed).astype("<f4").tobytes(),
        "places": large.astype("<u4").tobytes(),
        "own": own[large].astype("<f4").tobytes(),
    }
