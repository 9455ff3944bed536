"""Impression campaigns on iPinYou's log beside Vowpal Wabbit and LightGBM, and on a large simulated log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from cyclopts import App
from pyarrow import csv

from benchmarks import click_peers
from benchmarks.bench_quality import client
from benchmarks.harness import WORK, machine, ratios, run_command, spread
from bidscore.arrays import Floats
from bidscore.features.context import EVERY_FIELD
from bidscore.features.fields import FIELDS
from bidscore.features.inventory import text_key
from bidscore.scoring.model import Model
from bidscore.store.versions import Store
from bidscore_training.simulate.impressions import DAYS, Impressions
from bidscore_training.simulate.web import Web

app = App(help=__doc__)
_ROWS_AT_ONCE = 1_000_000
_TEST_ROWS = 200_000


@contextmanager
def scratch() -> Iterator[Path]:
    WORK.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=WORK) as folder:
        yield Path(folder)


def read_log(path: Path) -> pd.DataFrame:
    log = pd.read_csv(path, dtype={"campaign": str, "placement": str}).fillna({"domain": ""})
    return log.assign(size=log["width"].astype(str) + "x" + log["height"].astype(str))


def as_request(row: Any) -> dict[str, Any]:
    banner = {"w": row.width, "h": row.height, "pos": row.position}
    imp = {"id": "1", "tagid": row.placement, "bidfloor": row.floor, "banner": banner}
    site = {"domain": row.domain} if row.domain else {}
    return {"id": "r", "imp": [imp], "site": site, "device": {"geo": {"region": row.region}}}


def scores_over_http(store: Path, log: pd.DataFrame) -> Floats:
    """Each row's probability, from a bid request that says what the row says."""
    scores = np.empty(len(log))
    with client(store) as http:
        for index, row in enumerate(log.itertuples()):
            query = {"campaigns": str(row.campaign), "exchange": str(row.exchange), "at": str(row.timestamp)}
            answer = http.post("/v1/score", params=query, json=as_request(row)).raise_for_status().json()
            scores[index] = answer["scores"][0]["probability"]
    return scores


@app.command
def quality(data: Path) -> None:
    """Train on the first five days, and score the last two. Each peer is tuned on the last training day."""
    train, test = (read_log(data / f"impressions_{part}.csv.gz") for part in ("train", "test"))
    with scratch() as store:
        flags = ("--impressions", data / "impressions_train.csv.gz", "--goal=click", "--artifacts", store)
        run_command("train", "campaigns", *flags)
        scores = {"bidscore, over HTTP": scores_over_http(store, test)}
    scores |= {name: click_peers.tuned_scores(peer, train, test) for name, peer in click_peers.PEERS.items()}
    ours = next(iter(scores.values()))
    random = np.random.default_rng(0)
    resamples = [random.integers(len(test), size=len(test)) for _ in range(200)]
    print(
        "| Model | Mean AUC | Less bidscore's, with its 95% interval | Predicted / observed clicks |\n|---|---|---|---|"
    )
    for name, each in scores.items():
        gaps = [
            click_peers.mean_auc(test.iloc[rows], each[rows]) - click_peers.mean_auc(test.iloc[rows], ours[rows])
            for rows in resamples
        ]
        auc = click_peers.mean_auc(test, each)
        gap = "{:+.3f} ({:+.3f} to {:+.3f})".format(
            auc - click_peers.mean_auc(test, ours), *np.quantile(gaps, [0.025, 0.975])
        )
        print(f"| {name} | {auc:.4f} | {gap} | {each @ test['weight'] / (test['clicked'] @ test['weight']):.2f} |")


@app.command
def report(data: Path) -> None:
    """Train on the rows with the domain alone, and on the same rows added up to a site report."""
    log = read_log(data / "impressions_train.csv.gz")
    totals = log.groupby(["campaign", "domain"], as_index=False).agg(Imps=("weight", "sum"), Clicks=("clicked", "sum"))
    tables = {"rows": log[["timestamp", "campaign", "domain", "clicked", "weight"]], "report": totals}
    found = {}
    with scratch() as folder:
        for name, table in tables.items():
            table.to_csv(folder / f"{name}.csv", index=False)
            run_command("train", "campaigns", "--impressions", folder / f"{name}.csv", "--artifacts", folder / name)
            model = Model.open(Store(folder / name)).bids
            columns = [model.columns[campaign] for campaign in totals["campaign"]]
            found[name] = model.probabilities(list(totals["domain"]))[np.arange(len(totals)), columns], model.base_rates
    gaps = np.abs(found["report"][0] / found["rows"][0] - 1)
    print(f"Probabilities differ by {np.average(gaps, weights=totals['Imps']):.1%} over the traffic", end=", ")
    print(f"and by at most {np.quantile(gaps, 0.99):.1%} for 99% of domains.")
    print(f"Base rates differ by at most {np.abs(found['report'][1] / found['rows'][1] - 1).max():.1e} of themselves.")


