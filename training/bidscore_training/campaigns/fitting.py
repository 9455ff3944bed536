"""Fits campaigns from their stored counts and seeds, or restores their stored fits, on one set of key features."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from bidscore.answers import SEEDED, CampaignSummary
from bidscore.features.context import HOUR, LOCAL_HOUR
from bidscore.features.fields import FIELDS
from bidscore.features.terms import fields_of
from bidscore.store.manifest import Campaign
from bidscore_training import times
from bidscore_training.campaigns.archive import Archive
from bidscore_training.campaigns.audience import Fit, fit_audience
from bidscore_training.campaigns.counts import NO_DAY, Counts
from bidscore_training.campaigns.head import Head
from bidscore_training.campaigns.jobs import Job, StoredVersion
from bidscore_training.campaigns.key_features import KeyFeatures
from bidscore_training.campaigns.pool_fit import fit_pool
from bidscore_training.campaigns.predict import PlacedHead, PlacedShared
from bidscore_training.campaigns.validation import skip_reason, verdict_text
from bidscore_training.progress import progress
from bidscore_training.seeds import fit as seeded
from bidscore_training.seeds.prior import Prior, PriorMaker
from bidscore_training.seeds.records import Traffic

# Gives the reason to hold a campaign back, if there is one. It is asked before the fit, and again with it.
Judge = Callable[[Counts, Fit | None], str | None]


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


class Fitter:
    """With `keeps_fits` off, nothing is written to the store."""

    def __init__(
        self, archive: Archive, key_features: KeyFeatures, threads: int = 1, *, keeps_fits: bool = True
    ) -> None:
        self._archive = archive
        self.key_features = key_features
        self._threads = threads
        self._keeps_fits = keeps_fits
        self._prior_makers: dict[str, PriorMaker] = {}  # by the file of their traffic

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
        alone = [job for job in jobs if job.pool is None]
        others = list(others)

        def fit_one(job: Job) -> Fitted | str:
            counts = self._counts(job) if job.examples else None
            if counts is None or (job.seeding and skip_reason(counts)):
                return self._keep_seeded(job, counts, self._fit_seeded(job, counts))
            if reason := judge(counts, None):
                return reason
            prior = self._confirmed_prior(job, counts)
            fit = fit_audience(counts, self.key_features, job.head, prior)
            return judge(counts, fit) or self._keep(job, counts, fit, prior)

        with threadpool_limits(1), ThreadPoolExecutor(self._threads) as threads:
            if alone:
                with progress("Campaigns", len(alone), shown=len(alone) > 1) as advance:
                    for done, (job, outcome) in enumerate(zip(alone, threads.map(fit_one, alone), strict=True), 1):
                        fits.add(job.name, outcome)
                        advance(f"{done} of {len(alone)}")
            for pool in sorted({job.pool for job in jobs if job.pool}):
                members, lenders = ([job for job in each if job.pool == pool] for each in (jobs, others))
                self._fit_pool(members, lenders, judge, fits, threads)
        return fits

    def _fit_pool(
        self, jobs: Sequence[Job], lenders: Sequence[Job], judge: Judge, fits: Fits, threads: ThreadPoolExecutor
    ) -> None:
        every = [*jobs, *lenders]
        counts = dict(zip(every, threads.map(self._counts, every), strict=True))
        priors = {job: self._confirmed_prior(job, counts[job]) for job in every}
        fits.held |= {job.name: reason for job in jobs if (reason := judge(counts[job], None))}
        while sound := [job for job in jobs if job.name not in fits.held]:
            members = [*sound, *lenders]
            by_position = {index: prior for index, job in enumerate(members) if (prior := priors[job])}
            shared, pool_fits = fit_pool(
                [counts[job] for job in members], self.key_features, self._threads, by_position
            )
            own = [(job, counts[job], fit, priors[job]) for job, fit in zip(sound, pool_fits, strict=False)]
            held = {job.name: reason for job, each, fit, _ in own if (reason := judge(each, fit))}
            if not held:
                break
            # A broken feed must not reach the others through the shared weights, so they are fitted again.
            fits.held |= held
        else:
            return
        shared_file = self._archive.add_fit(shared.shared) if self._keeps_fits else None
        for fitted in threads.map(partial(self._keep, shared=shared, shared_file=shared_file), *zip(*own, strict=True)):
            fits.add(fitted.campaign.summary.name, fitted)

    def _counts(self, job: Job) -> Counts:
        assert job.examples
        return self._archive.counts(job.examples, job.name)

    def _prior(self, job: Job) -> tuple[Prior, Traffic]:
        assert job.seeding
        file = job.seeding.traffic
        if file not in self._prior_makers:
            self._prior_makers[file] = PriorMaker(self.key_features, self._archive.traffic(file, job.name))
        maker = self._prior_makers[file]
        return maker.prior(self._archive.seeds(job.seeding.seeds, job.name)), maker.traffic

    def _confirmed_prior(self, job: Job, counts: Counts) -> Prior | None:
        """As much of the campaign's prior as its outcomes bear out. The paper's head and its baseline take none."""
        if not job.seeding or job.head != "full":
            return None
        prior, _ = self._prior(job)
        return prior.times(prior.strength(counts).slope)

    def _fit_seeded(self, job: Job, outcomes: Counts | None) -> seeded.SeededFit:
        return seeded.fit_seeded(job.name, *self._prior(job), outcomes)

    def _keep_seeded(self, job: Job, outcomes: Counts | None, fit: seeded.SeededFit) -> Fitted:
        summary = CampaignSummary(
            name=job.name,
            base_rate=fit.table.base_rate,
            positives=round(outcomes.positives.sum()) if outcomes else 0,
            auc=None,
            trained_at=times.now(),
            data_through=outcomes.data_through if outcomes else None,
            window=None,
            kind=SEEDED,
            verdict="unproven",
            verdict_text=seeded.verdict_text(outcomes),
        )
        return self._stored(job, Campaign(summary, job.head, "", metrics={}), fit.table, fit.head)

    def _keep(
        self,
        job: Job,
        counts: Counts,
        fit: Fit,
        prior: Prior | None,
        shared: PlacedShared | None = None,
        shared_file: str | None = None,
    ) -> Fitted:
        head = fit.head
        if prior and head.is_flat and not job.is_priced_per_impression:
            # Outcomes that cannot yet show a signal are no reason to drop seeds that they agree with.
            still_seeded = self._fit_seeded(job, counts)
            if still_seeded.is_borne_out:
                return self._keep_seeded(job, counts, still_seeded)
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
        last_day = int(counts.tallies["day"].max())
        campaign = Campaign(
            summary,
            job.head,
            job.examples or "",
            metrics={"auc": figures.auc.value, "lift_at_1": figures.lift.value, **head.validation.penalties},
            context=[name for name in (*(each.name for each in FIELDS), HOUR) if name in used],
            shared=shared_file,
            last_day=None if last_day == NO_DAY else last_day,
        )
        if prior and not head.is_flat:
            counts, head = seeded.with_other_keys(counts, head, prior.times(fit.factor))
        return self._stored(job, campaign, counts, head, shared)

    def _stored(
        self, job: Job, campaign: Campaign, table: Counts, head: Head, shared: PlacedShared | None = None
    ) -> Fitted:
        """Name the campaign's files. The head's weights run beside the keys of `table`."""
        if self._keeps_fits:
            campaign = replace(campaign, fit=self._archive.add_fit(head))
        if self._keeps_fits and job.seeding:
            seeding = replace(job.seeding, outcomes=job.examples)
            campaign = replace(campaign, examples=self._archive.add_counts(table), seeding=seeding)
        return Fitted(campaign, PlacedHead(head, self.key_features.numbers(table.keys), self.key_features, shared))
