"""Publishes and rolls back under load, and checks every answer against the version that it names."""

import argparse
import multiprocessing
import os
import time
from pathlib import Path
from typing import Any

import httpx
import msgspec
from msgspec.structs import replace

from benchmarks.arrivals import at_fixed_rate
from benchmarks.harness import Running, bidscore, machine, started, take_client_core
from benchmarks.paper_model import DOMAINS, paper_store, random_bids
from benchmarks.traffic import Zipf, bid_request, encode
from bidscore.answers import BidAnswer
from bidscore.scoring.model import Model
from bidscore.scoring.query import Query
from bidscore.store import pruning, upkeep
from bidscore.store.manifest import Bids
from bidscore.store.versions import Store

_MOST_SECONDS_PER_SWAP = 6


def swap(root: Path, other: Bids, server: Running, swaps: int, done: Any) -> None:
    """Each swap changes both the embedding and the heads, and waits until the server has followed."""
    os.nice(19)
    store, memory = Store(root), []
    with httpx.Client(base_url=server.url) as client:
        for number in range(swaps):
            if number % 2:
                upkeep.rollback(store, None, lambda *_: None)
            else:
                store.commit(lambda now: replace(now, bids=other))
            deadline = time.monotonic() + 60
            while client.get("/v1/model").json()["version"] != store.current():
                if time.monotonic() > deadline:
                    raise SystemExit("the server did not follow the pointer")
                time.sleep(0.2)
            memory.append(round(server.megabytes()[0]))
    print(f"Private MB after each swap: {memory}")
    done.value = True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--swaps", type=int, default=50, help="an even number")
    parser.add_argument("--rate", type=int, default=2000)
    parser.add_argument("--bid-budget-ms", default="10")
    parser.add_argument("--control-seconds", type=int, default=60, help="of the same load with no swaps")
    given = parser.parse_args()
    store = paper_store(1000)
    other, core = random_bids(store, 1000, seed=1), take_client_core()
    domains = Zipf(DOMAINS.read_text().split()).draw(given.rate * given.swaps * _MOST_SECONDS_PER_SWAP)
    template, context = encode(bid_request("DOMAIN")), multiprocessing.get_context("fork")
    bodies, done = [template.replace(b"DOMAIN", domain.encode()) for domain in domains], context.RawValue("b", False)
    print(machine(), flush=True)
    with started(bidscore(store.root, "--bid-budget-ms", given.bid_budget_ms), core) as server:
        swapper = context.Process(target=swap, args=(store.root, other, server, given.swaps, done))
        swapper.start()
        result = at_fixed_rate(server.port, bodies, given.rate, lambda: not done.value)
        covered = done.value
        swapper.join()
        if given.control_seconds:
            control = at_fixed_rate(server.port, bodies[: given.rate * given.control_seconds], given.rate)
            print(f"With no swaps, {control.sent:,} bids: {control.failed} not 200, p99 {control.p99:.2f} ms")
    if not covered:
        raise SystemExit("the load ended before the swaps did")
    heads: dict[str, Any] = {}  # by version, and by part for the versions that share one
    wrong = 0
    for answer in map(msgspec.json.Decoder(BidAnswer).decode, result.answers):
        if answer.model not in heads:
            bids = store.manifest(answer.model).bids
            assert bids
            heads[answer.model] = heads[bids.heads.id] = heads.get(bids.heads.id) or (
                Model.open(store, answer.model),
                {},
            )
        model, known = heads[answer.model]
        if (key := answer.inventory.key) not in known:
            known[key] = model.bids.rank([key], Query())[0].scores
        wrong += answer.scores != known[key]
    print(
        f"{given.swaps} swaps, {result.sent:,} bids at {given.rate:,} a second: {result.failed} not 200, {wrong} wrong"
    )
    print(f"p50 {result.p50:.2f} ms, p99 {result.p99:.2f} ms")
    pruning.prune(store, 2)


if __name__ == "__main__":
    main()
