"""Measures the throughput and latency of bids on one core, beside mosec and a server that writes a fixed answer."""

import argparse
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.harness import WORK_FOLDER, describe_machine, take_client_core
from benchmarks.http_load import LoadResult, send_at_fixed_rate
from benchmarks.paper_model import MIN_PAPER_EXAMPLES, SITE, paper_store, paper_traffic
from benchmarks.plain_model import plain_model_folder
from benchmarks.servers import ReadyProbe, ServerProcess, running_server, serve_arguments
from benchmarks.tables import median_and_range, print_header, print_row, ratio_by_round
from benchmarks.traffic import CAMPAIGNS, NAMED_CAMPAIGNS, CampaignsIn, Traffic, compact_json, session_request
from benchmarks.wrk import start_wrk, wait_for_rate

_CONNECTIONS = 32
_MOSEC_BATCH_SIZES = (8, 16, 32)
_MAX_RATE = 70_000  # requests a second that a round is prepared for
_LARGE_STORE_CAMPAIGNS = 10_000
_LOWEST_PRIORITY = 19
_FLOOD_SIZE = 1000  # views in a session or bids in a batch: the most that the server takes
_BID_PROBE = ReadyProbe("POST", "/v1/score", '{"id":"r","imp":[{}],"site":{"domain":"motordaily.com"}}')
_REQUESTS_FILE = WORK_FOLDER / "requests"
_NAMED_TITLE = f"{NAMED_CAMPAIGNS} named campaigns"

_Rates = dict[str, list[float]]  # by contender, the requests a second in each round


@dataclass(frozen=True)
class _Contender:
    """A server, the traffic that it gets, and where it must be told a request's eligible campaigns."""

    name: str
    server: ServerProcess
    traffic: Traffic
    campaigns_in: CampaignsIn = CampaignsIn.QUERY


@dataclass(frozen=True)
class _Flood:
    """Heavy requests that are posted without a pause, to see how much they delay bids."""

    route: str
    body_file: Path
    connections: int


