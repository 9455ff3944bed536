"""Throughput and latency of bids on one core, beside mosec and a server that writes a fixed answer."""

import argparse
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median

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
from benchmarks.plain_model import plain_model
from benchmarks.traffic import Naming, Traffic, encode, session_request

CONNECTIONS = 32
READY = b'POST /v1/score\n{"id":"r","imp":[{}],"site":{"domain":"motordaily.com"}}'
OURS = "bidscore"
MOSEC = "mosec"
_MAX_RATE = 70_000  # requests a second that a round is prepared for
_SMALL_EXAMPLES = 9760


@dataclass(frozen=True)
class Contender:
    """`naming` is how it is told a request's eligible campaigns."""

    name: str
    server: Running
    traffic: Traffic
    naming: Naming = "query"


def compare_throughput(
    contenders: Sequence[Contender], rounds: int, seconds: int, *, named: bool
) -> dict[str, list[float]]:
    """Every round has new requests. The first only pages the tables in."""
    rates = defaultdict(list)
    for number in range(rounds + 1):
        written = None
        for each in sorted(contenders, key=lambda each: each.naming):
            naming = each.naming if named else "none"
            if written != (each.traffic, naming):
                (WORK / "requests").write_bytes(b"\0".join(each.traffic.requests(_MAX_RATE * seconds, naming)) + b"\0")
                written = each.traffic, naming
            result = wrk_result(
                start_wrk(each.server.url, WORK / "requests", seconds, CONNECTIONS, whole_requests=True)
            )
            if number:
                rates[each.name].append(result["rate"])
    return rates


def show_throughput(title: str, rates: dict[str, list[float]], reference: str) -> None:
    print(f"\n| {title} | Requests/s | Times {reference} |\n|---|---|---|")
    for name, found in rates.items():
        print(f"| {name} | {spread(found)} | {ratios(found, rates[reference])} |", flush=True)


def latency(contender: Contender, rate: float, seconds: int, *, flood: bool = False) -> Latencies:
    server = contender.server
    requests = contender.traffic.requests(round(rate * seconds))
    routes = (("/v1/sites/shop/predict", "session.json", 8), ("/v1/score/batch", "batch.json", 4)) if flood else ()
    floods = [start_wrk(server.url + route, WORK / body, seconds + 1, count) for route, body, count in routes]
    for process in floods:
        os.setpriority(os.PRIO_PROCESS, process.pid, 19)  # it shares a core with the client that is timing
    found = at_fixed_rate(server.port, requests, rate)
    for process in floods:
        wrk_result(process)
    return found


def compare_latency(contenders: Sequence[Contender], rate: float, rounds: int, seconds: int) -> None:
    found = defaultdict(list)
    for _ in range(rounds):
        for each in contenders:
            found[each.name].append(latency(each, rate, seconds))
        found[f"{OURS}, flooded"].append(latency(contenders[0], rate, seconds, flood=True))
    print(f"\n| Top 10 at {rate:,.0f} requests/s | p50 ms | p99 ms | Not 200 |\n|---|---|---|---|")
    for label, runs in found.items():
        p50, p99 = spread([run.p50 for run in runs], ".2f"), spread([run.p99 for run in runs], ".2f")
        print(f"| {label} | {p50} | {p99} | {sum(run.failed for run in runs)} of {sum(run.sent for run in runs):,} |")


def beside_mosec(core: int, rounds: int, seconds: int) -> None:
    store = paper_store(1000).root
    traffic = Traffic(DOMAINS.read_text().split())
    (WORK / "session.json").write_bytes(encode(session_request(1000)))
    (WORK / "batch.json").write_text('{"requests":[%s]}' % ",".join(traffic.bodies(1000)))  # noqa: UP031
    peer = ["-m", "benchmarks.peers"]
    commands = {OURS: bidscore(store), f"{OURS} --engine onnxruntime": bidscore(store, "--engine", "onnxruntime")}
    commands["a fixed answer: the limit"] = [*peer, "fixed"]
    for size in (8, 16, 32):
        commands[f"{MOSEC}, batches of {size}"] = [*peer, "mosec", "--model", str(plain_model()), "--batch", str(size)]
    with ExitStack() as stack:
        contenders = [
            Contender(
                name,
                stack.enter_context(started(command, core, READY)),
                traffic,
                "body" if name.startswith(MOSEC) else "query",
            )
            for name, command in commands.items()
        ]
        peaks = []
        for title, named in (("Top 10 of all", False), ("20 named campaigns", True)):
            rates = compare_throughput(contenders, rounds, seconds, named=named)
            medians = {name: median(each) for name, each in rates.items() if name.startswith(MOSEC)}
            show_throughput(title, rates, max(medians, key=medians.__getitem__))
            peaks.append(max(medians.values()))
        timed = [each for each in contenders if each.name == OURS or each.name.startswith(MOSEC)]
        compare_latency(timed, peaks[0] / 2, rounds, seconds)
        print("\nWorker memory: {:.0f} MB private, {:.0f} MB of mapped files".format(*contenders[0].server.megabytes()))


def by_store_size(core: int, rounds: int, seconds: int) -> None:
    """Both stores' campaigns are of the paper's smallest size, which keeps the larger one quick to build."""
    with ExitStack() as stack:
        contenders = []
        for count in (1000, 10_000):
            server = stack.enter_context(started(bidscore(paper_store(count, _SMALL_EXAMPLES).root), core, READY))
            contenders.append(Contender(f"{count:,} in the store", server, Traffic(DOMAINS.read_text().split(), count)))
        rates = compare_throughput(contenders, rounds, seconds, named=True)
    show_throughput("20 named campaigns", rates, contenders[0].name)


def main() -> None:
    parts = {"mosec": beside_mosec, "size": by_store_size}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--only", choices=list(parts))
    given = parser.parse_args()
    print(machine())
    core = take_client_core()
    for name, part in parts.items():
        if given.only in (None, name):
            part(core, given.rounds, given.seconds)


if __name__ == "__main__":
    main()
