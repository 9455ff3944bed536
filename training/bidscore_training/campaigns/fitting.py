"""Fits campaigns from their stored counts, or restores them from their stored fits, on one set of key features."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, cast

from threadpoolctl import threadpool_limits

from bidscore.answers import CampaignSummary
from bidscore.features.context import CLOCK, HOUR, LOCAL_HOUR
from bidscore.features.fields import FIELDS
from bidscore.features.terms import fields_of
from bidscore.scoring.model import Model
from bidscore.store.manifest import Campaign, Manifest
from bidscore.store.versions import Store
from bidscore_training import times
from bidscore_training.campaigns.archive import Archive
from bidscore_training.campaigns.audience import Fit, fit_audience
from bidscore_training.campaigns.counts import NO_DAY, Counts
from bidscore_training.campaigns.head import HeadKind
from bidscore_training.campaigns.key_features import FeatureSource, KeyFeatures
from bidscore_training.campaigns.pool_fit import fit_pool
from bidscore_training.campaigns.predict import PlacedHead, PlacedShared
from bidscore_training.campaigns.validation import verdict_text
from bidscore_training.progress import progress

# Gives the reason to hold a campaign back, if there is one. It is asked before the fit, and again with it.
Judge = Callable[[Counts, Fit | None], str | None]


class Job(NamedTuple):
    """A campaign's stored counts. Impression campaigns with the same `pool` are fitted together."""

    name: str
    examples: str
    head: HeadKind
    pool: tuple[str, ...] | None

    @classmethod
    def of(cls, counts: Counts, examples: str, head: str) -> "Job":
        pool = (counts.goal, *sorted(counts.values.keys() - CLOCK)) if counts.goal else None
        return cls(counts.campaign, examples, cast(HeadKind, head), pool)


class Fitted(NamedTuple):
    campaign: Campaign
    placed: PlacedHead


@dataclass
class Fits:
    """By name: the campaigns that were fitted, and why the others were held back."""

    fitted: dict[str, Fitted] = field(default_factory=dict)
    held: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, outcome: Fitted | str) -> None:
        if isinstance(outcome, str):
            self.held[name] = outcome
        else:
            self.fitted[name] = outcome


class StoredVersion:
    """What some of a version's campaigns were fitted from. `keys` are those of their counts and shared weights."""

    def __init__(self, store: Store, manifest: Manifest, campaigns: Sequence[Campaign]) -> None:
        self._store = store
        self.manifest = manifest
        self.campaigns = campaigns
        self.archive = Archive(store)
        self.jobs: dict[str, Job] = {}
        self.keys: dict[str, None] = {}
        for campaign in campaigns:
            counts = self.archive.counts(campaign.examples, campaign.summary.name)
            self.jobs[counts.campaign] = Job.of(counts, campaign.examples, campaign.head)
            self.keys |= dict.fromkeys(counts.keys)
        self.shared = {name: self.archive.shared(name) for name in {each.shared for each in campaigns} if name}
        for shared in filter(None, self.shared.values()):
            self.keys |= dict.fromkeys(shared.keys)

    def source(self) -> FeatureSource:
        """The embedding that the version serves, wherever the checkpoint has moved since."""
        bids = self.manifest.bids
        assert bids
        if bids.embedding is None:
            return FeatureSource.without_embedding(names=bids.names)
        served = Model(self._store, Manifest(bids=bids), engine="onnxruntime").bids
        return FeatureSource(served.encoder, bids.embedding, served.vectors)


