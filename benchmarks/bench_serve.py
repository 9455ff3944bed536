"""Throughput and latency of bids on one core, beside mosec, an ordinary FastAPI route and an empty ASGI app."""

import argparse
import os
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import httpx

from benchmarks.arrivals import Latencies, at_fixed_rate
from benchmarks.harness import (
    WORK,
    Running,
    bidscore,
    machine,
    ratios,
    spread,
    start_wrk,
    started,
    take_client_core,
    wrk_result,
)
from benchmarks.paper_model import DOMAINS, paper_store
from benchmarks.traffic import Zipf, bid_request, encode, session_request

CONNECTIONS = 32
READY = b"POST /v1/score\n" + encode(bid_request("motordaily.com"))
OURS, UNCACHED, MOSEC = "bidscore", "bidscore --cache-size 0", "mosec"


def peer(name: str, store: Path, *flags: str) -> list[str]:
    return ["-m", "benchmarks.peers", name, "--store", str(store), *flags]


def throughput(server: Running, seconds: int) -> float:
    return wrk_result(start_wrk(f"{server.url}/v1/score", WORK / "bid.json", seconds, CONNECTIONS, DOMAINS))["rate"]


def latency(server: Running, zipf: Zipf, rate: float, seconds: int, *, flood: bool = False) -> Latencies:
    bodies = [encode(bid_request(domain)) for domain in zipf.draw(round(rate * seconds))]
    routes = (("/v1/sites/shop/predict", "session.json", 8), ("/v1/score/batch", "batch.json", 4)) if flood else ()
    floods = [start_wrk(server.url + route, WORK / body, seconds + 1, count) for route, body, count in routes]
    for process in floods:
        os.setpriority(os.PRIO_PROCESS, process.pid, 19)  # it shares a core with the client that is timing
    found = at_fixed_rate(server.port, bodies, rate)
    for (route, _, _), result in zip(routes, map(wrk_result, floods), strict=True):
        print(f"  flood of {route}: {result['rate']:.1f} answered a second, {result['refused']:.0f} refused")
    return found


def compare_throughput(servers: dict[str, Running], rounds: int, seconds: int) -> dict[str, list[float]]:
    rates = defaultdict(list)
    for _ in range(rounds):
        for name, server in servers.items():
            rates[name].append(throughput(server, seconds))
    best = max((name for name in rates if name.startswith(MOSEC)), key=lambda name: median(rates[name]))
    print(f"\n| Server | Requests/s | Times {best} |\n|---|---|---|")
    for name, found in rates.items():
        print(f"| {name} | {spread(found)} | {ratios(found, rates[best])} |", flush=True)
    return rates


def compare_latency(servers: dict[str, Running], zipf: Zipf, rate: float, rounds: int, seconds: int) -> None:
    cases = [(name, name, False) for name in servers if name in (OURS, UNCACHED) or name.startswith(MOSEC)]
    found = defaultdict(list)
    for _ in range(rounds):
        for label, name, flood in [*cases, (f"{OURS}, flooded", OURS, True)]:
            found[label].append(latency(servers[name], zipf, rate, seconds, flood=flood))
    print(f"\n| At {rate:,.0f} requests/s | p50 ms | p99 ms | Not 200 |\n|---|---|---|---|")
    for label, runs in found.items():
        p50, p99 = spread([run.p50 for run in runs], ".2f"), spread([run.p99 for run in runs], ".2f")
        print(f"| {label} | {p50} | {p99} | {sum(run.failed for run in runs)} of {sum(run.sent for run in runs):,} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--many-campaigns", type=int, default=10_000, help="0 skips the larger model, which takes 2 GB")
    given = parser.parse_args()
    store, many = paper_store(1000).root, given.many_campaigns
    commands = {OURS: bidscore(store), UNCACHED: bidscore(store, "--cache-size", "0")}
    commands |= {f"{MOSEC}, batches of {size}": peer("mosec", store, "--batch", str(size)) for size in (8, 16, 32)}
    commands |= {"ordinary FastAPI route": peer("fastapi", store), "empty ASGI app": peer("empty-asgi", store)}
    contextual = paper_store(1000, context=True).root
    commands[f"{OURS}, campaigns with context"] = bidscore(contextual)
    commands[f"{UNCACHED}, campaigns with context"] = bidscore(contextual, "--cache-size", "0")
    if many:
        commands[f"{UNCACHED}, {many:,} campaigns"] = bidscore(paper_store(many).root, "--cache-size", "0")
    zipf, core = Zipf(DOMAINS.read_text().split()), take_client_core()
    (WORK / "bid.json").write_bytes(encode(bid_request("DOMAIN")))
    (WORK / "session.json").write_bytes(encode(session_request(1000)))
    (WORK / "batch.json").write_bytes(encode({"requests": [bid_request(domain) for domain in zipf.draw(1000)]}))
    print(machine())
    with ExitStack() as stack:
        servers = {name: stack.enter_context(started(command, core, READY)) for name, command in commands.items()}
        scorers = [server for name, server in servers.items() if "empty" not in name and "campaigns" not in name]
        answers = [httpx.post(f"{each.url}/v1/score", json=bid_request("motordaily.com")).json() for each in scorers]
        if any(answer != answers[0] for answer in answers):
            raise SystemExit("the servers do not give the same answer")
        for name, server in servers.items():
            throughput(
                server, 45 if name.startswith(OURS) and UNCACHED not in name else 2
            )  # fills the cache, and pages the tables in
        rates = compare_throughput(servers, given.rounds, given.seconds)
        peak = max(median(found) for name, found in rates.items() if name.startswith(MOSEC))
        compare_latency(servers, zipf, peak / 2, given.rounds, given.seconds)
        print("\nWorker memory: {:.0f} MB private, {:.0f} MB of mapped files".format(*servers[OURS].megabytes()))


if __name__ == "__main__":
    main()
