"""Plays bidders and site backends, and fails when a budget is missed. `make loadtest` starts a server and runs this.

The budgets are the server's own BIDSCORE_* variables. These variables shape the load:

- LOADTEST_DOMAINS names a file of domains, most popular first.
- LOADTEST_SITE names the site that sessions are sent to. The default is `shop`.
- LOADTEST_KEY is the API key, for a server that needs one.
- LOADTEST_REQUESTS stops each user after that many requests, and the run with the last user.
"""

import logging
import os
import random
from pathlib import Path
from typing import Any

from locust import FastHttpUser, events, task
from locust.exception import StopUser

from benchmarks.traffic import Traffic, compact_json, session_request
from bidscore.settings import load_settings
from loadtest.budgets import RouteResult, miss_reason

# Each user's mean rate.
_BIDS_PER_SECOND = 20
_SESSIONS_PER_SECOND = 5
# Session lengths follow a Pareto law: most have a view or two, and a few are very long.
_SESSION_LENGTH_SHAPE = 0.8
_MAX_SESSION_VIEWS = 100
_MADE_UP_DOMAINS = 250_000
# The names of the two kinds of request in locust's statistics.
_BID = "bid"
_SESSION = "session"


def _headers() -> dict[str, str]:
    headers = {"content-type": "application/json"}
    if key := os.environ.get("LOADTEST_KEY"):
        headers["authorization"] = f"Bearer {key}"
    return headers


def _domains() -> list[str]:
    if path := os.environ.get("LOADTEST_DOMAINS"):
        return Path(path).read_text().split()
    return [f"site{rank}.example" for rank in range(_MADE_UP_DOMAINS)]


_HEADERS = _headers()
_TRAFFIC = Traffic(_domains())
_SITE = os.environ.get("LOADTEST_SITE", "shop")
_MAX_REQUESTS_PER_USER = int(os.environ.get("LOADTEST_REQUESTS") or 0)  # 0 is no limit


class Caller(FastHttpUser):
    """A user who posts JSON at random times, `requests_per_second` on average."""

    abstract = True
    requests_per_second: float
    finished_users = 0
    requests_sent = 0

    def wait_time(self) -> float:
        """Draw the seconds until the next request. With a fixed wait, users would send in step and queue in locust."""
        return random.expovariate(self.requests_per_second)

    def post(self, path: str, body: str, name: str) -> None:
        """Send one request, which the statistics count under `name`, and stop if it is this user's last."""
        self.client.post(path, body, name=name, headers=_HEADERS)
        self.requests_sent += 1
        if self.requests_sent == _MAX_REQUESTS_PER_USER:
            Caller.finished_users += 1
            if Caller.finished_users == self.environment.parsed_options.num_users:
                self.environment.runner.greenlet.spawn(self.environment.runner.quit)
            raise StopUser


class Bidder(Caller):
    """Sends bid requests. Four users in five are bidders."""

    weight = 4
    requests_per_second = _BIDS_PER_SECOND

    @task
    def send_bid(self) -> None:
        (body,) = _TRAFFIC.bodies(1)
        self.post("/v1/score", body, _BID)


class SiteBackend(Caller):
    """Sends a site's sessions."""

    requests_per_second = _SESSIONS_PER_SECOND

    @task
    def send_session(self) -> None:
        views = min(int(random.paretovariate(_SESSION_LENGTH_SHAPE)), _MAX_SESSION_VIEWS)
        self.post(f"/v1/sites/{_SITE}/predict", compact_json(session_request(views)), _SESSION)


@events.quitting.add_listener
def check_budgets(environment: Any, **_: Any) -> None:
    """Log each missed budget, and make locust's exit status say whether there was one."""
    settings = load_settings()
    environment.process_exit_code = 0
    for name, budget_ms in ((_BID, settings.bid_budget_ms), (_SESSION, settings.session_budget_ms)):
        stats = environment.stats.get(name, "POST")
        result = RouteResult(stats.num_requests, stats.num_failures, stats.get_response_time_percentile(0.99))
        if reason := miss_reason(result, budget_ms):
            logging.error("Missed: %s: %s", name, reason)
            environment.process_exit_code = 1
