"""What each campaign is fitted from."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

from bidscore.features.context import CLOCK
from bidscore.scoring.model import Model
from bidscore.store.manifest import Campaign, Manifest, Seeding
from bidscore.store.versions import Store
from bidscore_training.campaigns.archive import Archive
from bidscore_training.campaigns.counts import Counts
from bidscore_training.campaigns.head import HeadKind
from bidscore_training.campaigns.key_features import FeatureSource
from bidscore_training.campaigns.validation import skip_reason


class Job(NamedTuple):
    """
    Attributes:
        examples: The file of its counts. A campaign with seeds may have none.
        pool: Impression campaigns with the same one are fitted together.
        is_priced_per_impression: Whether it serves as an impression campaign, and so must not become a seeded one.
    """

    name: str
    examples: str | None
    head: HeadKind
    pool: tuple[str, ...] | None = None
    seeding: Seeding | None = None
    is_priced_per_impression: bool = False

    @classmethod
    def of(cls, counts: Counts, examples: str | None, head: str) -> "Job":
        pool = None
        if counts.goal and not skip_reason(counts):
            pool = (counts.goal, *sorted(counts.values.keys() - CLOCK))
        return cls(counts.campaign, examples, cast(HeadKind, head), pool)

    def following(self, campaign: Campaign | None) -> "Job":
        """The same job, for a campaign that is in a version already."""
        if campaign is None:
            return self
        return self._replace(seeding=campaign.seeding, is_priced_per_impression=campaign.summary.goal is not None)


def stored_job(archive: Archive, campaign: Campaign) -> tuple[Job, list[str]]:
    """The job that a version's campaign came from, and the keys of its counts."""
    name = campaign.summary.name
    if not (outcomes := campaign.outcomes()):
        return Job(name, None, cast(HeadKind, campaign.head)).following(campaign), []
    counts = archive.counts(outcomes, name)
    return Job.of(counts, outcomes, campaign.head).following(campaign), counts.keys


def seeding_keys(archive: Archive, jobs: Iterable[Job]) -> dict[str, None]:
    """The keys of these jobs' seeds, and of the traffic that they are scaled on."""
    keys: dict[str, None] = {}
    traffic_read = set()
    for job in jobs:
        if job.seeding:
            keys |= dict.fromkeys(archive.seeds(job.seeding.seeds, job.name).every_key())
            if job.seeding.traffic not in traffic_read:
                traffic_read.add(job.seeding.traffic)
                keys |= dict.fromkeys(archive.traffic(job.seeding.traffic, job.name).keys)
    return keys


class StoredVersion:
    """What some of a version's campaigns were fitted from, with the `keys` of their counts, seeds and weights."""

    def __init__(self, store: Store, manifest: Manifest, campaigns: Sequence[Campaign]) -> None:
        self._store = store
        self.manifest = manifest
        self.campaigns = campaigns
        self.archive = Archive(store)
        self.jobs: dict[str, Job] = {}
        self.keys: dict[str, None] = {}
        for campaign in campaigns:
            self.jobs[campaign.summary.name], keys = stored_job(self.archive, campaign)
            self.keys |= dict.fromkeys(keys)
        self.keys |= seeding_keys(self.archive, self.jobs.values())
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
