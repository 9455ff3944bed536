"""Runs the locustfile headless against a server of its own, on loopback."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.paper_model import DOMAINS_FILE, paper_store
from benchmarks.servers import running_server, serve_arguments
from benchmarks.traffic import CAMPAIGNS

_LOCUSTFILE = Path(__file__).with_name("locustfile.py")
_USERS_STARTED_PER_SECOND = 13  # so the default users are all running within two seconds


def main() -> int:
    """Run the load test, and return locust's exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--artifacts", type=Path, help="default: a paper-size store with 1,000 campaigns")
    parser.add_argument("--users", type=int, default=25)
    parser.add_argument("--seconds", type=int, default=30)
    arguments = parser.parse_args()
    variables = dict(os.environ)
    store = arguments.artifacts
    if store is None:
        store = paper_store(CAMPAIGNS).root
        variables["LOADTEST_DOMAINS"] = str(DOMAINS_FILE)
    with running_server(serve_arguments(store)) as server:
        flags = [
            f"--locustfile={_LOCUSTFILE}",
            "--headless",
            "--only-summary",
            f"--users={arguments.users}",
            f"--spawn-rate={_USERS_STARTED_PER_SECOND}",
            f"--run-time={arguments.seconds}s",
            f"--host={server.url}",
        ]
        return subprocess.run([sys.executable, "-m", "locust", *flags], env=variables, check=False).returncode


if __name__ == "__main__":
    raise SystemExit(main())
