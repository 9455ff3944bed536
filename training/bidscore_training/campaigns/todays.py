"""What one run of `train campaigns` brings: new examples and new seeds, put in the archive."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from bidscore.answers import SEEDED
from bidscore.store.manifest import Campaign, Seeding
from bidscore.store.versions import Store
from bidscore_training.campaigns.archive import Archive
from bidscore_training.campaigns.counts import Counts
from bidscore_training.campaigns.head import HeadKind
from bidscore_training.campaigns.jobs import Job
from bidscore_training.campaigns.validation import skip_reason
from bidscore_training.seeds.fit import without_people
from bidscore_training.seeds.given import SeedRequest
from bidscore_training.seeds.matching import match_seeds
from bidscore_training.seeds.records import Seeds

_WRITERS = 4


@dataclass
class Todays:
    """
    Attributes:
        jobs: One for each campaign whose examples were kept. `keys` has every key of theirs.
        too_few: Why some campaigns' examples cannot be validated. Only a seeded campaign can use those.
        unusable_seeds: Why some campaigns' seeds cannot be used.
    """

    jobs: dict[str, Job] = field(default_factory=dict)
    keys: dict[str, None] = field(default_factory=dict)
    too_few: dict[str, str] = field(default_factory=dict)
    seeds: dict[str, Seeds] = field(default_factory=dict)
    seedings: dict[str, Seeding] = field(default_factory=dict)
    unusable_seeds: dict[str, str] = field(default_factory=dict)

    def replaces_examples(self, name: str, earlier: Campaign | None) -> bool:
        """Whether today's examples take the place of those that a campaign has."""
        may_be_seeded = earlier.summary.kind == SEEDED if earlier else name in self.seeds
        return name in self.jobs and (may_be_seeded or name not in self.too_few)

    def skipped(self, earlier: dict[str, Campaign]) -> dict[str, str]:
        unused = {
            name: why for name, why in self.too_few.items() if not self.replaces_examples(name, earlier.get(name))
        }
        return self.unusable_seeds | unused


def archive_todays(
    store: Store, examples: Iterable[Counts], request: SeedRequest, head: HeadKind, threads: int
) -> Todays:
    archive = Archive(store)
    earlier = store.current_or_empty().campaigns()
    with_seeds = request.campaigns.keys() | {each.summary.name for each in earlier if each.summary.kind == SEEDED}
    todays = _archive_examples(archive, examples, head, with_seeds)

    def known_counts() -> Iterator[Counts]:
        files = {each.summary.name: each.examples for each in earlier}
        files |= {name: job.examples for name, job in todays.jobs.items() if job.examples}
        return (archive.counts(file, name) for name, file in files.items())

    if request.campaigns:
        matched = match_seeds(store, request, known_counts(), threads)
        todays.seeds = matched.seeds
        todays.unusable_seeds = matched.skipped
        if matched.seeds:
            traffic = archive.add_traffic(matched.traffic)
            todays.seedings = {name: Seeding(archive.add_seeds(each), traffic) for name, each in matched.seeds.items()}
    return todays


def _archive_examples(archive: Archive, examples: Iterable[Counts], head: HeadKind, with_seeds: set[str]) -> Todays:
    todays = Todays()
    files: list[Future[str]] = []
    with ThreadPoolExecutor(_WRITERS) as writers:
        for counts in examples:
            if reason := skip_reason(counts):
                todays.too_few[counts.campaign] = reason
                if counts.campaign not in with_seeds or not len(counts.tallies):
                    continue
                counts = without_people(counts)
            todays.jobs[counts.campaign] = Job.of(counts, None, head)
            todays.keys |= dict.fromkeys(counts.keys)
            # Files are written while the next campaigns are counted, and only a few wait in memory.
            files.append(writers.submit(archive.add_counts, counts))
            wait(files[: -2 * _WRITERS][-1:])
    for job, file in zip(list(todays.jobs.values()), files, strict=True):
        todays.jobs[job.name] = job._replace(examples=file.result())
    return todays
