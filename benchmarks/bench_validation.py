"""Checks that validation is honest, on simulated logs: for campaigns of pure noise, and against a later period."""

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
from benchmarks.tables import print_header, print_row
from bidscore.answers import CampaignSummary
from bidscore.scoring.model import Model
from bidscore.store.versions import Store
from bidscore_training.simulate.impressions import Impressions
from bidscore_training.simulate.web import DAY, DAYS, START, Web
from bidscore_training.simulate.world import SCALES

app = App(help=__doc__)

_MIN_NEUTRAL_LIFT = 0.67
_MAX_NEUTRAL_LIFT = 1.5
_CHANCE_AUC = 0.5
_SMALL_TABLES = ("--buckets=200000", "--rows=20000", "--dimension=32")

_NOISE_POSITIVES = (11, 30, 100)
_NOISE_ROWS = 3000  # of each campaign that is learnt from examples or impressions
_NOISE_SLOTS = 100_000  # from which the impressions' rows are drawn
_TRAFFIC_SAMPLE = 2000
# Those who convert in the last week have few visits that can be labelled, so more are drawn than are wanted.
_CONVERTER_SURPLUS = 1.25

_FIRST_LATER_VISITOR = 100_000
_LATER_VISITORS = 20_000
_IMPRESSION_CAMPAIGNS = 8
_IMPRESSIONS_PER_PERIOD = 400_000
_FIRST_LATER_DAY = 14


@dataclass(frozen=True)
class NoiseFigures:
    """How some campaigns with random outcomes came out.

    Attributes:
        campaigns: How many there are.
        auc: Their mean validation AUC.
        covered: The share whose interval covers an AUC of 0.5.
        flat: The share whose verdict is `no_signal`, so that they are served flat.
        outside: The share of their traffic whose lift is outside 0.67 to 1.5.
    """

    campaigns: int
    auc: float
    covered: float
    flat: float
    outside: float


@dataclass(frozen=True)
class _Simulation:
    """A simulated web with its logs, and a store that holds their embedding. `folder` takes the input files."""

    web: Web
    visits: Any
    visits_file: Path
    conversions: Any
    store: Store
    folder: Path

    def write(self, name: str, table: Any) -> Path:
        """Write an Arrow table as Parquet, and return its path."""
        path = self.folder / f"{name}.parquet"
        parquet.write_table(table, path)
        return path

    def run(self, *arguments: object) -> Any:
        """Run a bidscore command on the store, and return its JSON."""
        return run_command(*arguments, "--artifacts", self.store.root).output

    def forget_campaigns(self) -> None:
        """Leave the store with no current version, so that the next training starts from the embedding alone."""
        (self.store.root / "current.json").unlink()


@app.default
def main(*, each: int = 100, seed: int = 1) -> None:
    """Train campaigns with random outcomes, and then the simulator's real ones.

    Args:
        each: How many random campaigns there are for each number of positives.
        seed: The seed of the simulation.
    """
    scale = SCALES["small"]
    random = np.random.default_rng(seed)
    web = Web.make(scale.domains, scale.campaigns, random)
    visits, conversions = web.browse(1, scale.visitors, random)
    traffic = visits["domain"].take(random.integers(len(visits), size=_TRAFFIC_SAMPLE)).to_pylist()
    with TemporaryDirectory() as folder_name:
        folder = Path(folder_name)
        visits_file = folder / "visits.parquet"
        parquet.write_table(visits, visits_file)
        simulation = _Simulation(web, visits, visits_file, conversions, Store(folder / "store"), folder)
        simulation.run("train", "embeddings", visits_file, *_SMALL_TABLES)
        _check_noise(simulation, traffic, each, seed)
        _check_against_later_period(simulation, random)


def random_conversions(visits: Any, sizes: Sequence[int], campaigns_per_size: int, random: np.random.Generator) -> Any:
    """Make a table of conversions for campaigns with about each of these numbers of converters.

    A converter is drawn at random, and converts a day after one of their visits.
    """
    before_last_day = np.flatnonzero(np.asarray(visits["timestamp"]) < START + (DAYS - 1) * DAY)
    shuffled = random.permutation(before_last_day)
    _, first_of_each_visitor = np.unique(np.asarray(visits["visitor"])[shuffled], return_index=True)
    one_visit_per_visitor = shuffled[first_of_each_visitor]
    tables = []
    for size in sizes:
        for number in range(campaigns_per_size):
            chosen = visits.take(random.choice(one_visit_per_visitor, round(size * _CONVERTER_SURPLUS), replace=False))
            columns = {
                "visitor": chosen["visitor"],
                "timestamp": np.asarray(chosen["timestamp"]) + DAY,
                "campaign": [f"{_noise_prefix(size)}{number}"] * len(chosen),
            }
            tables.append(pa.table(columns))
    return pa.concat_tables(tables)


def random_rows(
    pool: Any, sizes: Sequence[int], campaigns_per_size: int, rows: int, random: np.random.Generator
) -> Any:
    """Make a labelled table for campaigns with each of these numbers of positives, among `rows` drawn from `pool`."""
    tables = []
    for size in sizes:
        for number in range(campaigns_per_size):
            table = pool.take(random.integers(len(pool), size=rows))
            table = table.append_column("converted", [np.arange(rows) < size])
            table = table.append_column("campaign", [[f"{_noise_prefix(size)}{number}"] * rows])
            tables.append(table)
    return pa.concat_tables(tables)


