"""`bidscore simulate` and `bidscore demo`."""

import json
import tempfile
from pathlib import Path
from typing import Literal

from bidscore.cli import rules, train
from bidscore.cli import seed as seed_command
from bidscore.cli.options import Seed
from bidscore.console import note
from bidscore.write_errors import writing_to

_DEMO_RULES = """
campaigns.tyres-display = {value = 0.25, max_cpm = 12.0}
campaigns.tyres = {base_cpm = 2.0, max_cpm = 12.0}
"""


def simulate(folder: Path, /, *, scale: Literal["small", "paper"] = "small", seed: Seed = 0) -> None:
    """Write made-up logs to a folder.

    Args:
        scale: `paper` has the paper's 250,000 domains and 40 campaigns, and 10 million visits.
    """
    from bidscore_training.simulate import world

    with writing_to(folder):
        paths = world.simulate(folder, world.SCALES[scale], seed)
    for path in paths:
        print(path)


def demo(*, host: str | None = None, port: int | None = None) -> None:
    """Simulate, train and serve, in a temporary store of its own.

    Args:
        host: Default: 127.0.0.1.
        port: Default: 8000; 0 takes a free one.
    """
    from bidscore.server import listening, supervisor
    from bidscore.serving.settings import Settings, load_settings
    from bidscore_training.simulate import world

    given = load_settings(host=host, port=port)
    listening.listen(given.host, given.port).close()  # a busy port should fail before the training, not after
    with tempfile.TemporaryDirectory(prefix="bidscore-demo-") as folder:
        store = Path(folder) / "artifacts"
        note("Training on simulated data, in a store that is deleted on exit.")
        visits, conversions, events, impressions = world.simulate(Path(folder), world.SCALES["small"], 0)
        train.embeddings(visits, buckets=200_000, rows=20_000, dimension=32, artifacts=store)
        train.campaigns(visits=[visits], conversions=[conversions], artifacts=store)
        train.campaigns(impressions=[impressions], goal="click", artifacts=store)
        seed_command.seed("car-hire", domain=["motordaily.example"], top=5, artifacts=store)
        (Path(folder) / "rules.toml").write_text(_DEMO_RULES)
        rules.set_rules(Path(folder) / "rules.toml", artifacts=store)
        train.clickgraph(events, site="shop", artifacts=store)
        supervisor.serve(Settings.model_construct(host=given.host, port=given.port, artifacts=store), _suggest)


def _suggest(url: str) -> None:
    bid = {"id": "r1", "imp": [{"id": "1"}], "site": {"domain": "motordaily.example"}}
    print(f"\nServing simulated models, until Ctrl-C. Open {url}/ to try them, or {url}/docs. Or:\n")
    print(f"curl '{url}/v1/score?top=3' -d '{json.dumps(bid)}'")
    slots = [
        {"id": "top", "banner": {"w": 300, "h": 600, "pos": 1}},
        {"id": "foot", "banner": {"w": 320, "h": 50, "pos": 3}},
    ]
    priced = f"curl '{url}/v1/score?campaigns=tyres-display&per_imp=true' -d '{json.dumps(bid | {'imp': slots})}'"
    session = {"events": [{"page": "/pricing", "dwell_seconds": 41}, {"page": "/demo"}], "top": 3}
    print(f"curl '{url}/v1/sites/shop/predict' -d '{json.dumps(session)}'")
    print(priced + "\n", flush=True)
