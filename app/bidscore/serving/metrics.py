"""Prometheus metrics, kept in memory that the workers share.

Each worker adds to its own row with no lock, and a scrape sums the rows, so any worker answers for all.
prometheus-client's own multi-process mode takes a lock for every increment, which costs too much beside a bid.
"""

import time
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate, product
from multiprocessing.sharedctypes import RawArray
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from bidscore.answers import Basis
from bidscore.errors import BidscoreError

Route = Literal["score", "batch", "session", "list"]
ArtfResult = Literal[
    "tagged",
    "below_tiers",
    "no_tiers",
    "not_applicable",
    "stripped",
    "coppa",
    "too_many_impressions",
    "late",
    "not_ready",
    "failed",
]


class RpcOutcome(NamedTuple):
    """The labels of `rpc_server_duration`. ARTF's hosts fix its name, its labels and the spelling of its buckets."""

    rpc_service: str
    rpc_method: str
    rpc_grpc_status_code: str = "0"
    error_type: str = ""
    rpc_system: str = "grpc"


MUTATIONS_GIVEN = RpcOutcome("com.iabtechlab.bidstream.mutation.services.v1.RTBExtensionPoint", "GetMutations")
CALL_UNDECODABLE = MUTATIONS_GIVEN._replace(rpc_grpc_status_code="3", error_type="INVALID_ARGUMENT")
CALL_UNAUTHENTICATED = MUTATIONS_GIVEN._replace(rpc_grpc_status_code="16", error_type="UNAUTHENTICATED")
_RPC_OUTCOMES = (MUTATIONS_GIVEN, CALL_UNDECODABLE, CALL_UNAUTHENTICATED)
_RPC_BOUNDS = (0.001, 0.002, 0.003, 0.004, 0.005, 0.007, 0.010)
_RPC_BUCKETS = (*(f"{bound:.3f}" for bound in _RPC_BOUNDS), "+Inf")

_ROUTES = get_args(Route)
# The values of the label `status`, whatever the transport. A failure has the one that its error carries.
_SUCCESS = 200
_STATUSES = (_SUCCESS, 400, 401, 404, 408, 413, 500, 503)
_REASONS = ("over_budget", "queue_full", "not_ready", "unauthorized", "too_large", "timeout")
_BOUNDS = (0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0)
_BUCKETS = (*_BOUNDS, "+Inf")


class _Counter(NamedTuple):
    name: str
    description: str
    labels: dict[str, tuple[Any, ...]]


_COUNTERS = (
    _Counter("requests", "Requests answered.", {"route": _ROUTES, "status": _STATUSES}),
    _Counter("refusals", "Requests turned away.", {"reason": _REASONS}),
    _Counter("inventory", "Bids scored; bases name and none are unknown inventory.", {"basis": get_args(Basis)}),
    _Counter("cache", "Always zero: answers are not cached.", {"result": ("hit", "miss")}),
    _Counter("reloads", "Attempts to load a model version.", {"result": ("loaded", "refused")}),
    _Counter(
        "artf", "ARTF calls that were answered; only tagged ones got mutations.", {"result": get_args(ArtfResult)}
    ),
)
# A worker's row holds one number for each series, and then the name of its version.
_SERIES = [(counter.name, *values) for counter in _COUNTERS for values in product(*counter.labels.values())]
_SERIES += [("seconds", route, part) for route in _ROUTES for part in (*_BUCKETS, "sum")]
_SERIES += [("rpc", outcome, part) for outcome in _RPC_OUTCOMES for part in (*_RPC_BUCKETS, "sum")]
_SERIES += [("created_at",)]
_SLOTS = {series: slot for slot, series in enumerate(_SERIES)}
_VERSION_BYTES = 64
_ROW_BYTES = 8 * len(_SLOTS) + _VERSION_BYTES

_INVENTORY_SLOTS = {basis: _SLOTS["inventory", basis] for basis in get_args(Basis)}
_BID_COUNT_SLOT = _SLOTS["requests", "score", _SUCCESS]
_BID_SECONDS_SLOT = _SLOTS["seconds", "score", "sum"]
_BID_FIRST_BUCKET_SLOT = _SLOTS["seconds", "score", _BOUNDS[0]]


def shared_memory(workers: int) -> Any:
    """The memory for the metrics of several workers, to be passed to each when it is started."""
    return RawArray("B", workers * _ROW_BYTES)


