"""Time and memory of whole commands at scale, on simulated data."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from cyclopts import App
from pyarrow import csv, parquet
from scipy import sparse
from sklearn.linear_model import LogisticRegressionCV

from benchmarks.campaign_models import places, quality
from benchmarks.harness import WORK, machine, ratios, run_command, spread
from benchmarks.market import Market
from bidscore.arrays import Floats
from bidscore.scoring.model import Model
from bidscore.store.versions import Store
from bidscore_training.campaigns.counts import Counts
from bidscore_training.campaigns.evaluate import score_tallies

app = App(help=__doc__)
_SCAN = """import duckdb, sys
duckdb.execute("SET enable_progress_bar = false")
duckdb.read_csv(sys.argv[1]).aggregate(
    "count(DISTINCT visitor), count(DISTINCT domain), min(timestamp), max(timestamp)"
).fetchall()"""


@contextmanager
def scratch() -> Iterator[Path]:
    print(machine(), flush=True)
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        yield Path(folder)


@app.command
def visits(*, small: int = 10_000_000, large: int = 100_000_000) -> None:
    """`train embeddings` with the default number of passes, and with one."""
    with scratch() as folder:
        market = Market()
        print(
            "\n| Visits | Passes | Seconds | Peak GB | Pairs/s, training | Pairs/s, whole command |"
            + "\n"
            + "|---" * 6
            + "|"
        )
        for count in (small, large):
            path = market.write_visits(folder / "visits.parquet", count)
            for flags in ([], ["--epochs=1"]):
                seconds, memory, done = run_command(
                    "train", "embeddings", path, *flags, "--artifacts", folder / "store"
                )
                rates = f"{done['pairs_per_second']:,} | {done['pairs'] / seconds:,.0f}"
                print(f"| {count:,} | {done['epochs']} | {seconds:.0f} | {memory:.2f} | {rates} |", flush=True)
                shutil.rmtree(folder / "store")
                if done["epochs"] == 1:
                    break


@app.command
def reading(*, rows: int = 5_000_000, rounds: int = 5) -> None:
    """`inspect`, in turn with DuckDB's scan of the same CSV file. Each is a new process."""
    with scratch() as folder:
        table = parquet.read_table(Market().write_visits(folder / "visits.parquet", rows))
        path = folder / "visits.csv"
        csv.write_csv(table.set_column(1, "timestamp", table["timestamp"].cast("timestamp[s]")), path)
        ours, scans, memory = [], [], 0.0
        for _ in range(rounds):
            seconds, peak, _ = run_command("inspect", path, "--kind=visits")
            ours.append(seconds)
            memory = max(memory, peak)
            start = time.perf_counter()
            subprocess.run([sys.executable, "-c", _SCAN, path], check=True)
            scans.append(time.perf_counter() - start)
        print(f"inspect: {spread(ours, '.1f')} s, {memory:.2f} GB; DuckDB: {spread(scans, '.1f')} s")
        print(f"inspect takes {ratios(ours, scans)} times as long")


@app.command
def campaigns(*, count: int = 1000, size: int = 48_800, sample: int = 5) -> None:
    """`train campaigns`, beside scikit-learn on a sample of the campaigns."""
    with scratch() as folder:
        market, store = Market(), ("--artifacts", folder / "store")
        run_command("train", "embeddings", market.write_visits(folder / "visits.parquet", 10_000_000), *store)
        examples = market.write_examples(folder / "examples.parquet", count, size)
        seconds, memory, _ = run_command("train", "campaigns", "--examples", examples, *store)
        print(f"\n{count:,} campaigns of {size:,} examples: {seconds:.0f} s, {memory:.2f} GB", flush=True)
        model = Model.open(Store(folder / "store")).bids
        tests = [market.counts(number, 5 * size, later=True) for number in range(sample)]
        auc = np.mean([quality(score_tallies(model, each), each.positives, each.negatives)[0] for each in tests])
        print("\n| | Seconds a campaign | AUC on the sample |\n|---|---|---|")
        print(f"| bidscore | {seconds / count:.2f} | {auc:.4f} |")
        for name, own_weights in (("embedding only", False), ("embedding and one-hot", True)):
            runs = [_peer(market.counts(n, size), test, model.vectors, own_weights) for n, test in enumerate(tests)]
            print("| LogisticRegressionCV, {} | {:.2f} | {:.4f} |".format(name, *np.mean(runs, axis=0)), flush=True)


@app.command
def report(*, count: int = 1000, output: Path = WORK / "report.html") -> None:
    """`report` on that many campaigns and about 250,000 domains. The file is kept, to be opened."""
    with scratch() as folder:
        market, store = Market(280_000), ("--artifacts", folder / "store")
        run_command(
            "train", "embeddings", market.write_visits(folder / "visits.parquet", 16_000_000), "--epochs=1", *store
        )
        run_command(
            "train", "campaigns", "--examples", market.write_examples(folder / "a.parquet", count, 9760), *store
        )
        seconds, memory, _ = run_command("report", "--output", output, *store)
        print(f"{seconds:.0f} s, {memory:.2f} GB, and a file of {output.stat().st_size / 1e6:.0f} MB")


def _peer(
    train: Counts, test: Counts, vectors: Callable[[list[str]], Floats], own_weights: bool
) -> tuple[float, float]:
    """Seconds to fit on both cores, and AUC. Five folds and ten strengths are its defaults; the range is narrowed."""

    def features(keys: list[str]) -> Floats:
        dense = vectors(keys)
        if not own_weights:
            return dense
        own = sparse.eye(len(train.keys) + 1, len(train.keys), format="csr", dtype=np.float32)[places(train, keys)]
        return sparse.hstack([dense, own], format="csr")

    counts = np.append(train.positives, train.negatives).astype(int)
    drawn = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
    x, y = features(train.keys)[drawn % len(train.keys)], drawn < len(train.keys)
    peer = LogisticRegressionCV(
        Cs=np.logspace(-2, 1, 10), scoring="neg_log_loss", n_jobs=2, l1_ratios=(0,), use_legacy_attributes=False
    )
    start = time.perf_counter()
    peer.fit(x, y)
    seconds = time.perf_counter() - start
    return seconds, quality(peer.decision_function(features(test.keys)), test.positives, test.negatives)[0]


if __name__ == "__main__":
    app()
