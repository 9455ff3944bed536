"""`bidscore models`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter
from cyclopts.validators import Number
from msgspec.structs import replace

from bidscore.cli.options import ARTIFACTS, Artifacts, Json, NoPublish, Version
from bidscore.console import announce, print_json, print_table
from bidscore.errors import BidscoreError, StoreError
from bidscore.store import pruning, upkeep
from bidscore.store.manifest import Manifest
from bidscore.store.versions import Store

app = App(name="models", help="List, switch, copy and clean up model versions.")


@app.command(name="list")
def list_versions(*, artifacts: Artifacts = ARTIFACTS, json: Json = False) -> None:
    """Every stored version, oldest first."""
    store = Store(artifacts)
    current, rows = store.current(), []
    for version in store.version_names():
        row: dict[str, Any] = {"version": version, "current": version == current}
        try:
            manifest = store.manifest(version)
        except StoreError as fault:
            row["error"] = str(fault)
        else:
            row["created_at"] = datetime.fromtimestamp(manifest.created_at, UTC).isoformat(timespec="seconds")
            row |= {"campaigns": len(manifest.bids.campaigns) if manifest.bids else 0, "sites": sorted(manifest.sites)}
        rows.append(row)
    if json:
        print_json({"current": current, "versions": rows})
    else:
        table = [
            ("*" * row["current"], row["version"], row.get("campaigns"), row.get("error") or ", ".join(row["sites"]))
            for row in rows
        ]
        print_table(("current", "version", "campaigns", "sites"), table)


@app.command
def promote(version: str, /, *, artifacts: Artifacts = ARTIFACTS) -> None:
    """Check a stored version and make it the current one."""
    upkeep.promote(Store(artifacts), version, _can_serve)
    announce(version)


@app.command
def rollback(version: str | None = None, /, *, artifacts: Artifacts = ARTIFACTS) -> None:
    """Return to the version published before the current one, or to the one named."""
    announce(upkeep.rollback(Store(artifacts), version, _can_serve))


@app.command
def prune(
    *,
    keep: Annotated[int, Parameter(validator=Number(gte=2))] = 2,
    artifacts: Artifacts = ARTIFACTS,
    json: Json = False,
) -> None:
    """Delete every version but the current and the previous, unpublished ones included.

    Args:
        keep: How many of the latest published versions to spare.
    """
    removed = pruning.prune(Store(artifacts), keep)
    if json:
        print_json({"removed": removed})
    else:
        print(f"Removed {len(removed)} versions.")


@app.command
def sync(destination: Path, /, *, version: Version = None, artifacts: Artifacts = ARTIFACTS) -> None:
    """Copy the current version to a replica's folder, without the training state, and publish it there."""
    announce(upkeep.sync(Store(artifacts), Store(destination), version, _can_serve))


@app.command
def remove(
    *,
    campaign: str | None = None,
    site: str | None = None,
    no_publish: NoPublish = False,
    force: bool = False,
    artifacts: Artifacts = ARTIFACTS,
) -> None:
    """Publish a version without one campaign, or without one site.

    Args:
        force: Succeed when there is none of that name.
    """
    store = Store(artifacts)

    def without_site(now: Manifest) -> Manifest:
        if site not in now.sites:
            raise BidscoreError(f"version {now.version} has no site {site!r}")
        return replace(now, sites={name: kept for name, kept in now.sites.items() if name != site})

    if (campaign is None) == (site is None):
        raise BidscoreError("give either --campaign or --site")
    current = store.manifest()  # before any lock, which would create a mistyped store
    campaigns = [each.summary.name for each in current.bids.campaigns] if current.bids else []
    if force and site not in current.sites and campaign not in campaigns:
        announce(current.version, changed=False)
        return
    if campaign is not None:
        from bidscore_training.campaigns.train import remove_campaign

        manifest = remove_campaign(store, campaign, publish=not no_publish)
    else:
        manifest = store.commit(without_site, publish=not no_publish)
    announce(manifest.version, published=not no_publish)


def _can_serve(store: Store, version: str) -> None:
    from bidscore.scoring.model import Model

    Model.open(store, version)
