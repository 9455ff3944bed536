"""Campaigns from seeds, from outcomes and from both, with scores fetched over HTTP."""

import csv
import gzip
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from cyclopts import App

from benchmarks.bench_quality import Quality, campaign_qualities, rows
from benchmarks.harness import machine, run_command
from bidscore.arrays import Floats
from bidscore_training.campaigns.validation import MIN_POSITIVES

app = App(help=__doc__)
Row = dict[str, str]

_TUNING_BRIEFS = Path(__file__).with_name("tuning_briefs.csv")
_NEGATIVES_PER_POSITIVE = 60
_TRAINING_POSITIVES = 160
_TEST_POSITIVES = 100
_SEED_DOMAINS = 5


class Trials:
    """Trains campaigns on copies of one checkpoint, and measures each model on the test file."""

    def __init__(self, data: Path, work: Path) -> None:
        self._work = work
        self._test = rows(data / "examples_test.csv.gz")
        run_command("train", "embeddings", data / "visits.csv.gz", "--max-gap=none", "--artifacts", work / "start")

    def measure(self, *flags: str, seeds: Sequence[Row] = (), examples: Sequence[Row] = ()) -> Floats:
        """A row for each campaign, with the fields of Quality."""
        store = Path(shutil.copytree(self._work / "start", self._work / "store"))
        for name, table in (("seeds", seeds), ("examples", examples)):
            if table:
                flags += (f"--{name}", str(write_rows(self._work / f"{name}.csv.gz", table)))
        run_command("train", "campaigns", *flags, "--artifacts", store)
        qualities = campaign_qualities(store, self._test)
        if (store / "training" / "text").exists():
            shutil.copytree(store / "training" / "text", self._work / "start/training/text", dirs_exist_ok=True)
        shutil.rmtree(store)
        return np.array(qualities)


@app.command
def curve(data: Path, *, positives: tuple[int, ...] = (3, 10, 30, 160), text_model: str | None = None) -> None:
    """Seeds alone, then a learning curve. DATA is the communities' folder, or one that `tuning-data` wrote."""
    print(machine())
    flags = ("--text-model", text_model) if text_model else ()
    seeds = rows(data / "seeds.csv")
    training = rows(data / "examples_train.csv.gz")
    with tempfile.TemporaryDirectory() as work:
        trials = Trials(data, Path(work))
        print("\n| Seeds | AUC | Lift at 1% | Lift served for that 1% | Served over twice the true lift |")
        print("|---|---|---|---|---|")
        _seeds_line("A brief", trials.measure(*flags, seeds=[row for row in seeds if row["brief"]]))
        _seeds_line("Five domains", trials.measure(seeds=[row for row in seeds if row["domain"]]))
        alone = trials.measure(*flags, seeds=seeds)
        _seeds_line("A brief and five domains", alone)

        print("\n| Positives | Seeds | Outcomes | Both | Both less the better, AUC | The same, lift |")
        print("|---|---|---|---|---|---|")
        print(f"| 0 | {_means(alone)} | none | {_means(alone)} | | |")
        for count in positives:
            examples = list(_first_examples(training, count))
            outcomes = trials.measure(examples=examples) if count >= MIN_POSITIVES else None
            both = trials.measure(*flags, seeds=seeds, examples=examples)
            peers = [alone] if outcomes is None else [alone, outcomes]
            cells = [_means(alone), "skipped" if outcomes is None else _means(outcomes), _means(both)]
            cells += [_lead(both, peers, "auc", "+.3f"), _lead(both, peers, "lift", "+.1f")]
            print(f"| {count} | {' | '.join(cells)} |", flush=True)


@app.command
def tuning_data(data: Path, output: Path) -> None:
    """Write a folder like the communities', whose campaigns are communities taken out of the visits.

    Their briefs are model-labelled, from the domains that each posts most.
    """
    briefs = {row["visitor"]: row["brief"] for row in rows(_TUNING_BRIEFS)}
    visits = sorted(rows(data / "visits.csv.gz"), key=lambda row: row["timestamp"])
    links = defaultdict(list)
    for row in visits:
        links[row["visitor"]].append(row["domain"])
    output.mkdir(parents=True)
    write_rows(output / "visits.csv.gz", [row for row in visits if row["visitor"] not in briefs])
    earlier = {name: links[name][: len(links[name]) // 2] for name in briefs}
    later = {name: links[name][len(links[name]) // 2 :] for name in briefs}
    training = list(_examples(earlier, _TRAINING_POSITIVES))
    write_rows(output / "examples_train.csv.gz", training)
    write_rows(output / "examples_test.csv.gz", list(_examples(later, _TEST_POSITIVES)))
    seeds = []
    for name, brief in briefs.items():
        domains = dict.fromkeys(row["domain"] for row in training if (row["campaign"], row["converted"]) == (name, "1"))
        seeds.append({"campaign": name, "brief": brief, "domain": ""})
        seeds += [{"campaign": name, "brief": "", "domain": domain} for domain in list(domains)[:_SEED_DOMAINS]]
    write_rows(output / "seeds.csv", seeds)


def write_rows(path: Path, table: Sequence[Row]) -> Path:
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(table[0]))
        writer.writeheader()
        writer.writerows(table)
    return path


def _examples(links: dict[str, list[str]], positives: int) -> Iterable[Row]:
    """Each campaign's own links are its positives, and the others' are its negatives."""
    random = np.random.default_rng(0)
    for name, own in links.items():
        others = [domain for other, theirs in links.items() if other != name for domain in theirs]
        for converted, pool, count in (("1", own, positives), ("0", others, positives * _NEGATIVES_PER_POSITIVE)):
            for at in random.choice(len(pool), count, replace=False):
                yield {"campaign": name, "domain": pool[at], "converted": converted}


def _first_examples(examples: Iterable[Row], positives: int) -> Iterable[Row]:
    taken: Counter[tuple[str, str]] = Counter()
    for row in examples:
        kind = row["campaign"], row["converted"]
        taken[kind] += 1
        if taken[kind] <= positives * (1 if row["converted"] == "1" else _NEGATIVES_PER_POSITIVE):
            yield row


def _seeds_line(label: str, qualities: Floats) -> None:
    mean = Quality(*qualities.mean(axis=0))
    hopeful = sum(each.predicted_lift > 2 * each.lift for each in map(Quality._make, qualities))
    cells = f"{mean.auc:.3f} | {mean.lift:.1f} | {mean.predicted_lift:.1f} | {hopeful} of {len(qualities)}"
    print(f"| {label} | {cells} |", flush=True)


def _means(qualities: Floats) -> str:
    mean = Quality(*qualities.mean(axis=0))
    return f"{mean.auc:.3f}, {mean.lift:.1f}"


def _lead(ours: Floats, peers: Sequence[Floats], measure: str, form: str) -> str:
    """The mean difference from the better peer, with its 95% interval over campaigns."""
    column = Quality._fields.index(measure)
    differences = ours[:, column] - max((each[:, column] for each in peers), key=lambda each: each.mean())
    margin = 1.96 * differences.std(ddof=1) / len(differences) ** 0.5
    mean = differences.mean()
    return f"{mean:{form}} ({mean - margin:{form}} to {mean + margin:{form}})"


if __name__ == "__main__":
    app()
