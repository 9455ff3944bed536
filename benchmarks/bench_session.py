"""The time to answer a 20-view session, beside a bare ONNX Runtime run of it plus an empty FastAPI route."""

import argparse
import os
import timeit
from collections import defaultdict
from pathlib import Path

from benchmarks.harness import WORK, bidscore, machine, ratios, spread, start_wrk, started, take_client_core, wrk_result
from benchmarks.traffic import encode
from bidscore.scoring.model import Model
from bidscore.scoring.session_state import View
from bidscore.store.versions import Store


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("artifacts", type=Path)
    parser.add_argument("site")
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    site, core = Model.open(Store(given.artifacts)).site(given.site), take_client_core()
    pages = site.map.keys(site.map.popular[:20].tolist())
    # Most are popular pages, and every fourth is one that the site never saw.
    views = [View(pages[-step % len(pages)] + "/new-page" * (step % 4 == 1), 12.5) for step in range(1, 21)]
    request = {"events": [{"page": view.key, "dwell_seconds": view.dwell_seconds} for view in views]}
    feeds = site.start().add(views).feeds
    client = os.sched_getaffinity(0)
    times = defaultdict(list)
    with (
        started(bidscore(given.artifacts), core) as ours,
        started(["-m", "benchmarks.peers", "empty-route"], core, b"POST /v1/score") as empty,
    ):
        (WORK / "session.json").write_bytes(encode(request))
        urls = {"bidscore": f"{ours.url}/v1/sites/{given.site}/predict", "empty route": f"{empty.url}/v1/score"}
        for _ in range(given.rounds):
            for name, url in urls.items():
                times[name].append(1e6 / wrk_result(start_wrk(url, WORK / "session.json", 2, 1))["rate"])
            os.sched_setaffinity(0, [core])
            times["bare run"].append(timeit.timeit(lambda: site.graph(feeds), number=2000) / 2000 * 1e6)
            os.sched_setaffinity(0, client)
    print(machine())
    for name, found in times.items():
        print(f"{name}: {spread(found)} microseconds")
    floor = [run + route for run, route in zip(times["bare run"], times["empty route"], strict=True)]
    print(f"bidscore over the sum of the two: {ratios(times['bidscore'], floor)}")


if __name__ == "__main__":
    main()