@app.command
def replay(data: Path, *, splits: int = 5) -> None:
    """Split the priced sample in two at random, train on one half and replay the other."""
    log = pd.read_csv(data / "priced.csv.gz", dtype=str)
    results = []
    for seed in range(splits):
        in_training = np.random.default_rng(seed).random(len(log)) < 0.5
        with scratch() as folder:
            log[in_training].to_csv(folder / "train.csv", index=False)
            log[~in_training].to_csv(folder / "test.csv", index=False)
            store = ("--artifacts", folder / "store")
            run_command("train", "campaigns", "--impressions", folder / "train.csv", *store)
            results.append(
                run_command("evaluate", "campaigns", "--impressions", folder / "test.csv", *store)[2]["replay"]
            )
    print("| Budget | Clicks won by our bids | By a flat bid | Ratio |\n|---|---|---|---|")
    for runs in zip(*results, strict=True):
        ours, flat = ([run[name] for run in runs] for name in ("outcomes", "flat_outcomes"))
        print(f"| 1/{1 / runs[0]['budget_share']:.0f} | {spread(ours)} | {spread(flat)} | {ratios(ours, flat)} |")


@app.command
def scale(*, rows: int = 10_000_000, campaigns: int = 1000, rounds: int = 2, peer: bool = True) -> None:
    """Time the whole command on a simulated CSV log, in turn with five passes of Vowpal Wabbit over the same rows."""
    print(machine(), flush=True)
    random = np.random.default_rng(0)
    market = Impressions.make(Web.make(250_000, 0, random), campaigns, random)
    with scratch() as folder:
        chunks = max(rows // _ROWS_AT_ONCE, 1)
        with (folder / "log.csv").open("wb") as log, (folder / "log.vw").open("wb") as lines:
            for chunk in range(chunks):
                table = market.draw(rows // chunks, random, first_day=chunk * DAYS / chunks, days=DAYS / chunks)
                csv.write_csv(table, log, csv.WriteOptions(include_header=not chunk, quoting_style="none"))
                if peer:
                    click_peers.write_vw(table, lines)
        later = market.draw(_TEST_ROWS, random, first_day=DAYS)
        ours, theirs, memory = [], [], 0.0
        for number in range(rounds):
            store = folder / f"store{number}"
            seconds, peak, _ = run_command(
                "train", "campaigns", "--impressions", folder / "log.csv", "--goal=click", "--artifacts", store
            )
            ours.append(seconds)
            memory = max(memory, peak)
            if peer:
                start = time.perf_counter()
                click_peers.five_passes(folder / "log.vw", folder / "model.vw")
                theirs.append(time.perf_counter() - start)
        print(f"bidscore: {spread(ours)} s, {memory:.2f} GB", flush=True)
        if peer:
            print(f"Vowpal Wabbit: {spread(theirs)} s; bidscore takes {ratios(ours, theirs)} times as long")
            sample = later.to_pandas()
            peer_auc = click_peers.pooled_auc(sample, click_peers.predict_vw(later, folder / "model.vw"))
            own_auc = click_peers.pooled_auc(sample, _in_process(store, sample))
            print(f"AUC over later rows: bidscore {own_auc:.3f}, Vowpal Wabbit {peer_auc:.3f}")


def _in_process(store: Path, log: pd.DataFrame) -> Floats:
    model = Model.open(Store(store)).bids
    fields = [field for field in FIELDS if field.name in log]
    scores = []
    for start in range(0, len(log), 512):
        rows = log[start : start + 512].fillna({"domain": ""}).to_dict("records")
        contexts = [
            EVERY_FIELD.from_row(
                {each.name: each.parse(str(row[each.name])) for each in fields}, row["timestamp"].timestamp()
            )
            for row in rows
        ]
        probabilities = model.probabilities([text_key(row["domain"]) for row in rows], contexts)
        scores.append(probabilities[np.arange(len(rows)), [model.columns[row["campaign"]] for row in rows]])
    return np.concatenate(scores)


if __name__ == "__main__":
    app()
