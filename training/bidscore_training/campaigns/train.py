"""Trains campaigns from their examples and seeds, or removes one, and commits the result as a new version."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from msgspec.structs import replace

from bidscore.console import note
from bidscore.errors import BidscoreError
from bidscore.results import CampaignsResult
from bidscore.scoring.prices import pricings
from bidscore.store.manifest import Bids, Manifest
from bidscore.store.versions import Store
from bidscore_training.campaigns.counts import Counts
from bidscore_training.campaigns.fitting import Fitter
from bidscore_training.campaigns.jobs import StoredVersion
from bidscore_training.campaigns.key_features import KeyFeatures
from bidscore_training.campaigns.new_data import NewData, archive_new_data
from bidscore_training.campaigns.publish import export_bids
from bidscore_training.campaigns.update import NextCampaigns, Update
from bidscore_training.campaigns.update import Options as Options
from bidscore_training.gate import held_back
from bidscore_training.seeds.given import SeedRequest
from bidscore_training.seeds.results import seeds_results

T = TypeVar("T")
_MAX_CAMPAIGNS_NAMED = 10


class _BaseChangedError(Exception):
    """Other campaigns were published while this change was being worked out, as by a rollback."""


def train_campaigns(
    store: Store, examples: Iterable[Counts], options: Options, seeds: SeedRequest | None = None
) -> CampaignsResult:
    """Fit the campaigns that have new examples or seeds, and commit a version that has them beside the others.

    The others are refitted too if the embeddings have changed since they were fitted.
    """
    examples = _with_first_read(examples)
    with store.writing(), store.lock("campaigns"):
        new = archive_new_data(store, examples, seeds or SeedRequest(), options.head, options.threads)
        return _retry_if_base_changes(store, partial(_train_on, store, new, options))


def remove_campaign(store: Store, name: str, *, publish: bool = True) -> Manifest:
    """Commit a version without one campaign, and return its manifest. The others keep their scores."""

    def remove_from(base: Manifest) -> Manifest:
        others = [campaign for campaign in base.campaigns() if campaign.summary.name != name]
        if len(others) == len(base.campaigns()):
            raise BidscoreError(f"version {base.version} has no campaign {name!r}")
        bids = None
        if others:
            version = StoredVersion(store, base, others)
            key_features = KeyFeatures(version.source(), version.keys)
            restored = Fitter(version.archive, key_features).restore(version, revalidate=False)
            bids = export_bids(store, restored, key_features)
        return _commit(store, base, bids, removed=[*base.removed, name], publish=publish)

    with store.writing(), store.lock("campaigns"):
        manifest = _retry_if_base_changes(store, remove_from)
    note(f"A later `train campaigns` over logs that have {name} brings it back, with a warning: take it out of them.")
    return manifest


def _with_first_read(examples: Iterable[Counts]) -> Iterable[Counts]:
    """Read up to the first campaign now, so that files that are refused leave no new store behind."""
    rest = iter(examples)
    first = list(islice(rest, 1))
    return chain(first, rest)


def _retry_if_base_changes(store: Store, change: Callable[[Manifest], T]) -> T:
    """Apply a change to the current version, and start again if its campaigns are replaced meanwhile."""
    while True:
        try:
            return change(store.current_or_empty())
        except _BaseChangedError:
            note(f"Version {store.current()} was published meanwhile, so the work starts again from it.")


def _commit(store: Store, base: Manifest, bids: Bids | None, *, removed: list[str], publish: bool) -> Manifest:
    """Commit a version with these campaigns, if the current ones are still those of `base`."""
    present = {campaign.summary.name for campaign in bids.campaigns} if bids else set()

    def with_bids(current: Manifest) -> Manifest:
        if current.bids != base.bids:
            raise _BaseChangedError
        # A removed campaign keeps its rule, so that it is still paused or capped if it comes back.
        return replace(current, bids=bids, removed=sorted(set(removed) - present))

    return store.commit(with_bids, publish=publish)


def _train_on(store: Store, new: NewData, options: Options, base: Manifest) -> CampaignsResult:
    """Put the new data on top of `base`, commit the result, and tell the user what they should know of it."""
    earlier = {campaign.summary.name: campaign for campaign in base.campaigns()}
    skipped = new.skipped(earlier)
    if not (new.seeds or new.usable_jobs(earlier)):
        raise BidscoreError(f"no campaign has enough data ({_list_reasons(skipped)})")
    for name, reason in skipped.items():
        note(f"Skipped {name}: {reason}.")

    bids, held = _export_if_changed(store, base, Update(store, base, new, options).fit())
    manifest = _commit(store, base, bids, removed=base.removed, publish=options.publish) if bids else base
    for name, reason in held.items():
        note(held_back(name, reason))
    if not manifest.version:
        raise BidscoreError(f"every campaign was held back, so there is nothing to publish ({_list_reasons(held)})")

    returned = sorted(set(base.removed) - set(manifest.removed))
    for name in returned:
        note(f"Warning: {name} had been removed, and is back because it is in these logs.")
    for name in sorted(_priced_campaigns(base) - _priced_campaigns(manifest)):
        note(f"Warning: {name} changed its kind, and its rule cannot price the new one: see `bidscore rules set`.")
    accepted = {name: new_seeds for name, new_seeds in new.seeds.items() if name not in held}
    seeds = seeds_results(store, bids, accepted) if bids else {}
    for name, result in seeds.items():
        for warning in result.warnings:
            note(f"Warning for {name}: {warning}")
    campaigns = manifest.campaigns()
    return CampaignsResult(
        version=manifest.version,
        published=options.publish and bids is not None,
        changed=bids is not None,
        campaigns=[each.summary for each in campaigns],
        skipped=skipped,
        held=held,
        context={each.summary.name: each.context for each in campaigns if each.context},
        returned=returned,
        seeds=seeds,
    )


def _export_if_changed(store: Store, base: Manifest, campaigns: NextCampaigns) -> tuple[Bids | None, dict[str, str]]:
    """Export the campaigns, unless every change was held back. Return the reasons for holding too, in name order."""
    fitted = campaigns.fitted
    reasons = dict(sorted(campaigns.held_back.items()))
    is_unchanged = [fitted[name].campaign for name in sorted(fitted)] == base.campaigns()
    if not fitted or (reasons and is_unchanged):
        return None, reasons
    return export_bids(store, fitted, campaigns.key_features), reasons


def _priced_campaigns(manifest: Manifest) -> set[str]:
    """Return the campaigns whose rules give them a bid."""
    return {name for name, pricing in pricings(manifest).items() if pricing.price_of_lift(1) is not None}


def _list_reasons(reasons: dict[str, str]) -> str:
    return "; ".join(f"{name}: {reason}" for name, reason in islice(reasons.items(), _MAX_CAMPAIGNS_NAMED))
