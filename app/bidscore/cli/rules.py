"""`bidscore rules`."""

from operator import itemgetter
from pathlib import Path
from typing import Any

from cyclopts import App
from msgspec.structs import asdict, replace

from bidscore.cli.options import ARTIFACTS, Artifacts, Json, NoPublish, Version
from bidscore.console import announce, note, print_json, print_table
from bidscore.inputs.rules import read_rules
from bidscore.scoring.prices import pricings
from bidscore.scoring.tier_reach import TrafficByScore
from bidscore.store.manifest import Manifest
from bidscore.store.versions import Store

app = App(name="rules", help="Turn scores into bids and deals. Rules are part of a version, and roll back with it.")

_rule_settings = itemgetter("kind", "value", "base_cpm", "max_cpm", "paused")


@app.command(name="set")
def set_rules(file: Path, /, *, no_publish: NoPublish = False, artifacts: Artifacts = ARTIFACTS) -> None:
    """Publish a version with these rules, in place of all earlier ones.

    Args:
        file: TOML, with a table such as [campaigns.tyres] for each campaign.
    """
    store = Store(artifacts)
    store.manifest()  # Read before any lock is taken, since a lock would create a mistyped store.

    def with_rules(current: Manifest) -> Manifest:
        kinds = {campaign.summary.name: campaign.summary.kind for campaign in current.campaigns()}
        return replace(current, rules=read_rules(file, kinds))

    with store.writing():
        manifest = store.commit(with_rules, publish=not no_publish)
    verdicts = {campaign.summary.name: campaign.summary.verdict for campaign in manifest.campaigns()}
    for name, pricing in pricings(manifest).items():
        if not (pricing.rule.paused or pricing.tiers) and pricing.cpm(probability=1, lift=1) is None:
            note(f"Warning: {name} has neither value nor base_cpm, so its scores get no bid.")
        if pricing.tiers and verdicts[name] == "no_signal":
            note(f"Warning: {name} has no signal, so each of its tiers takes all of the traffic or none of it.")
    announce(manifest.version, published=not no_publish)


@app.command
def show(*, version: Version = None, artifacts: Artifacts = ARTIFACTS, json: Json = False) -> None:
    """Show each campaign's rule and its bid for average traffic, and each tier's share of traffic and lift."""
    store = Store(artifacts)
    manifest = store.manifest(version)
    summaries = {campaign.summary.name: campaign.summary for campaign in manifest.campaigns()}
    rules = {
        name: {
            "kind": summaries[name].kind,
            **asdict(pricing.rule),
            "tiers": _described_tiers(store, manifest, name),
            "cpm_at_lift_1": pricing.cpm(summaries[name].base_rate, lift=1),
        }
        for name, pricing in pricings(manifest).items()
    }
    if json:
        print_json({"version": manifest.version, "campaigns": rules})
    elif rules:
        _print_rules(rules)
    else:
        print(f"Version {manifest.version} has no rules, so its scores have no bids: see `bidscore rules set`.")


def _described_tiers(store: Store, manifest: Manifest, name: str) -> list[dict[str, Any]]:
    tiers = manifest.rules[name].tiers
    if not (tiers and manifest.bids):
        return []
    column = [campaign.summary.name for campaign in manifest.campaigns()].index(name)
    traffic = TrafficByScore(store, manifest.bids, column)
    return [asdict(tier) | traffic.reach(tier.min_percentile)._asdict() for tier in tiers]


def _print_rules(rules: dict[str, dict[str, Any]]) -> None:
    print_table(
        ("campaign", "kind", "value", "base CPM", "max CPM", "paused", "blocked", "CPM at lift 1"),
        [(name, *_rule_settings(rule), len(rule["blocked"]), rule["cpm_at_lift_1"]) for name, rule in rules.items()],
    )
    tiers = [
        (name, tier["min_percentile"], tier["deal"], tier["segment"], f"{tier['share']:.1%}", tier["expected_lift"])
        for name, rule in rules.items()
        for tier in rule["tiers"]
    ]
    if tiers:
        print()
        print_table(("campaign", "from percentile", "deal", "segment", "share of traffic", "expected lift"), tiers)
