"""`Scorer.score` in process, beside a Vowpal Wabbit prediction for each of the same 20 campaigns."""

import argparse
import json
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import vowpalwabbit

from benchmarks.harness import machine, ratios, spread
from benchmarks.paper_model import DOMAINS, paper_store
from benchmarks.traffic import Traffic
from bidscore.scorer import Scorer

_TRAINING_BIDS = 5000


def vw_features(request: dict[str, Any]) -> str:
    imp, device = request["imp"][0], request["device"]
    banner = imp["banner"]
    return (
        f"|f d{request['site']['domain']} t{imp['tagid']} s{banner['w']}x{banner['h']} p{banner['pos']} "
        f"f{imp['bidfloor']} y{device['devicetype']} c{device['geo']['country']} r{device['geo']['region']}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--bids", type=int, default=10_000)
    given = parser.parse_args()
    print(machine())
    scorer = Scorer(paper_store(1000).root)
    traffic = Traffic(DOMAINS.read_text().split())
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])

    def bids(count: int) -> list[tuple[dict[str, Any], list[str]]]:
        pairs = zip(traffic.bodies(count), traffic.campaign_lists(count), strict=True)
        return [(json.loads(body), names.split(",")) for body, names in pairs]

    peer = vowpalwabbit.Workspace("--quiet --loss_function logistic --link logistic -b 24 -q cf")
    random = np.random.default_rng(0)
    for request, names in bids(_TRAINING_BIDS):
        peer.learn(f"{random.choice([-1, 1])} |c {names[0]} {vw_features(request)}")

    def with_vw(request: dict[str, Any], names: list[str]) -> object:
        shared = vw_features(request)
        return [peer.predict(f"|c {name} {shared}") for name in names]

    contenders: dict[str, Callable[[dict[str, Any], list[str]], object]] = {
        "`Scorer.score`": lambda request, names: scorer.score(request, campaigns=names),
        "Vowpal Wabbit, a prediction for each campaign": with_vw,
    }
    microseconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(given.rounds):
        some = bids(given.bids)
        for name, score in contenders.items():
            start = time.perf_counter()
            for request, names in some:
                score(request, names)
            microseconds[name].append((time.perf_counter() - start) / len(some) * 1e6)
    ours = next(iter(microseconds.values()))
    print("| 20 named campaigns | Microseconds a bid | Times ours |\n|---|---|---|")
    for name, each in microseconds.items():
        print(f"| {name} | {spread(each)} | {ratios(each, ours)} |")


if __name__ == "__main__":
    main()
