"""Swaps versions under load, and checks every answer against the version that it names."""

import argparse
import multiprocessing
import os
import time
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import msgspec
from msgspec.structs import replace

from benchmarks.arrivals import at_fixed_rate
from benchmarks.harness import Running, bidscore, machine, started, take_client_core
from benchmarks.paper_model import DOMAINS, EXAMPLES, paper_store, random_bids
from benchmarks.traffic import Traffic
from bidscore.answers import BidAnswer
from bidscore.features.request import parse_request
from bidscore.scoring.model import Model
from bidscore.scoring.query import Query
from bidscore.store import pruning
from bidscore.store.versions import Store

_MAX_SECONDS_PER_SWAP = 60
_SECONDS_PER_STRETCH = 10
_QUERY = b"/v1/score?at=0"  # so that an answer does not depend on when it was asked for


def swap(root: Path, versions: list[str], server: Running, swaps: int, is_loaded: Any, done: Any) -> None:
    """Point the store at each version in turn, and wait each time until the server has followed."""
    os.nice(19)
    store = Store(root)
    memory = []
    try:
        with httpx.Client(base_url=server.url) as client:
            for number in range(1, swaps + 1):
                is_loaded.wait()
                store.point_at([versions[number % 2]])
                deadline = time.monotonic() + _MAX_SECONDS_PER_SWAP
                while client.get("/v1/model").json()["version"] != versions[number % 2]:
                    if time.monotonic() > deadline:
                        raise SystemExit("the server did not follow the pointer")
                    time.sleep(0.02)
                memory.append(server.megabytes()[0])
        print(f"Private memory: {memory[0]:.0f} MB at first, {memory[-1]:.0f} at last, {max(memory):.0f} at most")
    finally:
        done.value = True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--swaps", type=int, default=1000, help="an even number")
    parser.add_argument("--rate", type=int, default=2000)
    parser.add_argument("--examples", type=int, default=EXAMPLES, help="of each campaign, which sets the heads' size")
    parser.add_argument("--heads-only", action="store_true", help="keep the embedding, as a day's retraining may")
    given = parser.parse_args()
    store = paper_store(1000, given.examples)
    first = store.manifest()
    assert first.bids
    other = random_bids(store, 1000, given.examples, seed=1)
    other = replace(other, embedding=first.bids.embedding) if given.heads_only else other
    versions = [first.version, store.commit(lambda now: replace(now, bids=other), publish=False).version]
    models = {version: Model.open(store, version) for version in versions}
    traffic = Traffic(DOMAINS.read_text().split())
    core = take_client_core()
    context = multiprocessing.get_context("fork")
    is_loaded = context.Event()
    done = context.RawValue("b", False)
    print(machine(), flush=True)
    stretches = []
    with started(bidscore(store.root, "--reload-seconds", "0.02"), core) as server:
        swapper = context.Process(target=swap, args=(store.root, versions, server, given.swaps, is_loaded, done))

        def new_requests() -> list[bytes]:
            return [
                each.replace(b"/v1/score", _QUERY, 1) for each in traffic.requests(given.rate * _SECONDS_PER_STRETCH)
            ]

        control = [at_fixed_rate(server.port, new_requests(), given.rate) for _ in range(2)][-1]
        swapper.start()
        wrong = 0
        while not done.value:
            requests = new_requests()
            # Swaps wait between stretches, so that each one starts under load.
            is_loaded.set()
            result = at_fixed_rate(server.port, requests, given.rate, lambda: not done.value)
            is_loaded.clear()
            wrong += _wrong_answers(models, requests, result.answers)
            result.answers.clear()
            stretches.append(result)
        swapper.join()
    if swapper.exitcode:
        raise SystemExit("the swaps did not finish")
    sent, failed = sum(each.sent for each in stretches), sum(each.failed for each in stretches)
    print(f"{given.swaps:,} swaps, {sent:,} bids at {given.rate:,} a second: {failed} not 200, {wrong} wrong")
    print(
        f"p99 {median(each.p99 for each in stretches):.2f} ms; no swaps: {control.p99:.2f} ms, {control.failed} not 200"
    )
    pruning.prune(store, 2)


def _wrong_answers(models: dict[str, Model], requests: list[bytes], answers: list[bytes]) -> int:
    """How many answers are not what the version that they name gives."""
    parsed = (parse_request(each.partition(b"\r\n\r\n")[2]) for each in requests)
    by_id = {request.id: request for request in parsed}
    decoded = map(msgspec.json.Decoder(BidAnswer).decode, answers)
    return sum(answer != models[answer.model].score(by_id[answer.id], Query(at=0)) for answer in decoded)


if __name__ == "__main__":
    main()