class Metrics(Collector):
    def __init__(self, memory: Any = None, worker: int = 0) -> None:
        self._rows = np.frombuffer(shared_memory(1) if memory is None else memory, np.uint8).reshape(-1, _ROW_BYTES)
        self._version = self._rows[worker, -_VERSION_BYTES:]
        self._values: Any = self._rows[worker, :-_VERSION_BYTES].view(np.float64).data
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def count_bid(self, basis: Basis, seconds: float) -> None:
        """Count a single bid that was scored: `count_success` and `count_inventory` in one quick call."""
        values = self._values
        values[_INVENTORY_SLOTS[basis]] += 1.0
        values[_BID_COUNT_SLOT] += 1.0
        values[_BID_SECONDS_SLOT] += seconds
        values[_BID_FIRST_BUCKET_SLOT + bisect_left(_BOUNDS, seconds)] += 1.0

    def count_inventory(self, basis: Basis) -> None:
        self._values[_INVENTORY_SLOTS[basis]] += 1

    def count_success(self, route: Route, seconds: float) -> None:
        self._count_request(route, _SUCCESS, seconds)

    def count_failure(self, route: Route, fault: BidscoreError, seconds: float) -> None:
        if fault.code in _REASONS:
            self._values[_SLOTS["refusals", fault.code]] += 1
        self._count_request(route, fault.status, seconds)

    def count_artf(self, result: ArtfResult) -> None:
        self._values[_SLOTS["artf", result]] += 1

    def count_rpc(self, outcome: RpcOutcome, seconds: float) -> None:
        sum_slot = _SLOTS["rpc", outcome, "sum"]
        self._values[sum_slot] += seconds
        self._values[sum_slot - len(_RPC_BUCKETS) + bisect_left(_RPC_BOUNDS, seconds)] += 1

    def count_reload(self, result: Literal["loaded", "refused"]) -> None:
        self._values[_SLOTS["reloads", result]] += 1

    def set_version(self, version: str, created_at: float) -> None:
        self._version[:] = list(version.encode()[:_VERSION_BYTES].ljust(_VERSION_BYTES, b"\0"))
        self._values[_SLOTS["created_at",]] = created_at

    def versions(self) -> list[str]:
        """The version that each worker last loaded, or the empty string for one that has loaded none."""
        return [row[-_VERSION_BYTES:].tobytes().rstrip(b"\0").decode(errors="replace") for row in self._rows]

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        values = self._rows[:, :-_VERSION_BYTES].copy().view(np.float64)
        totals = dict(zip(_SERIES, values.sum(axis=0).tolist(), strict=True))
        for name, description, labels in _COUNTERS:
            counter = CounterMetricFamily(f"bidscore_{name}", description, labels=list(labels))
            for label_values in product(*labels.values()):
                counter.add_metric([str(value) for value in label_values], totals[name, *label_values])
            yield counter
        latency = HistogramMetricFamily("bidscore_request_seconds", "From arrival to answer.", labels=["route"])
        for route in _ROUTES:
            counts = accumulate(totals["seconds", route, bound] for bound in _BUCKETS)
            buckets = [(str(bound), count) for bound, count in zip(_BUCKETS, counts, strict=True)]
            latency.add_metric([route], buckets, totals["seconds", route, "sum"])
        yield latency
        calls = HistogramMetricFamily("rpc_server_duration", "Seconds of each gRPC call.", labels=RpcOutcome._fields)
        for outcome in _RPC_OUTCOMES:
            counts = accumulate(totals["rpc", outcome, bound] for bound in _RPC_BUCKETS)
            calls.add_metric(outcome, list(zip(_RPC_BUCKETS, counts, strict=True)), totals["rpc", outcome, "sum"])
        yield calls
        versions = self.versions()
        workers = GaugeMetricFamily("bidscore_model_workers", "Workers serving each version.", labels=["version"])
        age = GaugeMetricFamily("bidscore_model_age_seconds", "Since the version was made.", labels=["version"])
        for version in sorted(set(versions) - {""}):
            workers.add_metric([version], versions.count(version))
            age.add_metric([version], time.time() - values[versions.index(version), _SLOTS["created_at",]])
        yield workers
        yield age

    def _count_request(self, route: Route, status: int, seconds: float) -> None:
        self._values[_SLOTS["requests", route, status]] += 1
        self._values[_SLOTS["seconds", route, "sum"]] += seconds
        self._values[_SLOTS["seconds", route, _BUCKETS[bisect_left(_BOUNDS, seconds)]]] += 1
