"""Bidders and site backends. The run fails when a budget is missed; `make loadtest` starts a server and runs it.

LOADTEST_DOMAINS names a file of domains, most popular first. Budgets are the server's own BIDSCORE_* variables.
With LOADTEST_REQUESTS, each user stops after that many requests, and the run ends with the last user.
"""

import logging
import os
import random
from pathlib import Path
from typing import Any

from locust import FastHttpUser, events, task
from locust.exception import StopUser

from benchmarks.traffic import Traffic, encode, session_request
from bidscore.serving.settings import load_settings
from loadtest.budgets import RouteResult, miss_reason

_MAX_REQUESTS = int(os.environ.get("LOADTEST_REQUESTS") or 0)
_JSON = {"content-type": "application/json"}
_HEADERS = _JSON | ({"authorization": f"Bearer {key}"} if (key := os.environ.get("LOADTEST_KEY")) else {})
_FILE = os.environ.get("LOADTEST_DOMAINS")
_TRAFFIC = Traffic(Path(_FILE).read_text().split() if _FILE else [f"site{rank}.example" for rank in range(250_000)])


class Caller(FastHttpUser):
    """A user who posts JSON, and counts the requests."""

    abstract = True
    finished_users = 0
    requests_sent = 0

    def post(self, path: str, body: bytes, name: str) -> None:
        self.client.post(path, body.decode(), name=name, headers=_HEADERS)
        self.requests_sent += 1
        if self.requests_sent == _MAX_REQUESTS:
            Caller.finished_users += 1
            if Caller.finished_users == self.environment.parsed_options.num_users:
                self.environment.runner.greenlet.spawn(self.environment.runner.quit)
            raise StopUser


class Bidder(Caller):
    weight = 4

    def wait_time(self) -> float:
        """Random, or the users would fire in step and queue inside locust."""
        return random.expovariate(20)

    @task
    def bid(self) -> None:
        self.post("/v1/score", next(_TRAFFIC.bodies(1)).encode(), "bid")


class SiteBackend(Caller):
    def wait_time(self) -> float:
        return random.expovariate(5)

    @task
    def predict(self) -> None:
        body = encode(session_request(min(int(random.paretovariate(0.8)), 100)))
        site = os.environ.get("LOADTEST_SITE", "shop")
        self.post(f"/v1/sites/{site}/predict", body, "session")


@events.quitting.add_listener
def check_budgets(environment: Any, **_: Any) -> None:
    """Log each missed budget, and make locust's exit status say whether there was one."""
    settings = load_settings()
    environment.process_exit_code = 0
    for name, budget_ms in (("bid", settings.bid_budget_ms), ("session", settings.session_budget_ms)):
        measured = environment.stats.get(name, "POST")
        result = RouteResult(measured.num_requests, measured.num_failures, measured.get_response_time_percentile(0.99))
        if reason := miss_reason(result, budget_ms):
            logging.error("Missed: %s: %s", name, reason)
            environment.process_exit_code = 1
