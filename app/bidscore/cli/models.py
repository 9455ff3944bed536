"""`bidscore models`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, NoReturn

from cyclopts import App, Parameter
from cyclopts.validators import Number
from msgspec.structs import replace

from bidscore.cli.options import ARTIFACTS, Artifacts, Json, NoPublish, Version
from bidscore.console import announce, counted, note, print_json, print_table
from bidscore.errors import BidscoreError, StoreError
from bidscore.inputs.paths import remote_uri
from bidscore.store import maintenance, pruning, syncing
from bidscore.store.changes import changed_parts, changed_rules
from bidscore.store.manifest import Manifest
from bidscore.store.versions import Store

app = App(name="models", help="List, switch, copy and clean up model versions.")

_MIN_KEPT_VERSIONS = 2  # Servers may still be on the previous version, and a rollback needs it.


@app.command(name="list")
def list_versions(*, artifacts: Artifacts = ARTIFACTS, json: Json = False) -> None:
    """List every stored version, oldest first, with what differs from the one above it."""
    store = Store(artifacts)
    rows = list(_describe_versions(store))
    if json:
        print_json({"current": store.current(), "versions": rows})
        return
    table = []
    for row in rows:
        changes_or_error = row.get("error") or ", ".join(row["changed"])
        site_names = ", ".join(row.get("sites", ()))
        table.append((row["version"], _status(row), row.get("campaigns"), site_names, changes_or_error))
    print_table(("version", "status", "campaigns", "site models", "changed"), table)


def _describe_versions(store: Store) -> Iterator[dict[str, Any]]:
    history = store.history()
    previous = Manifest()
    for version in store.version_names():
        row = {"version": version, "current": [version] == history[-1:], "published": version in history}
        try:
            manifest = store.manifest(version)
        except StoreError as fault:
            yield row | {"error": str(fault)}
            continue
        yield row | {
            "created_at": datetime.fromtimestamp(manifest.created_at, UTC).isoformat(timespec="seconds"),
            "campaigns": len(manifest.campaigns()),
            "sites": sorted(manifest.sites),
            "changed": changed_parts(previous, manifest),
        }
        previous = manifest


def _status(row: dict[str, Any]) -> str:
    if row["current"]:
        return "* current"
    return "earlier" if row["published"] else "unpublished"


@contextmanager
def _telling_changes(store: Store) -> Iterator[None]:
    """Say what differs once the block has moved the pointer. Rules go with their version, which is easy to forget."""
    before = None
    with suppress(StoreError):  # Leaving a damaged version must still work.
        before = store.manifest()
    yield
    if before is None:
        return
    after = store.manifest()
    if changed := changed_parts(before, after):
        note(f"What changes: {', '.join(changed)}.")
    if names := changed_rules(before, after):
        note(f"Warning: this version has other rules for {', '.join(names)}. To keep yours, run `bidscore rules set`.")


@app.command
def promote(version: str, /, *, artifacts: Artifacts = ARTIFACTS) -> None:
    """Check a stored version and make it the current one."""
    store = Store(artifacts)
    with _telling_changes(store):
        maintenance.promote(store, version, _require_servable)
    announce(version)


@app.command
def rollback(version: str | None = None, /, *, artifacts: Artifacts = ARTIFACTS) -> None:
    """Return to the version published before the current one, or to the one named."""
    store = Store(artifacts)
    with _telling_changes(store):
        serving = maintenance.rollback(store, version, _require_servable)
    announce(serving)


@app.command
def prune(
    *,
    keep: Annotated[int, Parameter(validator=Number(gte=_MIN_KEPT_VERSIONS))] = _MIN_KEPT_VERSIONS,
    artifacts: Artifacts = ARTIFACTS,
    json: Json = False,
) -> None:
    """Delete every version but the current and the previous, unpublished ones included.

    --artifacts may be a replica in s3:// or gs://.

    Args:
        keep: How many of the latest published versions to spare.
    """
    if uri := remote_uri(artifacts):
        from bidscore.store.remote import RemoteReplica

        removed = RemoteReplica(uri).prune(keep)
    else:
        removed = pruning.prune(Store(artifacts), keep)
    if json:
        print_json({"removed": removed})
    else:
        print(f"Removed {counted(len(removed), 'version')}.")


@app.command
def sync(
    destination: Path,
    /,
    *,
    every_seconds: Annotated[float | None, Parameter(validator=Number(gt=0, lte=86_400))] = None,
    version: Version = None,
    artifacts: Artifacts = ARTIFACTS,
) -> None:
    """Copy the current version to a replica, without the training state, and publish it there.

    Either the destination or --artifacts may be in s3:// or gs://.

    Args:
        destination: The replica.
        every_seconds: Keep running, and copy each new version. The replica is pruned, and failures are tried again.
    """
    if every_seconds is None:
        announce(syncing.sync(artifacts, destination, version, _require_servable))
    else:
        _follow(artifacts, destination, version, every_seconds)


def _follow(source: Path, destination: Path, version: str | None, every_seconds: float) -> NoReturn:
    """Keep a replica's folder on the source's version. It keeps what it has while the source cannot be read."""
    if remote_uri(destination):
        raise BidscoreError("with --every-seconds, the destination must be a folder")
    replica = Store(destination)
    if replica.training.exists():
        raise BidscoreError(f"--every-seconds prunes the destination, and {destination} is a trainer's store")
    origin = syncing.open_origin(source)
    copied = None
    last_cause = None
    while True:
        try:
            if origin.manifest(version).version != copied:
                copied = syncing.sync(source, destination, version, _require_servable)
                pruning.prune(replica, _MIN_KEPT_VERSIONS)
                note(f"Published {copied}.")
            last_cause = None
        except BidscoreError as fault:
            if str(fault) != last_cause:
                note(f"Warning: {fault}. It is tried again every {every_seconds:g} seconds.")
            last_cause = str(fault)
        time.sleep(every_seconds)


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
        campaign: The campaign to remove.
        site: The site to remove.
        force: Succeed when there is none of that name.
    """
    store = Store(artifacts)

    def without_site(manifest: Manifest) -> Manifest:
        if site not in manifest.sites:
            raise BidscoreError(f"version {manifest.version} has no site {site!r}")
        return replace(manifest, sites={name: kept for name, kept in manifest.sites.items() if name != site})

    if (campaign is None) == (site is None):
        raise BidscoreError("give either --campaign or --site")
    current = store.manifest()  # Read before any lock is taken, since a lock would create a mistyped store.
    campaign_names = [stored.summary.name for stored in current.campaigns()]
    if force and site not in current.sites and campaign not in campaign_names:
        announce(current.version, changed=False)
        return
    if campaign is not None:
        from bidscore_training.campaigns.train import remove_campaign

        manifest = remove_campaign(store, campaign, publish=not no_publish)
    else:
        manifest = store.commit(without_site, publish=not no_publish)
    announce(manifest.version, published=not no_publish)


def _require_servable(store: Store, version: str) -> None:
    """Load a version as a server would, which raises if it is damaged or fails its own checks."""
    from bidscore.scoring.model import Model

    Model.open(store, version)