def main() -> None:
    """Run both comparisons, or the one that is asked for."""
    comparisons = {"mosec": _compare_with_mosec, "size": _compare_store_sizes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--only", choices=list(comparisons))
    arguments = parser.parse_args()
    print(describe_machine())
    core = take_client_core()
    for name, compare in comparisons.items():
        if arguments.only in (None, name):
            compare(core, arguments.rounds, arguments.seconds)


def _compare_with_mosec(core: int, rounds: int, seconds: int) -> None:
    store = paper_store(CAMPAIGNS).root
    traffic = paper_traffic()
    with ExitStack() as servers:

        def start(name: str, arguments: list[str], campaigns_in: CampaignsIn = CampaignsIn.QUERY) -> _Contender:
            server = servers.enter_context(running_server(arguments, core, _BID_PROBE))
            return _Contender(name, server, traffic, campaigns_in)

        mosec_arguments = ["-m", "benchmarks.peers", "mosec", "--model", str(plain_model_folder())]
        ours = start("bidscore", serve_arguments(store))
        uncompiled = start("bidscore --engine onnxruntime", serve_arguments(store, "--engine", "onnxruntime"))
        limit = start("a fixed answer: the limit", ["-m", "benchmarks.peers", "fixed"])
        mosecs = [
            start(f"mosec, batches of {size}", [*mosec_arguments, "--batch", str(size)], CampaignsIn.BODY)
            for size in _MOSEC_BATCH_SIZES
        ]
        contenders = [ours, uncompiled, limit, *mosecs]

        top_rates = _measure_throughput(contenders, rounds, seconds, names_campaigns=False)
        _print_throughput("Top 10 of all", top_rates, _fastest(mosecs, top_rates))
        named_rates = _measure_throughput(contenders, rounds, seconds, names_campaigns=True)
        _print_throughput(_NAMED_TITLE, named_rates, _fastest(mosecs, named_rates))

        mosec_peak_rate = median(top_rates[_fastest(mosecs, top_rates)])
        _compare_latency(ours, mosecs, mosec_peak_rate / 2, rounds, seconds)
        private = ours.server.private_megabytes()
        mapped = ours.server.mapped_megabytes()
        print(f"\nWorker memory: {private:.0f} MB private, {mapped:.0f} MB of mapped files")


def _compare_store_sizes(core: int, rounds: int, seconds: int) -> None:
    """Show whether named campaigns cost more in a larger store. Small campaigns keep that store quick to build."""
    with ExitStack() as servers:
        contenders = []
        for campaigns in (CAMPAIGNS, _LARGE_STORE_CAMPAIGNS):
            store = paper_store(campaigns, MIN_PAPER_EXAMPLES).root
            server = servers.enter_context(running_server(serve_arguments(store), core, _BID_PROBE))
            contenders.append(_Contender(f"{campaigns:,} in the store", server, paper_traffic(campaigns)))
        rates = _measure_throughput(contenders, rounds, seconds, names_campaigns=True)
    _print_throughput(_NAMED_TITLE, rates, reference=contenders[0].name)


def _measure_throughput(
    contenders: Sequence[_Contender], rounds: int, seconds: int, *, names_campaigns: bool
) -> _Rates:
    """Drive each contender in turn with wrk. Every round has new requests."""
    rates = defaultdict(list)
    for round_number in range(rounds + 1):
        written_for = None  # neighbours that take the same kind of request share one file of them
        for contender in contenders:
            campaigns_in = contender.campaigns_in if names_campaigns else CampaignsIn.NOWHERE
            if written_for != (contender.traffic, campaigns_in):
                requests = contender.traffic.http_requests(_MAX_RATE * seconds, campaigns_in)
                _REQUESTS_FILE.write_bytes(b"\0".join(requests) + b"\0")
                written_for = (contender.traffic, campaigns_in)
            wrk = start_wrk(
                contender.server.url, _REQUESTS_FILE, seconds=seconds, connections=_CONNECTIONS, whole_requests=True
            )
            rate = wait_for_rate(wrk)
            if round_number > 0:  # the first round only brings the tables into memory
                rates[contender.name].append(rate)
    return rates


def _fastest(contenders: Sequence[_Contender], rates: _Rates) -> str:
    return max((contender.name for contender in contenders), key=lambda name: median(rates[name]))


def _print_throughput(title: str, rates: _Rates, reference: str) -> None:
    print_header(title, "Requests/s", f"Times {reference}")
    for name, own_rates in rates.items():
        print_row(name, median_and_range(own_rates), ratio_by_round(own_rates, rates[reference]))


def _compare_latency(ours: _Contender, peers: Sequence[_Contender], rate: float, rounds: int, seconds: int) -> None:
    floods = _write_floods(ours.traffic)
    results = defaultdict(list)
    for _ in range(rounds):
        for contender in (ours, *peers):
            results[contender.name].append(_measure_latency(contender, rate, seconds))
        results[f"{ours.name}, flooded"].append(_measure_latency(ours, rate, seconds, floods))

    print_header(f"Top 10 at {rate:,.0f} requests/s", "p50 ms", "p99 ms", "Not 200")
    for name, runs in results.items():
        p50 = median_and_range([run.p50_ms for run in runs], ".2f")
        p99 = median_and_range([run.p99_ms for run in runs], ".2f")
        failed = sum(run.failed for run in runs)
        sent = sum(run.sent for run in runs)
        print_row(name, p50, p99, f"{failed} of {sent:,}")


def _write_floods(traffic: Traffic) -> list[_Flood]:
    sessions = _Flood(f"/v1/sites/{SITE}/predict", WORK_FOLDER / "session.json", connections=8)
    sessions.body_file.write_text(compact_json(session_request(_FLOOD_SIZE)))
    batches = _Flood("/v1/score/batch", WORK_FOLDER / "batch.json", connections=4)
    batches.body_file.write_text('{"requests":[' + ",".join(traffic.bodies(_FLOOD_SIZE)) + "]}")
    return [sessions, batches]


def _measure_latency(contender: _Contender, rate: float, seconds: int, floods: Sequence[_Flood] = ()) -> LoadResult:
    server = contender.server
    requests = contender.traffic.http_requests(round(rate * seconds))
    flooders = [
        start_wrk(server.url + flood.route, flood.body_file, seconds=seconds + 1, connections=flood.connections)
        for flood in floods
    ]
    for flooder in flooders:
        os.setpriority(os.PRIO_PROCESS, flooder.pid, _LOWEST_PRIORITY)  # it shares a core with the timing client
    result = send_at_fixed_rate(server.port, requests, rate)
    for flooder in flooders:
        wait_for_rate(flooder)
    return result


if __name__ == "__main__":
    main()
