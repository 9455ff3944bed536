"""Whether validation tells the truth, on simulated logs: for campaigns of pure noise, and against a later period."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
from cyclopts import App
from pyarrow import parquet

from benchmarks.harness import run_command
from bidscore.answers import CampaignSummary
from bidscore.scoring.model import Model
from bidscore.store.versions import Store
from bidscore_training.simulate.impressions import Impressions
from bidscore_training.simulate.web import DAY, DAYS, START, Web
from bidscore_training.simulate.world import SCALES

app = App(help=__doc__)
NEUTRAL_LIFTS = (0.67, 1.5)


@dataclass(frozen=True)
class NoiseFigures:
    """Means over random campaigns. `outside` is the share of traffic whose lift is outside NEUTRAL_LIFTS."""

    campaigns: int
    auc: float
    covered: float
    flat: float
    outside: float


def random_conversions(visits: Any, sizes: Sequence[int], each: int, random: np.random.Generator) -> Any:
    """`each` campaigns of each size. A converter is drawn at random, and converts a day after one of their visits."""
    labelled = np.flatnonzero(np.asarray(visits["timestamp"]) < START + (DAYS - 1) * DAY)
    shuffled = random.permutation(labelled)
    one_visit_each = shuffled[np.unique(np.asarray(visits["visitor"])[shuffled], return_index=True)[1]]
    tables = []
    for size in sizes:
        for number in range(each):
            # Those who convert in the last week have few visits that can be labelled.
            chosen = visits.take(random.choice(one_visit_each, round(size * 1.25), replace=False))
            columns = chosen["visitor"], np.asarray(chosen["timestamp"]) + DAY, [f"n{size}-{number}"] * len(chosen)
            tables.append(pa.table(columns, ["visitor", "timestamp", "campaign"]))
    return pa.concat_tables(tables)


def random_rows(keys: Any, sizes: Sequence[int], each: int, rows: int, random: np.random.Generator) -> Any:
    """`each` campaigns with each number of positives, among rows drawn from the table `keys`."""
    tables = []
    for size in sizes:
        for number in range(each):
            table = keys.take(random.integers(len(keys), size=rows)).append_column(
                "converted", [np.arange(rows) < size]
            )
            tables.append(table.append_column("campaign", [[f"n{size}-{number}"] * rows]))
    return pa.concat_tables(tables)


def noise_figures(store: Store, prefix: str, domains: Sequence[str]) -> NoiseFigures:
    """Of the campaigns whose names start with `prefix`, over the traffic `domains`."""
    model = Model.open(store)
    summaries = [each for each in model.campaigns().campaigns if each.name.startswith(prefix)]
    columns = [model.bids.columns[each.name] for each in summaries]
    lifts = (model.bids.probabilities(domains) / model.bids.base_rates)[:, columns]
    return NoiseFigures(
        campaigns=len(summaries),
        auc=float(np.mean([each.auc or 0 for each in summaries])),
        covered=float(np.mean([_covers_chance(each) for each in summaries])),
        flat=float(np.mean([each.verdict == "no_signal" for each in summaries])),
        outside=float(((lifts < NEUTRAL_LIFTS[0]) | (lifts > NEUTRAL_LIFTS[1])).mean()),
    )


def _covers_chance(summary: CampaignSummary) -> bool:
    return summary.auc_interval is not None and summary.auc_interval[0] <= 0.5 <= summary.auc_interval[1]


def _write(path: Path, table: Any) -> Path:
    parquet.write_table(table, path)
    return path


def _noise_inputs(folder: Path, web: Web, visits: Any, sizes: Sequence[int], each: int, seed: int) -> Iterator[Any]:
    random = np.random.default_rng(seed)
    conversions = _write(folder / "noise.parquet", random_conversions(visits, sizes, each, random))
    yield "Visits and conversions", ("--visits", folder / "visits.parquet", "--conversions", conversions)
    examples = random_rows(visits.select(["domain"]), sizes, each, 3000, random)
    yield "Examples", ("--examples", _write(folder / "noise.parquet", examples))
    slots = Impressions.make(web, 1, random).draw(100_000, random).drop_columns(["campaign", "clicked", "converted"])
    yield (
        "Impressions",
        ("--impressions", _write(folder / "noise.parquet", random_rows(slots, sizes, each, 3000, random))),
    )


@app.default
def main(*, each: int = 100, seed: int = 1) -> None:
    """Train `each` random campaigns of each size, and then the simulator's real ones."""
    sizes = (11, 30, 100)
    scale = SCALES["small"]
    random = np.random.default_rng(seed)
    web = Web.make(scale.domains, scale.campaigns, random)
    visits, conversions = web.browse(1, scale.visitors, random)
    traffic = visits["domain"].take(random.integers(len(visits), size=2000)).to_pylist()
    with TemporaryDirectory() as name:
        folder = Path(name)
        store = Store(folder / "store")
        small_tables = ("--buckets=200000", "--rows=20000", "--dimension=32", "--artifacts", store.root)
        run_command("train", "embeddings", _write(folder / "visits.parquet", visits), *small_tables)
        print("| Random campaigns | Positives | Mean AUC | Interval covers 0.5 | Flat | Traffic outside 0.67 to 1.5 |")
        print("|---|---|---|---|---|---|")
        for kind, flags in _noise_inputs(folder, web, visits, sizes, each, seed):
            run_command("train", "campaigns", *flags, "--artifacts", store.root)
            for size in sizes:
                found = noise_figures(store, f"n{size}-", traffic)
                shares = f"{found.covered:.0%} of {found.campaigns} | {found.flat:.0%} | {found.outside:.1%}"
                print(f"| {kind} | {size} | {found.auc:.3f} | {shares} |", flush=True)
            (store.root / "current.json").unlink()
        _against_later(folder, store, web, conversions, random)


def _against_later(folder: Path, store: Store, web: Web, conversions: Any, random: np.random.Generator) -> None:
    later_visits, later_conversions = web.browse(100_000, 20_000, random)
    market = Impressions.make(web, 8, random)
    periods = {
        "Visits and conversions": (
            ("--visits", folder / "visits.parquet", "--conversions", _write(folder / "a.parquet", conversions)),
            (
                "--visits",
                _write(folder / "b.parquet", later_visits),
                "--conversions",
                _write(folder / "c.parquet", later_conversions),
            ),
        ),
        "Impressions": (
            ("--impressions", _write(folder / "d.parquet", market.draw(400_000, random)), "--goal=click"),
            ("--impressions", _write(folder / "e.parquet", market.draw(400_000, random, first_day=14))),
        ),
    }
    print("\n| Real campaigns | Mean validation AUC | Mean AUC later | Predicted / observed |\n|---|---|---|---|")
    for kind, (training, later) in periods.items():
        trained = run_command("train", "campaigns", *training, "--artifacts", store.root)[2]["campaigns"]
        evaluated = run_command("evaluate", "campaigns", *later, "--artifacts", store.root)[2]
        validated = np.mean([each["auc"] for each in trained])
        print(f"| {kind} | {validated:.3f} | {evaluated['mean_auc']:.3f} | {evaluated['calibration']:.2f} |")
        (store.root / "current.json").unlink()


if __name__ == "__main__":
    app()