class Fitter:
    """With `keeps_fits` off, nothing is written to the store."""

    def __init__(
        self, archive: Archive, key_features: KeyFeatures, threads: int = 1, *, keeps_fits: bool = True
    ) -> None:
        self._archive = archive
        self.key_features = key_features
        self._threads = threads
        self._keeps_fits = keeps_fits

    def restore(self, version: StoredVersion, *, revalidate: bool) -> dict[str, Fitted]:
        """The version's campaigns. One whose fit is lost is fitted again; with `revalidate`, so is one of format 1."""
        shared = {name: PlacedShared(each, self.key_features) for name, each in version.shared.items() if each}
        restored = {}
        for campaign in version.campaigns:
            name = campaign.summary.name
            head = self._archive.head(version.manifest, campaign)
            if head and (head.validation or not revalidate) and (not campaign.shared or campaign.shared in shared):
                numbers = self.key_features.numbers(self._archive.counts(campaign.examples, name).keys)
                placed = PlacedHead(head, numbers, self.key_features, shared.get(campaign.shared or ""))
                restored[name] = Fitted(campaign, placed)
        lost = [job for name, job in version.jobs.items() if name not in restored]
        return restored | self.fit(lost, [version.jobs[name] for name in restored]).fitted

    def fit(self, jobs: Sequence[Job], others: Iterable[Job] = (), judge: Judge = lambda *_: None) -> Fits:
        """Fit `jobs`. Any of `others` in the same pool lend their counts to its shared weights."""
        fits = Fits()
        audience = [job for job in jobs if job.pool is None]
        others = list(others)

        def fit_one(job: Job) -> Fitted | str:
            counts = self._archive.counts(job.examples, job.name)
            if reason := judge(counts, None):
                return reason
            fit = fit_audience(counts, self.key_features, job.head)
            return judge(counts, fit) or self._keep(job, counts, fit)

        with threadpool_limits(1), ThreadPoolExecutor(self._threads) as threads:
            if audience:
                with progress("Campaigns", len(audience)) as advance:
                    for done, (job, outcome) in enumerate(
                        zip(audience, threads.map(fit_one, audience), strict=True), 1
                    ):
                        fits.add(job.name, outcome)
                        advance(f"{done} of {len(audience)}")
            for pool in sorted({job.pool for job in jobs if job.pool}):
                members, lenders = ([job for job in each if job.pool == pool] for each in (jobs, others))
                self._fit_pool(members, lenders, judge, fits, threads)
        return fits

    def _fit_pool(
        self, jobs: Sequence[Job], lenders: Sequence[Job], judge: Judge, fits: Fits, threads: ThreadPoolExecutor
    ) -> None:
        every = [*jobs, *lenders]
        counts = dict(
            zip(every, threads.map(lambda job: self._archive.counts(job.examples, job.name), every), strict=True)
        )
        fits.held |= {job.name: reason for job in jobs if (reason := judge(counts[job], None))}
        while sound := [job for job in jobs if job.name not in fits.held]:
            shared, pool_fits = fit_pool([counts[job] for job in (*sound, *lenders)], self.key_features, self._threads)
            own = [(job, counts[job], fit) for job, fit in zip(sound, pool_fits, strict=False)]
            held = {job.name: reason for job, each, fit in own if (reason := judge(each, fit))}
            if not held:
                break
            # A broken feed must not reach the others through the shared weights, so they are fitted again.
            fits.held |= held
        else:
            return
        shared_file = self._archive.add_fit(shared.shared) if self._keeps_fits else None
        for fitted in threads.map(partial(self._keep, shared=shared, shared_file=shared_file), *zip(*own, strict=True)):
            fits.add(fitted.campaign.summary.name, fitted)

    def _keep(
        self, job: Job, counts: Counts, fit: Fit, shared: PlacedShared | None = None, shared_file: str | None = None
    ) -> Fitted:
        head = fit.head
        assert head.validation
        if head.is_flat:
            shared, shared_file = None, None
        verdict, figures = head.validation.verdict, head.validation.figures
        summary = CampaignSummary(
            name=job.name,
            base_rate=counts.base_rate,
            positives=round(counts.positives.sum()),
            auc=figures.auc.value,
            trained_at=times.now(),
            data_through=counts.data_through,
            window=counts.window,
            kind=counts.kind,
            goal=counts.goal,
            auc_interval=(figures.auc.low, figures.auc.high),
            verdict=verdict,
            verdict_text=verdict_text(verdict, figures, head.validation.method),
        )
        used = fields_of(head.weights.terms + (shared.shared.weights.terms if shared else []))
        used |= {HOUR} if LOCAL_HOUR in used else set()
        last_day = int(counts.cells["day"].max())
        campaign = Campaign(
            summary,
            job.head,
            job.examples,
            metrics={"auc": figures.auc.value, "lift_at_1": figures.lift.value, **head.validation.penalties},
            context=[name for name in (*(each.name for each in FIELDS), HOUR) if name in used],
            fit=self._archive.add_fit(head) if self._keeps_fits else None,
            shared=shared_file,
            last_day=None if last_day == NO_DAY else last_day,
        )
        return Fitted(campaign, PlacedHead(head, self.key_features.numbers(counts.keys), self.key_features, shared))
