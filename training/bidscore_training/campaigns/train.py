"""From campaigns' examples and seeds to a published version."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from bidscore.console import note
from bidscore.errors import BidscoreError
from bidscore.results import CampaignsResult
from bidscore.scoring.prices import pricings
from bidscore.store.formats import Format
from bidscore.store.manifest import Bids, Campaign, Manifest
from bidscore.store.versions import Store
from bidscore_training.campaigns import gate
from bidscore_training.campaigns.audience import Fit
from bidscore_training.campaigns.counts import Counts
from bidscore_training.campaigns.fitting import Fits, Fitted, Fitter
from bidscore_training.campaigns.head import HeadKind
from bidscore_training.campaigns.jobs import Job, StoredVersion, seeding_keys, stored_job
from bidscore_training.campaigns.key_features import FeatureSource, KeyFeatures
from bidscore_training.campaigns.publish import export_bids
from bidscore_training.campaigns.todays import Todays, archive_todays
from bidscore_training.embeddings.checkpoint import Checkpoint
from bidscore_training.embeddings.export import write_embedding
from bidscore_training.gate import held_back
from bidscore_training.seeds.given import SeedRequest
from bidscore_training.seeds.matching import browsing_traffic
from bidscore_training.seeds.results import seeds_results

T = TypeVar("T")
_MAX_NAMED = 10


@dataclass(frozen=True)
class Options:
    head: HeadKind = "full"
    names: bool | None = None  # None keeps the current version's choice
    threads: int = 1
    publish: bool = True
    force: bool = False


class _Built(NamedTuple):
    """`bids` is None when nothing is left to change."""

    bids: Bids | None
    held: dict[str, str]


class _CampaignsMovedError(Exception):
    """Another version's campaigns were published meanwhile, as by a rollback."""


def train_campaigns(
    store: Store, examples: Iterable[Counts], options: Options, seeds: SeedRequest | None = None
) -> CampaignsResult:
    """Fit today's campaigns, and refit the others too if the embeddings have moved since they were fitted."""
    examples = _started(examples)
    with store.writing(), store.lock("campaigns"):
        new = archive_todays(store, examples, seeds or SeedRequest(), options.head, options.threads)
        return _until_undisturbed(store, partial(_train_on, store, new, options))


def remove_campaign(store: Store, name: str, *, publish: bool = True) -> Manifest:
    """Publish a version without a campaign. The others keep their scores."""

    def remove(base: Manifest) -> Manifest:
        if not base.bids or name not in (each.summary.name for each in base.campaigns()):
            raise BidscoreError(f"version {base.version} has no campaign {name!r}")
        bids = None
        if others := [each for each in base.campaigns() if each.summary.name != name]:
            version = StoredVersion(store, base, others)
            fitter = Fitter(version.archive, KeyFeatures(version.source(), version.keys))
            bids = export_bids(store, fitter.restore(version, revalidate=False), fitter.key_features)
        return _commit(store, base, bids, removed=[*base.removed, name], publish=publish)

    with store.writing(), store.lock("campaigns"):
        manifest = _until_undisturbed(store, remove)
    note(f"A later `train campaigns` over logs that have {name} brings it back, with a warning: take it out of them.")
    return manifest


def _started(examples: Iterable[Counts]) -> Iterable[Counts]:
    """Read up to the first campaign, so that files that are refused leave no new store behind."""
    rest = iter(examples)
    return chain(list(islice(rest, 1)), rest)


def _until_undisturbed(store: Store, change: Callable[[Manifest], T]) -> T:
    """Apply a change to the current version, and start again if its campaigns are replaced meanwhile."""
    while True:
        try:
            return change(store.current_or_empty())
        except _CampaignsMovedError:
            note(f"Version {store.current()} was published meanwhile, so the work starts again from it.")


def _commit(store: Store, base: Manifest, bids: Bids | None, *, removed: list[str], publish: bool) -> Manifest:
    names = {each.summary.name for each in bids.campaigns} if bids else set()

    def change(now: Manifest) -> Manifest:
        if now.bids != base.bids:
            raise _CampaignsMovedError
        # A removed campaign keeps its rule, so that it is still paused or capped if it comes back.
        return replace(now, bids=bids, removed=sorted(set(removed) - names))

    return store.commit(change, publish=publish)


def _train_on(store: Store, new: Todays, options: Options, base: Manifest) -> CampaignsResult:
    earlier = {each.summary.name: each for each in base.campaigns()}
    skipped = new.skipped(earlier)
    if not (new.seeds or any(new.replaces_examples(name, earlier.get(name)) for name in new.jobs)):
        raise BidscoreError(f"no campaign has enough data ({_causes(skipped)})")
    for name, reason in skipped.items():
        note(f"Skipped {name}: {reason}.")
    bids, held = _Training(store, base, new, options).build()
    manifest = _commit(store, base, bids, removed=base.removed, publish=options.publish) if bids else base
    for name, reason in held.items():
        note(held_back(name, reason))
    if not manifest.version:
        raise BidscoreError(f"every campaign was held back, so there is nothing to publish ({_causes(held)})")
    returned = sorted(set(base.removed) - set(manifest.removed))
    for name in returned:
        note(f"Warning: {name} had been removed, and is back because it is in these logs.")
    for name in _newly_without_bids(base, manifest):
        note(f"Warning: {name} changed its kind, and its rule cannot price the new one: see `bidscore rules set`.")
    accepted = {name: each for name, each in new.seeds.items() if name not in held}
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


def _newly_without_bids(before: Manifest, after: Manifest) -> list[str]:
    def priced(manifest: Manifest) -> set[str]:
        return {name for name, pricing in pricings(manifest).items() if pricing.price_of_lift(1) is not None}

    return sorted(priced(before) - priced(after))


