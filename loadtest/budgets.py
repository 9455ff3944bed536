"""Judges a load test's results against the server's budgets."""

from dataclasses import dataclass

MAX_FAILED_SHARE = 0.001


@dataclass(frozen=True)
class RouteResult:
    """What was measured for one kind of request. Locust rounds times to whole milliseconds."""

    requests: int
    failures: int
    p99_ms: float


def miss_reason(result: RouteResult, budget_ms: float) -> str | None:
    """Say why the result misses its budget, or give None when it keeps it."""
    if not result.requests:
        return "no request was made"
    if result.failures / result.requests > MAX_FAILED_SHARE:
        return f"{result.failures} of {result.requests} requests failed"
    if result.p99_ms > budget_ms:
        return f"p99 is {result.p99_ms:g} ms and the budget is {budget_ms:g} ms"
    return None
