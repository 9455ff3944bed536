"""Times `Scorer.score` in process, beside a Vowpal Wabbit prediction for each of the same 20 campaigns."""

import argparse
import json
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import vowpalwabbit

from benchmarks.harness import describe_machine
from benchmarks.paper_model import paper_store, paper_traffic
from benchmarks.tables import median_and_range, print_header, print_row, ratio_by_round
from benchmarks.traffic import CAMPAIGNS, NAMED_CAMPAIGNS, Traffic
from bidscore.scorer import Scorer

_TRAINING_BIDS = 5000


class _Bid(NamedTuple):
    request: dict[str, Any]
    campaigns: list[str]


def main() -> None:
    """Time both on the same bids, on one core, with new bids in each round."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--bids", type=int, default=10_000)
    arguments = parser.parse_args()
    print(describe_machine())
    scorer = Scorer(paper_store(CAMPAIGNS).root)
    traffic = paper_traffic()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    peer = _train_vw(_draw_bids(traffic, _TRAINING_BIDS))

    def score_with_bidscore(request: dict[str, Any], campaigns: list[str]) -> object:
        return scorer.score(request, campaigns=campaigns)

    def score_with_vw(request: dict[str, Any], campaigns: list[str]) -> object:
        features = _vw_features(request)
        return [peer.predict(f"|c {campaign} {features}") for campaign in campaigns]

    our_times = []
    peer_times = []
    for _ in range(arguments.rounds):
        bids = _draw_bids(traffic, arguments.bids)
        our_times.append(_microseconds_per_bid(score_with_bidscore, bids))
        peer_times.append(_microseconds_per_bid(score_with_vw, bids))

    print_header(f"{NAMED_CAMPAIGNS} named campaigns", "Microseconds a bid", "Times ours")
    for name, times in (("`Scorer.score`", our_times), ("Vowpal Wabbit, a prediction for each campaign", peer_times)):
        print_row(name, median_and_range(times), ratio_by_round(times, our_times))


def _draw_bids(traffic: Traffic, count: int) -> list[_Bid]:
    pairs = zip(traffic.bodies(count), traffic.campaign_lists(count), strict=True)
    return [_Bid(json.loads(body), names.split(",")) for body, names in pairs]


def _train_vw(bids: Sequence[_Bid]) -> Any:
    """Train a model with a weight for each campaign and feature. Only its speed matters, so the labels are random."""
    model = vowpalwabbit.Workspace("--quiet --loss_function logistic --link logistic -b 24 -q cf")
    random = np.random.default_rng(0)
    for bid in bids:
        model.learn(f"{random.choice([-1, 1])} |c {bid.campaigns[0]} {_vw_features(bid.request)}")
    return model


def _vw_features(request: dict[str, Any]) -> str:
    """Write the fields that bidscore reads in Vowpal Wabbit's text format, each behind a letter of its own."""
    imp = request["imp"][0]
    banner = imp["banner"]
    device = request["device"]
    return (
        f"|f d{request['site']['domain']} t{imp['tagid']} s{banner['w']}x{banner['h']} p{banner['pos']} "
        f"f{imp['bidfloor']} y{device['devicetype']} c{device['geo']['country']} r{device['geo']['region']}"
    )


def _microseconds_per_bid(score: Callable[[dict[str, Any], list[str]], object], bids: Sequence[_Bid]) -> float:
    start = time.perf_counter()
    for request, campaigns in bids:
        score(request, campaigns)
    return (time.perf_counter() - start) / len(bids) * 1e6


if __name__ == "__main__":
    main()