class _Training:
    """One attempt to put the new examples on top of one version."""

    def __init__(self, store: Store, base: Manifest, new: Todays, options: Options) -> None:
        self._store = store
        self._base = base
        self._options = options
        earlier = {each.summary.name: each for each in base.campaigns()}
        replaced = {name for name in new.jobs if new.replaces_examples(name, earlier.get(name))}
        jobs = {name: job.following(earlier.get(name)) for name, job in new.jobs.items() if name in replaced}
        # With --force, a campaign that is replaced is not even read, so damaged files can be replaced.
        needed = [each for name, each in earlier.items() if not (options.force and name in replaced | new.seeds.keys())]
        self._earlier = StoredVersion(store, base, needed)
        self._keys = new.keys | self._earlier.keys
        for name, seeding in new.seedings.items():
            job = jobs.get(name) or self._stored_job(name, earlier.get(name))
            jobs[name] = job._replace(seeding=seeding)
        self._jobs = jobs
        self._keys |= seeding_keys(self._earlier.archive, jobs.values())
        self._serving_fitter = self._fitter(self._earlier.source()) if needed else None
        self._serving: dict[str, Fitted] = {}
        if self._serving_fitter:
            self._serving = self._serving_fitter.restore(self._earlier, revalidate=True)

    def build(self) -> _Built:
        source = self._latest_source()
        fitter = self._serving_fitter
        held_refits: dict[str, str] = {}
        if fitter is None or fitter.key_features.source.identity != source.identity:
            jobs, earlier = self._on_latest_traffic(self._jobs, self._earlier.jobs)
            moved = self._fitter(source, seeding_keys(self._earlier.archive, [*jobs.values(), *earlier.values()]))
            fits = self._fit_new(moved, jobs, earlier)
            kept = [job for name, job in earlier.items() if name not in fits.fitted]
            refitted = moved.fit(kept, [jobs[name] for name in fits.fitted]).fitted
            # Turning spelling on or off is the user's own choice, whatever it costs.
            names_kept = fitter and fitter.key_features.source.encoder.names == source.encoder.names
            if names_kept and not self._options.force:
                held_refits = gate.refit_objections(refitted, self._serving)
            if not held_refits:
                return self._export(refitted | fits.fitted, moved, fits.held)
            note("Warning: the new embeddings do worse, so every campaign stays on those that serve now.")
        assert fitter
        fits = self._fit_new(fitter, self._jobs, self._earlier.jobs)
        return self._export(self._serving | fits.fitted, fitter, held_refits | fits.held)

    def _stored_job(self, name: str, campaign: Campaign | None) -> Job:
        """The job of a campaign that has new seeds and no new examples."""
        if campaign is None:
            return Job(name, None, self._options.head)
        job, keys = stored_job(self._earlier.archive, campaign)
        self._keys |= dict.fromkeys(keys)
        return job

    def _latest_source(self) -> FeatureSource:
        """The checkpoint's embedding if there is one, else the one that serves, else none."""
        bids, checkpoint = self._base.bids, Checkpoint(self._store)
        names = self._options.names if self._options.names is not None else bids is None or bids.names
        if checkpoint.exists():
            snapshot, named_keys = checkpoint.snapshot()
            write = partial(write_embedding, snapshot=snapshot, named_keys=named_keys, names=names)
            part = self._store.add_part(write, Format.EMBEDDING.number)
            return FeatureSource(snapshot.encoder(names=names), part, partial(snapshot.vectors, names=names))
        if bids and bids.embedding and bids.names == names:
            return self._earlier.source()
        if self._options.head == "embedding":
            raise BidscoreError("--head embedding needs embeddings: run `bidscore train embeddings` first")
        return FeatureSource.without_embedding(names=names)

    def _on_latest_traffic(self, *groups: dict[str, Job]) -> Sequence[dict[str, Job]]:
        """The same jobs, with any seeds scaled on the visits that the checkpoint has now."""
        has_seeds = any(job.seeding for jobs in groups for job in jobs.values())
        traffic = browsing_traffic(self._store) if has_seeds else None
        if traffic is None:
            return groups
        file = self._earlier.archive.add_traffic(traffic)

        def moved(job: Job) -> Job:
            return job._replace(seeding=replace(job.seeding, traffic=file)) if job.seeding else job

        return [{name: moved(job) for name, job in jobs.items()} for jobs in groups]

    def _fitter(self, source: FeatureSource, more_keys: Iterable[str] = ()) -> Fitter:
        return Fitter(self._earlier.archive, KeyFeatures(source, [*self._keys, *more_keys]), self._options.threads)

    def _fit_new(self, fitter: Fitter, jobs: dict[str, Job], earlier: dict[str, Job]) -> Fits:
        absent = [job for name, job in earlier.items() if name not in jobs]
        if self._options.force:
            return fitter.fit(list(jobs.values()), absent)
        return fitter.fit(list(jobs.values()), absent, self._objection)

    def _objection(self, counts: Counts, fit: Fit | None) -> str | None:
        serving = self._serving.get(counts.campaign)
        if fit is None:
            return gate.examples_objection(counts, serving.campaign.summary if serving else None)
        return gate.fit_objection(counts, fit, serving) if serving else None

    def _export(self, fitted: dict[str, Fitted], fitter: Fitter, held: dict[str, str]) -> _Built:
        held = dict(sorted(held.items()))
        unchanged = [fitted[name].campaign for name in sorted(fitted)] == self._base.campaigns()
        if not fitted or (held and unchanged):
            return _Built(None, held)
        return _Built(export_bids(self._store, fitted, fitter.key_features), held)


def _causes(reasons: dict[str, str]) -> str:
    return "; ".join(f"{name}: {reason}" for name, reason in list(reasons.items())[:_MAX_NAMED])