def noise_figures(store: Store, prefix: str, domains: Sequence[str]) -> NoiseFigures:
    """Measure the campaigns whose names start with `prefix`, with `domains` as their traffic."""
    model = Model.open(store)
    summaries = [summary for summary in model.campaigns().campaigns if summary.name.startswith(prefix)]
    columns = [model.bids.columns[summary.name] for summary in summaries]
    lifts = (model.bids.probabilities(domains) / model.bids.base_rates)[:, columns]
    return NoiseFigures(
        campaigns=len(summaries),
        auc=float(np.mean([summary.auc or 0 for summary in summaries])),
        covered=float(np.mean([_covers_chance(summary) for summary in summaries])),
        flat=float(np.mean([summary.verdict == "no_signal" for summary in summaries])),
        outside=float(np.mean((lifts < _MIN_NEUTRAL_LIFT) | (lifts > _MAX_NEUTRAL_LIFT))),
    )


def _noise_prefix(size: int) -> str:
    return f"n{size}-"


def _covers_chance(summary: CampaignSummary) -> bool:
    if summary.auc_interval is None:
        return False
    low, high = summary.auc_interval
    return low <= _CHANCE_AUC <= high


def _check_noise(simulation: _Simulation, traffic: list[str], campaigns_per_size: int, seed: int) -> None:
    outside_heading = f"Traffic outside {_MIN_NEUTRAL_LIFT} to {_MAX_NEUTRAL_LIFT}"
    print_header("Random campaigns", "Positives", "Mean AUC", "Interval covers 0.5", "Flat", outside_heading)
    for source, flags in _noise_inputs(simulation, campaigns_per_size, np.random.default_rng(seed)):
        simulation.run("train", "campaigns", *flags)
        for size in _NOISE_POSITIVES:
            figures = noise_figures(simulation.store, _noise_prefix(size), traffic)
            covered = f"{figures.covered:.0%} of {figures.campaigns}"
            print_row(source, size, f"{figures.auc:.3f}", covered, f"{figures.flat:.0%}", f"{figures.outside:.1%}")
        simulation.forget_campaigns()


def _noise_inputs(
    simulation: _Simulation, campaigns_per_size: int, random: np.random.Generator
) -> Iterator[tuple[str, list[object]]]:
    """Write random outcomes for each source of campaigns in turn, and give its name and its flags for training."""
    conversions = random_conversions(simulation.visits, _NOISE_POSITIVES, campaigns_per_size, random)
    conversions_file = simulation.write("noise_conversions", conversions)
    yield "Visits and conversions", ["--visits", simulation.visits_file, "--conversions", conversions_file]

    domains = simulation.visits.select(["domain"])
    examples = random_rows(domains, _NOISE_POSITIVES, campaigns_per_size, _NOISE_ROWS, random)
    yield "Examples", ["--examples", simulation.write("noise_examples", examples)]

    real_impressions = Impressions.make(simulation.web, 1, random).draw(_NOISE_SLOTS, random)
    slots = real_impressions.drop_columns(["campaign", "clicked", "converted"])
    impressions = random_rows(slots, _NOISE_POSITIVES, campaigns_per_size, _NOISE_ROWS, random)
    yield "Impressions", ["--impressions", simulation.write("noise_impressions", impressions)]


def _check_against_later_period(simulation: _Simulation, random: np.random.Generator) -> None:
    write = simulation.write
    later_visits, later_conversions = simulation.web.browse(_FIRST_LATER_VISITOR, _LATER_VISITORS, random)
    simulator = Impressions.make(simulation.web, _IMPRESSION_CAMPAIGNS, random)
    impressions = simulator.draw(_IMPRESSIONS_PER_PERIOD, random)
    later_impressions = simulator.draw(_IMPRESSIONS_PER_PERIOD, random, first_day=_FIRST_LATER_DAY)

    print_header("Real campaigns", "Mean validation AUC", "Mean AUC later", "Predicted / observed")
    _compare_periods(
        simulation,
        "Visits and conversions",
        ["--visits", simulation.visits_file, "--conversions", write("conversions", simulation.conversions)],
        ["--visits", write("later_visits", later_visits), "--conversions", write("later_outcomes", later_conversions)],
    )
    _compare_periods(
        simulation,
        "Impressions",
        ["--impressions", write("impressions", impressions), "--goal=click"],
        ["--impressions", write("later_impressions", later_impressions)],
    )


def _compare_periods(
    simulation: _Simulation, source: str, training_flags: list[object], later_flags: list[object]
) -> None:
    """Print the AUC that validation promises beside the one that the later period gives."""
    campaigns = simulation.run("train", "campaigns", *training_flags)["campaigns"]
    later = simulation.run("evaluate", "campaigns", *later_flags)
    validation_auc = np.mean([campaign["auc"] for campaign in campaigns])
    print_row(source, f"{validation_auc:.3f}", f"{later['mean_auc']:.3f}", f"{later['calibration']:.2f}")
    simulation.forget_campaigns()


if __name__ == "__main__":
    app()
