"""Runs the locustfile headless against a server of its own, on loopback."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import bidscore, started
from benchmarks.paper_model import DOMAINS, paper_store


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--artifacts", type=Path, help="default: a paper-size store with 1,000 campaigns")
    parser.add_argument("--users", type=int, default=25)
    parser.add_argument("--seconds", type=int, default=30)
    given = parser.parse_args()
    store = given.artifacts or paper_store(1000).root
    variables = os.environ | ({} if given.artifacts else {"LOADTEST_DOMAINS": str(DOMAINS)})
    with started(bidscore(store)) as server:
        flags = f"--headless --only-summary -u {given.users} -r 13 -t {given.seconds}s -H {server.url}".split()
        command = [sys.executable, "-m", "locust", "-f", str(Path(__file__).with_name("locustfile.py")), *flags]
        return subprocess.run(command, env=variables, check=False).returncode


if __name__ == "__main__":
    raise SystemExit(main())
