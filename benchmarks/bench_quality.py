"""Measures a store's answers over HTTP on a labelled CSV file, with scikit-learn's metrics in place of our own."""

import csv
import gzip
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
from cyclopts import App
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.harness import bidscore, started
from bidscore.arrays import Floats
from bidscore.features.pages import page_key

app = App(help=__doc__)


def rows(path: Path) -> list[dict[str, str]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@contextmanager
def client(artifacts: Path) -> Iterator[httpx.Client]:
    flags = ("--bid-budget-ms", "10000", "--session-budget-ms", "10000", "--batch-budget-ms", "10000")
    with started(bidscore(artifacts, *flags)) as server, httpx.Client(base_url=server.url, timeout=60) as opened:
        yield opened


class Quality(NamedTuple):
    """One campaign's figures. `predicted_lift` is the mean lift that was served for the top 1%."""

    auc: float
    lift: float
    predicted_lift: float


def campaign_qualities(artifacts: Path, examples: Sequence[dict[str, str]]) -> list[Quality]:
    labelled = defaultdict(list)
    for row in examples:
        labelled[row["campaign"]].append((row["domain"], int(row["converted"])))
    domains = list({row["domain"] for row in examples})
    size = min(1000, 100_000 // len(labelled))
    lifts = {}
    with client(artifacts) as http:
        for start in range(0, len(domains), size):
            some = domains[start : start + size]
            batch = {"requests": [{"id": "r", "imp": [{"id": "1"}], "site": {"domain": domain}} for domain in some]}
            answer = http.post("/v1/score/batch", params={"campaigns": ",".join(labelled)}, json=batch)
            for domain, result in zip(some, answer.raise_for_status().json()["results"], strict=True):
                lifts[domain] = {score["campaign"]: score["lift"] for score in result["scores"]}
    return [
        _quality(*np.array([(lifts[domain][campaign], label) for domain, label in found]).T)
        for campaign, found in labelled.items()
    ]


def _quality(lifts: Floats, labels: Floats) -> Quality:
    places = len(lifts) / 100
    top = np.sort(lifts)[-int(np.ceil(places)) :]
    above = lifts > top[0]
    hits = labels[above].sum() + (places - above.sum()) * labels[lifts == top[0]].mean()
    return Quality(roc_auc_score(labels, lifts), hits / places / labels.mean(), float(top.mean()))


@app.command
def campaigns(artifacts: Path, examples: Path) -> None:
    """Mean AUC and lift at 1% over campaigns."""
    qualities = campaign_qualities(artifacts, rows(examples))
    mean = Quality(*np.mean(qualities, axis=0))
    print(f"{len(qualities)} campaigns: mean AUC {mean.auc:.4f}, mean lift at 1% {mean.lift:.2f}")


@app.command
def sessions(artifacts: Path, events: Path, *, site: str) -> None:
    """Form fill and next page, with one request for every view."""
    by_session, labels, chances, hits = defaultdict(list), [], [], []
    for row in rows(events):
        by_session[row["session_id"]].append(row)
    with client(artifacts) as http:
        for views in by_session.values():
            history: list[dict[str, Any]] = []
            for view, following in zip(views, [*views[1:], None], strict=True):
                history.append({"page": view["page"]})
                answer = (
                    http.post(f"/v1/sites/{site}/predict", json={"events": history, "top": 1}).raise_for_status().json()
                )
                labels.append(int(view["converted"]))
                chances.append(answer["form_fill"]["probability"])
                history[-1]["converted"] = bool(labels[-1])
                if following:
                    hits.append([each["page"] for each in answer["next_pages"]] == [page_key(following["page"])])
                    left, came = (datetime.fromisoformat(each["timestamp"]) for each in (following, view))
                    history[-1]["dwell_seconds"] = (left - came).total_seconds()
    print(f"AUC {roc_auc_score(labels, chances):.4f}, average precision {average_precision_score(labels, chances):.4f}")
    print(
        f"Next page hit@1 {np.mean(hits):.4f}; mean probability {np.mean(chances):.5f}, true rate {np.mean(labels):.5f}"
    )


@app.command
def links(artifacts: Path, links: Path, *, site: str) -> None:
    """Ask about every page, and count the predicted pages that it does not link to."""
    linked: dict[str, set[str]] = defaultdict(set)
    for row in rows(links):
        linked[page_key(row["source"])].add(page_key(row["target"]))
        linked[page_key(row["target"])] |= set()
    predicted = outside = 0
    with client(artifacts) as http:
        for page, allowed in linked.items():
            answer = http.post(f"/v1/sites/{site}/predict", json={"events": [{"page": page}], "top": 100})
            pages = {each["page"] for each in answer.raise_for_status().json()["next_pages"]}
            predicted, outside = predicted + len(pages), outside + len(pages - allowed)
    print(f"{len(linked):,} pages, {predicted:,} predictions, {outside} outside the links")


if __name__ == "__main__":
    app()
