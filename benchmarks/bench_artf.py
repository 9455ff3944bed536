"""ARTF calls on one core with 100 tiers, beside grpcio servers that return a fixed answer."""

import json
import socket
from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from cyclopts import App
from google.protobuf import json_format
from msgspec.structs import replace

from benchmarks.grpc_load import Result, run_calls
from benchmarks.harness import bidscore, machine, ratios, spread, started, take_client_core
from benchmarks.paper_model import DOMAINS, paper_store
from benchmarks.traffic import Traffic, campaign_name
from bidscore.artf.schema import METHOD, SERVICE, RTBRequest
from bidscore.store.manifest import Rule, Tier

app = App(help=__doc__)

_OURS = "bidscore"
_MODES = ("asyncio", "uvloop", "1", "4", "16", "queue")
_TIERS = 100
_IN_FLIGHT = 32
_MAX_IN_FLIGHT = 100
_HOSTS_RATE = 1000
_PATH = f"/{SERVICE}/{METHOD}"
# A `user` of 200 bytes, which stands for the fields of a real request that our schema leaves out.
_SKIPPED_FIELDS = b"\x32\xc8\x01\x0a\xc5\x01" + b"u" * 197


@app.default
def main(*, rounds: int = 7, calls: int = 6000, modes: tuple[str, ...] = _MODES) -> None:
    """The store has 1,000 campaigns, and a hundred of them have a tier at the 90th percentile."""
    store = paper_store(1000, 9760)
    rules = {campaign_name(10 * each): Rule(tiers=[Tier(90, f"deal-{each}")]) for each in range(_TIERS)}
    version = store.commit(lambda now: replace(now, rules=rules), publish=False).version
    traffic = Traffic(DOMAINS.read_text().split())
    core = take_client_core()
    at_peak = defaultdict(list)
    at_hosts_rate = defaultdict(list)
    with ExitStack() as servers:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            ports = {_OURS: probe.getsockname()[1]}
        # With this budget no call is late, so every one is scored.
        flags = (f"--version={version}", f"--grpc-port={ports[_OURS]}", "--bid-budget-ms=10000")
        servers.enter_context(started(bidscore(store.root, *flags), core))
        for mode in modes:
            name = f"A fixed answer, {mode}" + " threads" * mode.isdigit()
            ports[name] = servers.enter_context(started(["-m", "benchmarks.grpc_peers", mode], core, ready=None)).port
        for number in range(rounds + 1):
            messages = _messages(traffic, calls)
            for name, port in ports.items():
                peak = run_calls(port, _PATH, messages, _IN_FLIGHT)
                if number:  # the first round only pages the tables in
                    at_peak[name].append(peak)
            messages = _messages(traffic, _HOSTS_RATE)
            for name, port in ports.items():
                at_hosts_rate[name].append(run_calls(port, _PATH, messages, _MAX_IN_FLIGHT, _HOSTS_RATE))
    _show(at_peak, at_hosts_rate)


def _messages(traffic: Traffic, count: int) -> list[bytes]:
    messages = []
    for body in traffic.bodies(count):
        request = json.loads(body)
        del request["regs"], request["tmax"]
        call = RTBRequest(id=request["id"], lifecycle=1)
        json_format.ParseDict(request, call.bid_request, ignore_unknown_fields=True)
        call.bid_request.MergeFromString(_SKIPPED_FIELDS)
        messages.append(call.SerializeToString())
    return messages


def _show(at_peak: dict[str, list[Result]], at_hosts_rate: dict[str, list[Result]]) -> None:
    rates = {name: [result.rate for result in results] for name, results in at_peak.items()}
    fastest = max(
        (name for name in rates if name != _OURS and "queue" not in name), key=lambda name: median(rates[name])
    )
    print(f"{machine()}\n\n| | Calls a second | Times grpcio's best mode | p95 ms at {_HOSTS_RATE:,} a second |")
    print("|---|---|---|---|")
    for name, each in rates.items():
        p95 = spread([result.p95 for result in at_hosts_rate[name]], ".1f")
        print(f"| {name} | {spread(each)} | {ratios(each, rates[fastest])} | {p95} |")
    for title, results in (("At the peak", at_peak[_OURS]), ("At the fixed rate", at_hosts_rate[_OURS])):
        sizes = [size for result in results for size in result.sizes]
        tagged = sum(size > min(sizes) for size in sizes) / len(sizes)
        print(f"{title}, {tagged:.1%} of our answers had deals, and {sizes.count(0)} calls failed.")


if __name__ == "__main__":
    app()
