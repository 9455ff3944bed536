"""The paper's Figure 2 (quality by the number of examples) and Figure 3 (by how often a domain was among them)."""

import argparse
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.campaign_models import features_of, head_scores, places, quality, smoothed_rate
from benchmarks.harness import machine, run_command
from benchmarks.market import Market
from bidscore.arrays import Floats
from bidscore.store.versions import Store
from bidscore.train import usable_cores
from bidscore_training.campaigns.counts import Counts
from bidscore_training.campaigns.examples import read_examples
from bidscore_training.campaigns.key_features import KeyFeatures
from bidscore_training.embeddings.checkpoint import Checkpoint
from bidscore_training.logs.workspace import workspace

SIZES = (9_760, 24_400, 48_800, 97_600, 244_000, 488_000)
MODELS = ("One-hot", "Smoothed rate", "The paper's", "Ours")
_OFTEN = {"0": 0, "1 to 9": 1, "10 to 99": 10, "100 or more": 100}
_CAMPAIGNS, _VISITS, _TEST_SIZE = 40, 10_000_000, 244_000


def trained_features(visits: Path, keys: Sequence[str], *flags: str, names: bool) -> KeyFeatures:
    """The features of these keys, from a checkpoint trained for the purpose."""
    with tempfile.TemporaryDirectory() as folder:
        run_command("train", "embeddings", visits, *flags, "--artifacts", folder)
        return features_of(Checkpoint(Store(Path(folder))).snapshot()[0], keys, names=names)


def compare(train: Sequence[Counts], test: Sequence[Counts], paper: KeyFeatures, ours: KeyFeatures) -> Floats:
    """[campaign, model, all then each of _OFTEN, AUC and lift]."""

    def one(a: Counts, b: Counts) -> list[list[tuple[float, float]]]:
        seen = np.append(a.positives + a.negatives, 0)[places(a, b.keys)]
        group = np.searchsorted(list(_OFTEN.values()), seen, "right") - 1
        subsets = [np.ones(len(seen), bool), *(group == at for at in range(len(_OFTEN)))]
        scores = (
            head_scores(a, b.keys, paper, "one-hot"),
            smoothed_rate(a, b.keys),
            head_scores(a, b.keys, paper, "embedding"),
            head_scores(a, b.keys, ours, "full"),
        )
        return [[quality(each[s], b.positives[s], b.negatives[s]) for s in subsets] for each in scores]

    with threadpool_limits(1), ThreadPoolExecutor(usable_cores()) as pool:
        return np.array(list(pool.map(one, train, test)))


def row(label: str, values: Floats, form: str) -> str:
    """The mean over campaigns, and the 10th and 90th percentiles, for each model."""
    cells = np.nanmean(values, axis=0), *np.nanpercentile(values, [10, 90], axis=0)
    return (
        f"| {label} | "
        + " | ".join(f"{m:{form}} ({a:{form}} to {b:{form}})" for m, a, b in zip(*cells, strict=True))
        + " |"
    )


def report(title: str, by_size: dict[int, Floats]) -> None:
    head, largest = f"| {' | '.join(MODELS)} |\n" + "|---" * (len(MODELS) + 1) + "|", by_size[max(by_size)]
    for at, (measure, form) in enumerate((("AUC", ".3f"), ("lift at 1%", ".1f"))):
        print(f"\n| {title}: {measure}, by examples {head}")
        print("\n".join(row(f"{size:,}", found[:, :, 0, at], form) for size, found in by_size.items()))
    print(f"\n| {title}: AUC, by times seen {head}")
    print("\n".join(row(name, largest[:, :, at, 0], ".3f") for at, name in enumerate(_OFTEN, 1)), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the communities folder; without it, simulated data only")
    data = parser.parse_args().data
    print(machine())
    with workspace() as space:
        if data:
            train, test = (list(read_examples(space, [data / f"examples_{n}.csv.gz"])) for n in ("train", "test"))
            keys = sorted({key for each in train + test for key in each.keys})
            paper = trained_features(data / "visits.csv.gz", keys, "--max-gap=none", "--pair-window=1", names=False)
            ours = trained_features(data / "visits.csv.gz", keys, "--max-gap=none", names=True)
            report("Communities", {SIZES[0]: compare(train, test, paper, ours)})
        market = Market()
        visits = market.write_visits(space.folder / "market.parquet", _VISITS)
        paper = trained_features(visits, market.domains, "--pair-window=1", names=False)
        ours = trained_features(visits, market.domains, names=True)
    test = [market.counts(number, _TEST_SIZE, later=True) for number in range(_CAMPAIGNS)]
    examples = {size: [market.counts(number, size) for number in range(_CAMPAIGNS)] for size in SIZES}
    report("Simulated", {size: compare(train, test, paper, ours) for size, train in examples.items()})


if __name__ == "__main__":
    main()
