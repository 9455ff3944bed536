"""`bidscore rules`."""

from pathlib import Path

from cyclopts import App
from msgspec.structs import asdict, replace

from bidscore.cli.options import ARTIFACTS, Artifacts, Json, NoPublish, Version
from bidscore.console import announce, note, print_json, print_table
from bidscore.inputs.rules import read_rules
from bidscore.scoring.prices import pricings
from bidscore.store.manifest import Manifest
from bidscore.store.versions import Store

app = App(name="rules", help="Turn scores into bids. Rules are part of a version, and roll back with it.")


@app.command(name="set")
def set_rules(file: Path, /, *, no_publish: NoPublish = False, artifacts: Artifacts = ARTIFACTS) -> None:
    """Publish a version with these rules, in place of all earlier ones.

    Args:
        file: TOML, with a table such as [campaigns.tyres] for each campaign.
    """
    store = Store(artifacts)
    store.manifest()  # before any lock, which would create a mistyped store

    def with_rules(now: Manifest) -> Manifest:
        return replace(now, rules=read_rules(file, {each.summary.name: each.summary.kind for each in now.campaigns()}))

    with store.writing():
        manifest = store.commit(with_rules, publish=not no_publish)
    for name, pricing in pricings(manifest).items():
        if not pricing.rule.paused and pricing.cpm(probability=1, lift=1) is None:
            note(f"Warning: {name} has neither value nor base_cpm, so its scores get no bid.")
    announce(manifest.version, published=not no_publish)


@app.command
def show(*, version: Version = None, artifacts: Artifacts = ARTIFACTS, json: Json = False) -> None:
    """Each campaign's rule, and the bid that it gives for average traffic."""
    manifest = Store(artifacts).manifest(version)
    summaries = {each.summary.name: each.summary for each in manifest.campaigns()}
    rules = {
        name: {
            "kind": summaries[name].kind,
            **asdict(pricing.rule),
            "cpm_at_lift_1": pricing.cpm(summaries[name].base_rate, lift=1),
        }
        for name, pricing in pricings(manifest).items()
    }
    if json:
        print_json({"version": manifest.version, "campaigns": rules})
    elif rules:
        rows = [(name, *(rule | {"blocked": len(rule["blocked"])}).values()) for name, rule in rules.items()]
        print_table(("campaign", "kind", "value", "base CPM", "max CPM", "paused", "blocked", "CPM at lift 1"), rows)
    else:
        print(f"Version {manifest.version} has no rules, so its scores have no bids: see `bidscore rules set`.")
